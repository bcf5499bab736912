"""Reporting to a site, one batch of the spool at a time, and taking its replies."""

import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.membership.following import Follower
from fedprompt.identity.replica import Replica
from fedprompt.protocol.calls import Context, Forwarder
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.exchange import Exchange
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.protocol.sync import HEARTBEAT_S, MAX_TOLD, Batch, DeviceStatus, Reply, Report
from fedprompt.protocol.tracks import Answer
from fedprompt.site.calls import TO_SITE, Site, TwinError

log = logging.getLogger(__name__)

FLUSH_PATIENCE_S = 20.0  # with no track taken
MAX_ANSWERS = 100_000  # that wait for the cameras' thread

_ANSWER_S = 10.0
_FIRST_CONTACT_S = 10.0  # in which a site that starts with its devices is not given up on
_CONNECTING_S = 3.0
_LEAVING_S = 3.0
_MAX_BACKOFF_S = 2.0
_UNTIL_READY_S = 0.2  # between reports, while the site waits for prompts or for other devices
_CLOCKS_AGREE_S = 1.0
_POLL_S = 0.1


class Uplink:
    """The worker that keeps a device and its site in step. `answers` holds what the site said."""

    def __init__(
        self,
        address: Address,
        topics: SiteTopics,
        device: str,
        supervisor: Supervisor,
        answer: Callable[[bytes], bytes],
    ) -> None:
        self.answers = deque[Answer](maxlen=MAX_ANSWERS)
        self.site = cast(Site, Forwarder(self.call))
        self.shift_s = 0.0  # from this machine's clock to the site's
        self._peer = peer = f"The site {topics.site!r}"
        self._supervisor = supervisor
        self._link = Link(address, topics.read_by(device), supervisor=supervisor, name="site link")
        self._exchange = Exchange(
            self._link,
            lambda _, kind: topics.up(device, kind),
            lambda topic: (peer, _kind_of(topic, topics.down(device, ""), topics.to_all(""))),
            lambda _, request: None if self._is_refused else answer(request),
            threads=4,
            on_connected=self.wake,
            on_nudge=self.wake,
        )
        self._instance = secrets.token_hex(8)
        self._last: Reply | None = None  # unless the last report failed
        self._told_through = 0  # of the last reply, to acknowledge
        self._is_refused = False  # as a second device with one id is, which must not answer
        self._has_failed = False
        self._patient_until = 0.0
        self._site_clock: float | None = None  # less the monotonic one
        self._wanted = threading.Event()
        self._changed = threading.Condition()
        self._begun = self._caught_up = 0  # reports, and the last after which nothing was left
        self._settles = False

    @property
    def is_out_of_reach(self) -> bool:
        return self._has_failed

    @contextmanager
    def running(
        self, replica: Replica, follower: Follower, status: Callable[[], DeviceStatus]
    ) -> Iterator[None]:
        self._replica, self._follower, self._status = replica, follower, status
        self._patient_until = time.monotonic() + _FIRST_CONTACT_S
        with ExitStack() as stack:
            stack.enter_context(self._link)
            stack.enter_context(self._exchange.running(self._supervisor, "site's requests"))
            stack.callback(self._leave)
            self._worker = stack.enter_context(
                self._supervisor.running(
                    "site", self._step, wake=self._interrupt, max_backoff_s=_MAX_BACKOFF_S
                )
            )
            stack.callback(self.catch_up, _LEAVING_S)
            yield

    def wake(self) -> None:
        """Have it report soon. Safe from any thread."""
        self._wanted.set()

    def await_first_contact(self) -> None:
        """For a call that comes as the device starts, before the site has heard of it."""
        with self._changed:
            self._changed.wait_for(lambda: self._caught_up or self._has_failed, _FIRST_CONTACT_S)

    def catch_up(self, timeout_s: float | None, *, settles: bool = False) -> bool:
        """Wait until all is sent and answered. It gives up at once on a site that is away."""
        with self._changed:
            self._settles |= settles
            begun = self._begun
            self.wake()
            try:
                self._changed.wait_for(
                    lambda: self._caught_up > begun or self._has_failed, timeout_s
                )
            finally:
                self._settles &= not settles  # a signal may have ended the wait
            return self._caught_up > begun

    def flush(self, stopping: threading.Event) -> None:
        """Wait for as long as the site takes tracks. It is an error if any is left."""
        left, moved_at = math.inf, time.monotonic()
        while (waiting := self._replica.waiting()) and not stopping.wait(_POLL_S):
            if waiting < left:
                left, moved_at = waiting, time.monotonic()
            elif time.monotonic() - moved_at > FLUSH_PATIENCE_S:
                cause = (self._worker.problem or "It is slow.").removeprefix("site: ")
                raise FedPromptError(
                    f"{waiting:,} tracks have not reached the site. {cause} "
                    "They wait for the next run with this --state."
                )

    def call(
        self, method: str, *args: Any, context: Context = (), timeout_s: float = _ANSWER_S
    ) -> Any:
        request = TO_SITE.request(method, args, {}, context)
        try:
            return TO_SITE.result(method, self._exchange.ask(self._peer, request, timeout_s))
        except ValueError as error:
            raise FedPromptError(
                f"{self._peer} gave an answer that cannot be read. Upgrade it or this device."
            ) from error

    def _step(self, worker: Worker) -> None:
        deadline = time.monotonic() + _CONNECTING_S
        while not (self._link.connected or self._has_failed or time.monotonic() > deadline):
            if worker.stopping.wait(_POLL_S / 10):
                return
        with self._changed:
            self._wanted.clear()
            self._begun += 1
            settles = self._settles
        try:
            is_done = self._sync(settles)
        except Exception as error:
            self._last = None
            self._is_refused = isinstance(error, TwinError)
            with self._changed:
                self._has_failed = time.monotonic() > self._patient_until
                self._changed.notify_all()
            if worker.stopping.is_set():
                return
            raise
        worker.recovered()
        with self._changed:
            self._has_failed = False
            self._patient_until = 0.0
            if is_done:
                self._caught_up = self._begun
                self._changed.notify_all()
        if is_done and not worker.stopping.is_set():
            self._wanted.wait(HEARTBEAT_S)
        elif self._last and (self._last.awaits or not self._last.has_taken):
            worker.rest(_UNTIL_READY_S)

    def _sync(self, settles: bool) -> bool:
        """Make one exchange, and return whether nothing is left to send or to hear."""
        # The first after a break is empty: it reads the site's clock, and costs little if lost.
        is_in_step = bool(self._last and self._last.has_taken)
        batch = self._replica.next_batch(self._read_shift()) if is_in_step else Batch.unsent()
        began = time.monotonic()
        report = self._report(batch, settles=settles and batch.is_all)
        reply = self.call("sync", report, timeout_s=_ANSWER_S if is_in_step else HEARTBEAT_S)
        if self._site_clock is None or time.monotonic() - began < _CLOCKS_AGREE_S:
            self._site_clock = reply.time - time.monotonic()
        self._is_refused = False
        self._replica.hear(reply, batch)
        if reply.awaits and not (self._last and self._last.awaits):
            log.info(
                "Waiting for %s, whose video may yet change these ids", ", ".join(reply.awaits)
            )
        self._last, self._told_through = reply, reply.told_through
        self._follower.follow(reply, self.site)
        has_more = len(reply.told) == MAX_TOLD or reply.erasures or reply.awaits
        return batch.is_all and reply.has_taken and not has_more

    def _report(self, batch: Batch, *, settles: bool = False, is_leaving: bool = False) -> Report:
        site, heard_through = self._replica.acknowledged
        return Report(
            gallery=self._replica.gallery,
            instance=self._instance,
            status=self._status(),
            site=site,
            heard_through=heard_through,
            batch=batch,
            told_through=self._told_through,
            erased_through=self._replica.erased_through,
            settles=settles,
            is_leaving=is_leaving,
        )

    def _read_shift(self) -> float:
        """It stays put within a second, so that clocks which agree move no time at all."""
        if self._site_clock is not None:
            shift_s = self._site_clock + time.monotonic() - time.time()
            if abs(shift_s - self.shift_s) > _CLOCKS_AGREE_S:
                self.shift_s = shift_s if abs(shift_s) > _CLOCKS_AGREE_S else 0.0
        return self.shift_s

    def _interrupt(self) -> None:
        self.wake()
        self._exchange.abandon()

    def _leave(self) -> None:
        """So that the next start is not taken for a second device with this id."""
        if self._link.connected and not self._has_failed:
            with suppress(FedPromptError):
                self.call("sync", self._report(Batch.unsent(), is_leaving=True), timeout_s=1.0)


def _kind_of(topic: str, *prefixes: str) -> str:
    return next((topic.removeprefix(own) for own in prefixes if topic.startswith(own)), "")
