"""Reaching a gallery's identity service, in whichever process it is.

Whoever holds the lock beside the file is its only writer. A running service holds it throughout,
and takes other processes' calls on a Unix socket there, as JSON. When none runs, a caller takes the
lock for one call at a time, and reads the file anew if someone else has had it meanwhile.
"""

import fcntl
import logging
import os
import socket
import socketserver
import stat
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.files import writing
from fedprompt.core.workers import Supervisor
from fedprompt.identity import results
from fedprompt.identity.actors import Actor, acting, current_actor
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.calls import Calls, Context, Forwarder, methods_of

log = logging.getLogger(__name__)

MAX_CALL_BYTES = 64 << 20

_TIMEOUT_S = 60.0  # for a turn at the file, and for a caller to send its call
_ANSWER_TIMEOUT_S = 600.0
_POLL_S = 0.02
# What other processes may call.
_METHODS = {
    *("identify", "review", "search", "enrol", "change", "merge", "split", "forget", "expire"),
    *("numbered", "named", "person", "person_of", "people", "profile", "crops", "links", "report"),
    *("audit_log", "checked_camera", "matching", "prepare", "check", "setting", "store_setting"),
    *("problem", "may_lack_vectors", "note_output", "note_saved_crops"),
    *("devices", "retire", "site", "everyone"),
}
_ERRORS = (
    *(DamagedError, StorageError, results.OtherPromptsError, results.UnknownCameraError),
    *(results.NotFoundError, results.NoSuchPersonError, results.ChangedError),
)
REMOTE = Calls(methods_of(IdentityService, _METHODS), _ERRORS)


class Access:
    """One user's way to a gallery. Call methods on `service`, from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.service = cast(IdentityService, Forwarder(self._call))
        self._own: IdentityService | None = None
        self._is_running = False
        self._turn = threading.RLock()  # among this user's threads, as they share the file lock
        with writing(path):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = os.open(self._beside("writer"), os.O_RDONLY | os.O_CREAT, 0o644)
        weakref.finalize(self, os.close, self._lock)

    @contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[IdentityService | None]:
        """Be the gallery's service for the length of the block. Give None if another one runs."""
        with ExitStack() as stack:
            with self._turn:
                if line := self._lock_or_connect():
                    line.close()
                    service = None
                else:
                    stack.callback(self._stop_running)
                    service = self._opened()
                    self._is_running = True
                    stack.enter_context(self._answering(service, supervisor))
            yield service

    def is_served_elsewhere(self) -> bool:
        """Whether another running service has the file at this moment."""
        with self._turn:
            if self._is_running:
                return False
            if line := self._lock_or_connect():
                line.close()
            else:
                fcntl.flock(self._lock, fcntl.LOCK_UN)
            return line is not None

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep everyone from the file, in order to replace it."""
        with self._turn:
            if line := self._lock_or_connect():
                line.close()
                raise FedPromptError(f"A device is running with {self.path}. Stop it first.")
            try:
                yield
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with self._turn:
            line = None if self._is_running else self._lock_or_connect()
            if not (line or self._is_running):
                try:
                    return self._call_alone(method, *args, **kwargs)
                finally:
                    fcntl.flock(self._lock, fcntl.LOCK_UN)
        if line:
            with line:
                return self._call_remotely(line, method, *args, **kwargs)
        return getattr(self._own, method)(*args, **kwargs)

    def _call_alone(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return getattr(self._opened(), method)(*args, **kwargs)
        except DamagedError:
            if self._own is None:
                raise
            self._own.repair()  # as a running service does by itself
            return getattr(self._own, method)(*args, **kwargs)

    def _call_remotely(self, line: socket.socket, method: str, *args: Any, **kwargs: Any) -> Any:
        if method not in REMOTE.methods:
            raise FedPromptError(f"{self.path} is in use by a device or a Gallery. Stop it first.")
        request = REMOTE.request(method, args, kwargs, current_actor())
        try:
            line.settimeout(_ANSWER_TIMEOUT_S)
            line.sendall(request)
            line.shutdown(socket.SHUT_WR)
            with line.makefile("rb") as stream:
                return REMOTE.result(method, stream.read())
        except (OSError, ValueError) as error:
            raise FedPromptError(
                f"The program that has {self.path} did not answer. See its log, and try again."
            ) from error

    def _lock_or_connect(self) -> socket.socket | None:
        """Take the lock and give None, or else give a line to the service that has it."""
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return None
            except BlockingIOError:
                line = socket.socket(socket.AF_UNIX)
            try:
                with self._address() as address:
                    line.connect(address)
                return line
            except OSError as error:  # another command has it for a moment, or a device starts
                line.close()
                if isinstance(error, PermissionError) or time.monotonic() > deadline:
                    raise FedPromptError(
                        f"Cannot reach the process that has {self.path}: {error.strerror}. "
                        "Run this as the same user, or stop that process."
                    ) from error
            time.sleep(_POLL_S)

    def _opened(self) -> IdentityService:
        if self._own is None:
            self._own = IdentityService(self.path)
        else:
            self._own.catch_up()
        return self._own

    def _stop_running(self) -> None:
        with self._turn:
            self._is_running = False
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    @contextmanager
    def _answering(self, service: IdentityService, supervisor: Supervisor) -> Iterator[None]:
        """Take calls from whoever may write the file. Each call has a thread."""
        path = self._beside("socket")
        server = _Server(service)
        with server, ExitStack() as stack:
            try:
                path.unlink(missing_ok=True)
                with self._address() as address:
                    server.socket.bind(address)
                stack.callback(path.unlink, missing_ok=True)
                path.chmod(stat.S_IMODE(self.path.stat().st_mode))
            except OSError as error:  # FAT has no sockets
                log.warning("Cannot make %s: %s. Commands cannot reach this gallery.", path, error)
            else:
                server.server_activate()
                stack.enter_context(
                    supervisor.running("gallery commands", lambda _: server.handle_request())
                )
            yield

    @contextmanager
    def _address(self) -> Iterator[str]:
        """A socket's path has about 100 bytes at most, so Linux is given a short one."""
        path = self._beside("socket")
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
        finally:
            os.close(folder)

    def _beside(self, purpose: str) -> Path:
        path = self.path.resolve()
        return path.with_name(f".{path.name}.{purpose}")


class _Server(socketserver.ThreadingUnixStreamServer):
    """Answers one call on each connection. Closing it waits for those that are under way."""

    timeout = 0.2  # between looks at whether to stop
    request_queue_size = 64

    def __init__(self, service: IdentityService) -> None:
        super().__init__("", socketserver.BaseRequestHandler, bind_and_activate=False)
        self._service = service

    def finish_request(self, line: Any, _: object) -> None:
        line.settimeout(_TIMEOUT_S)
        with suppress(OSError), line.makefile("rb") as stream:  # the caller may have gone
            if request := stream.read(MAX_CALL_BYTES):
                line.sendall(REMOTE.reply_to(request, self._perform))

    def _perform(self, method: str, actor: Context, arguments: dict[str, Any]) -> Any:
        with acting(*cast(Actor, actor)):
            return getattr(self._service, method)(**arguments)
