"""Requests and their replies over MQTT, of any size up to a limit.

A topic's last two levels are `request` or `reply`, and a random name that pairs them. Either may
be lost, so the caller times out and asks again.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import TimeoutError as FutureTimeoutError
from contextlib import contextmanager, suppress

from cachetools import TTLCache

from fedprompt.core.errors import FedPromptError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.protocol.mqtt.chunks import Assembler, Chunk, Transfer
from fedprompt.protocol.mqtt.link import Channel, Connected, Message

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 32 * 2**20
MAX_OPEN_REQUESTS = 8  # of one peer: more are dropped

_MAX_OPEN_BYTES = 128 * 2**20  # of all peers' requests that are being answered
_MAX_PARTIAL_BYTES = 128 * 2**20
_PARTIAL_FOR_S = 60.0
_POLL_S = 0.5


class NoAnswerError(FedPromptError):
    """The broker or the peer is out of reach."""


class Exchange:
    """One end. `topic_for` gives a peer's topic of a kind, and `sender` reads a topic back.

    `answer` is called on a pool of `threads`, with the peer's name and the request. None from it
    sends no reply.
    """

    def __init__(
        self,
        link: Channel,
        topic_for: Callable[[str, str], str],
        sender: Callable[[str], tuple[str, str]],
        answer: Callable[[str, bytes], bytes | None],
        *,
        threads: int,
        on_connected: Callable[[], None] = lambda: None,
        on_nudge: Callable[[], None] = lambda: None,
    ) -> None:
        self._link = link
        self._topic_for = topic_for
        self._sender = sender
        self._answer = answer
        self._on_connected = on_connected
        self._on_nudge = on_nudge
        self._pool = ThreadPoolExecutor(threads, "site requests")
        self._awaited: dict[tuple[str, str], Future[bytes]] = {}
        self._open: dict[str, int] = {}  # how many of each peer's requests are being answered
        self._open_bytes = 0
        self._counting = threading.Lock()
        self._partial: TTLCache[tuple[str, int], tuple[Assembler, int]] = TTLCache(
            _MAX_PARTIAL_BYTES, _PARTIAL_FOR_S, getsizeof=lambda entry: entry[1]
        )
        self._reminders = Reminders(log)

    @contextmanager
    def running(self, supervisor: Supervisor, name: str) -> Iterator[None]:
        try:
            with supervisor.running(name, self._step, wake=self._link.wake):
                yield
        finally:
            self.abandon()
            self._pool.shutdown(cancel_futures=True)

    def ask(self, peer: str, request: bytes, timeout_s: float) -> bytes:
        """Send a request, and wait for its reply. Safe from any thread."""
        name = secrets.token_hex(8)
        reply = self._awaited[peer, name] = Future()
        deadline = time.monotonic() + timeout_s
        try:
            self._send(peer, f"request/{name}", request)
            while self._link.connected and (left_s := deadline - time.monotonic()) > 0:
                with suppress(FutureTimeoutError):
                    if content := reply.result(min(left_s, _POLL_S)):
                        return content
                    break
        finally:
            self._awaited.pop((peer, name), None)
        cause = "does not answer" if self._link.connected else "is behind a broker that is down"
        raise NoAnswerError(f"{peer} {cause}.")

    def nudge(self, peer: str) -> None:
        """Tell it that there is something to ask for."""
        self._link.publish(self._topic_for(peer, "nudge"), b"")

    def abandon(self) -> None:
        """End every wait in `ask`, as if no reply had come."""
        for awaited in list(self._awaited):
            self._resolve(awaited, b"")

    def _step(self, worker: Worker) -> None:
        event = self._link.next_event(_POLL_S)
        if isinstance(event, Connected):
            self.abandon()  # their replies may have gone to the last connection
            self._on_connected()
        elif event:
            try:
                self._take(event)
            except FedPromptError as error:
                self._reminders.warn("", f"Ignored a message on {event.topic[:200]!r}. {error}")

    def _take(self, message: Message) -> None:
        peer, levels = self._sender(message.topic)
        kind, _, name = levels.partition("/")
        if kind == "nudge":
            self._on_nudge()
        elif kind == "reply" and (peer, name) in self._awaited:
            if content := self._assembled(message):
                self._resolve((peer, name), content)
        elif kind == "request" and name.isalnum() and (content := self._assembled(message)):
            with self._counting:
                if (count := self._open.get(peer, 0)) >= MAX_OPEN_REQUESTS:
                    raise FedPromptError(f"{peer} has {MAX_OPEN_REQUESTS} requests open already.")
                if self._open_bytes + len(content) > _MAX_OPEN_BYTES:
                    raise FedPromptError("Too much is waiting to be answered.")
                self._open[peer] = count + 1
                self._open_bytes += len(content)
            self._pool.submit(self._serve, peer, name, content)

    def _assembled(self, message: Message) -> bytes | None:
        chunk = Chunk.read(message.payload, MAX_MESSAGE_BYTES)
        place = message.topic, chunk.size
        assembler, _ = self._partial.pop(place, (Assembler(), 0))
        if (content := assembler.add(chunk)) is None:
            self._partial[place] = assembler, chunk.size
        return content

    def _serve(self, peer: str, name: str, request: bytes) -> None:
        try:
            reply = self._answer(peer, request)
        finally:
            with self._counting:
                self._open_bytes -= len(request)
                if count := self._open.pop(peer) - 1:
                    self._open[peer] = count
        if reply:
            self._send(peer, f"reply/{name}", reply)

    def _resolve(self, awaited: tuple[str, str], content: bytes) -> None:
        if reply := self._awaited.pop(awaited, None):
            reply.set_result(content)

    def _send(self, peer: str, kind: str, content: bytes) -> None:
        transfer, topic = Transfer.of(content), self._topic_for(peer, kind)
        for index in transfer.indices:
            self._link.publish(topic, transfer.chunk(index))
