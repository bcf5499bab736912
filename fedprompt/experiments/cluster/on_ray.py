"""The one module that knows Ray. It joins a cluster that is running, and never starts one."""

import logging
import os
import signal
import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError, RayTaskError

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.experiments.cluster.code_digest import code_digest
from fedprompt.experiments.cluster.node_folder import NodeFolder
from fedprompt.experiments.cluster.pool import WorkerLostError
from fedprompt.experiments.cluster.sizing import Nodes, WorkerSize

log = logging.getLogger(__name__)

AUTO = "auto"  # Ray's word for the cluster that this machine is a node of

_CONNECT_S = 10.0
_LEAVE_S = 10.0
_REMEDY = "Start one with `ray start`, and run this command on one of its nodes."


class _Actor:
    """A worker's process, as Ray runs it."""

    def code_digest(self) -> tuple[str, str]:
        return code_digest(), socket.gethostname()

    def prepare(self, experiment: str, threads: int) -> None:
        from fedprompt.experiments.cluster.worker import StepServer

        self._folder = NodeFolder(experiment)
        self._server = StepServer(self._folder, threads)

    def answer(self, request: bytes, files: Mapping[str, Any]) -> bytes:
        return self._server.answer(request, lambda sha256: ray.get(files[sha256]))

    def leave(self) -> None:
        self._folder.leave()


class _RayWorker:
    """The driver's handle on an actor."""

    def __init__(self, actor: Any, experiment: str, threads: int, digest: str) -> None:
        self._actor = actor
        self._experiment = experiment
        self._threads = threads
        self._digest = digest
        self._is_idle = False

    def wait_until_ready(self) -> None:
        try:
            digest, host = _result(self._actor.code_digest.remote())
            if digest != self._digest:
                raise FedPromptError(
                    f"The node {host} has other fedprompt code than this machine. "
                    "Install the same on every node."
                )
            _result(self._actor.prepare.remote(self._experiment, self._threads))
        except RayTaskError as error:
            cause = str(error).strip().splitlines()[-1]
            raise FedPromptError(
                f"A worker cannot start: {cause}. On every node, install the same fedprompt, "
                "with its ray extra, in the environment that runs `ray start`."
            ) from error
        self._is_idle = True

    def call(self, request: bytes, files: Mapping[str, Any]) -> bytes:
        self._is_idle = False
        reply = _result(self._actor.answer.remote(request, files))
        self._is_idle = True
        return reply

    def stop(self) -> None:
        if self._is_idle:
            self._is_idle = False
            with suppress(RayError):
                ray.get(self._actor.leave.remote(), timeout=_LEAVE_S)
        ray.kill(self._actor)


class RayCluster:
    """Workers as Ray actors, and shared files as objects in Ray's store."""

    def __init__(self, threads: int | None, gpu_share: float | None, workers: int | None) -> None:
        nodes = _nodes()
        self._size = WorkerSize.choose(nodes, threads, gpu_share)
        self._workers = workers
        if not workers:
            self._size.check_room(nodes)
        self._experiment = uuid.uuid4().hex
        self._digest = code_digest()
        self._actors = ray.remote(num_cpus=self._size.cpus, num_gpus=self._size.gpus)(_Actor)
        log.info("Asking Ray for workers: %d, each with %s", self.capacity(), self._size)

    def capacity(self) -> int:
        return self._workers or self._size.room_on(_nodes())

    def share(self, content: bytes) -> Any:
        return ray.put(content)

    def new_worker(self) -> _RayWorker:
        return _RayWorker(self._actors.remote(), self._experiment, self._size.cpus, self._digest)


@contextmanager
def connected(address: str) -> Iterator[None]:
    if address != AUTO:
        _check_reachable(address)
    # In effect a count of attempts, of which Ray would make 20 on a cluster that is gone.
    os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise FedPromptError(
                "The Ray cluster needs its token, which is missing or wrong here. "
                "Copy ~/.ray/auth_token from its head."
            ) from error
        except (ConnectionError, RuntimeError, ValueError, RayError) as error:
            raise FedPromptError(
                f"Cannot join a Ray cluster: {first_line(error).split('. ')[0]}. {_REMEDY}"
            ) from error
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise FedPromptError(
            f"--ray takes the HOST:PORT of a cluster's head, and {address!r} is not that. "
            "Leave the address out for the cluster that this machine is a node of."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise FedPromptError(
            f"No Ray cluster answers at {address}: {first_line(error)}. {_REMEDY}"
        ) from error


def _nodes() -> Nodes:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _result(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayTaskError:
        raise  # an exception in our own code, which another worker would meet too
    except RayError as error:
        raise WorkerLostError(first_line(error)) from error
