"""Telling other devices whom this one has seen, so that they agree on ids. No image is sent."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.rate_limit import TokenBucket
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.crops.embedding import version_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.identity.limits import MAX_HEARD_ERASURES, MAX_PEERS
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.link import Channel, Connected, Event, Message
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.sharing import (
    ERASURES_PER_MESSAGE,
    SharingHeader,
    SharingMessage,
)

log = logging.getLogger(__name__)

MESSAGES_PER_S = 25  # that are taken from each other device
BURST = 500  # what piles up during a stall of 100 s, from a sender at its full speed

_MAX_SENDERS = 1024  # any more share one allowance
_MIN_REPEAT_S = 60.0  # of erasures
_REPEAT_S_PER_MESSAGE = 5.0  # so that a long list is repeated less often
_TICK_S = 0.2  # one message in this time at most
_HEARTBEAT_S = 60.0
_REPEAT_AFTER_S = 15.0
_ASK_AGAIN_AFTER_S = 60.0
_LAST_TICK_S = 0.05  # when stopping; still within what a device takes in a second
_LAST_TICKS = 100


class Sharing:
    """One device's exchange of sightings and erasures with the others."""

    def __init__(
        self,
        gallery: Gallery,
        link: Channel,
        topics: Topics,
        device: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._link = link
        self._clock = clock
        self._sender = _Sender(gallery, link, topics.sightings(device))
        self._receiver = _Receiver(gallery, topics, device, self._sender)
        self._looked_at = float("-inf")

    @contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[None]:
        with self._link:
            try:
                with supervisor.running("sharing", self._run, wake=self._link.wake):
                    yield
            finally:
                with Worker("sharing").attempt():
                    self.send_last_erasures()

    def step(self, event: Event | None) -> None:
        now = self._clock()
        try:
            if isinstance(event, Connected):
                self._sender.start_over()
            elif event:
                self._receiver.take(event, now)
            self._receiver.store_erasures()
        finally:  # a device that cannot store what it hears still tells what it knows
            if self._link.connected and now - self._looked_at >= _TICK_S:
                self._looked_at = now
                self._sender.send(now)

    def send_last_erasures(self) -> None:
        """Before stopping, for 5 s at most. Any that are left go out after the next start."""
        for _ in range(_LAST_TICKS):
            if not self._sender.has_new_erasures(self._clock()):
                return
            if self._link.connected:
                self._sender.send(self._clock())
            time.sleep(_LAST_TICK_S)

    def _run(self, worker: Worker) -> None:
        while not worker.stopping.is_set():
            try:
                self.step(self._link.next_event(_TICK_S))
                worker.recovered()
            except StorageError as error:  # no backoff, in which erasures would go unheard
                worker.failed(error)


class _ErasureOutbox:
    """Decides which forgotten fleet ids go into a device's next message.

    Any message may be lost, so every device repeats all that it knows of.
    """

    def __init__(self, service: IdentityService) -> None:
        self._service = service
        self._last_row = service.own_erasures(0)[1]
        self._news: list[str] = []  # forgotten here, and never yet sent
        self._repeats: list[str] = []
        self._repeat_at = float("-inf")

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    @property
    def is_waiting(self) -> bool:
        """Whether it is worth a message of its own."""
        return bool(self._news or self._repeats)

    def repeat_soon(self) -> None:
        self._repeat_at = float("-inf")

    def refresh(self, now: float) -> None:
        news, self._last_row = self._service.own_erasures(self._last_row)
        self._news += news
        if now >= self._repeat_at:
            # Those still waiting keep their place, or frequent requests would starve the oldest.
            self._repeats = list(dict.fromkeys(self._repeats + self._service.erasures()))
            messages = len(self._repeats) / ERASURES_PER_MESSAGE
            self._repeat_at = now + max(_MIN_REPEAT_S, messages * _REPEAT_S_PER_MESSAGE)

    def take(self) -> list[str]:
        """One message's worth. With none waiting, the newest go along once more."""
        if not self.is_waiting:
            return self._service.erasures(ERASURES_PER_MESSAGE)
        news = self._news[:ERASURES_PER_MESSAGE]
        repeats = self._repeats[: ERASURES_PER_MESSAGE - len(news)]
        del self._news[: len(news)]
        del self._repeats[: len(repeats)]
        return list(dict.fromkeys(news + repeats))


class _Sender:
    """Publishes what the others have yet to hear. Its list of held keys spreads deletions."""

    def __init__(self, gallery: Gallery, link: Channel, topic: str) -> None:
        self._service = gallery.service
        self._crops = gallery.crop_embedder
        self._link = link
        self._topic = topic
        self._erasures = _ErasureOutbox(self._service)
        self._told: dict[int, tuple[str, float]] = {}
        self._told_version = ""
        self._asks = True
        self._has_missed = False
        self._was_asked = False
        self._sent_at = self._asked_at = self._repeated_at = float("-inf")

    def start_over(self) -> None:
        """After connecting, when either side may have missed anything."""
        self._asks = True
        self._repeat()

    def ask_soon(self) -> None:
        """For everything again, as a message could not be taken."""
        self._has_missed = True

    def answer_soon(self) -> None:
        self._was_asked = True

    def has_new_erasures(self, now: float) -> bool:
        self._erasures.refresh(now)
        return self._erasures.has_news

    def send(self, now: float) -> None:
        """One message, if there is anything to say."""
        if self._has_missed and now - self._asked_at > _ASK_AGAIN_AFTER_S:
            self._asks = True
        if self._was_asked and now - self._repeated_at > _REPEAT_AFTER_S:
            self._was_asked = False
            self._repeated_at = now
            self._repeat()
        version = version_of(self._crops.matching)
        told = self._told if version == self._told_version else {}
        news = self._crops.in_step(lambda: self._service.news_for_peers(told))
        self._erasures.refresh(now)
        has_deleted = not self._told.keys() <= news.held.keys()
        has_news = bool(news.sightings) or has_deleted or self._erasures.is_waiting
        if has_news or self._asks or now - self._sent_at > _HEARTBEAT_S:
            header = SharingHeader(
                fingerprint=self._crops.live.bundle.manifest.fingerprint,
                prompts=news.prompts,
                asks=self._asks,
                sightings=news.sightings,
                forgotten=self._erasures.take(),
            )
            message = SharingMessage(header, news.vectors, list(news.held))
            self._link.publish(self._topic, message.encode())
            self._sent_at = now
        if self._asks:
            self._asks = self._has_missed = False
            self._asked_at = now
        self._told = {key: told[key] for key in news.held if key in told}
        self._told |= {sent.key: news.held[sent.key] for sent in news.sightings}
        self._told_version = version

    def _repeat(self) -> None:
        self._told_version = ""
        self._erasures.repeat_soon()


class _Receiver:
    """Stores what other devices tell, their erasures first."""

    def __init__(self, gallery: Gallery, topics: Topics, device: str, sender: _Sender) -> None:
        self._service = gallery.service
        self._crops = gallery.crop_embedder
        self._topics = topics
        self._device = device
        self._sender = sender
        self._buckets: dict[str | None, TokenBucket] = {}
        self._reminders = Reminders(log)
        self._unstored_erasures: set[str] = set()

    def take(self, event: Message, now: float) -> None:
        live = self._crops.live
        try:
            device = self._topics.sharer(event.topic)
            if device == self._device:
                return
            self._check_rate(device, now)
            message = SharingMessage.decode(
                event.payload, live.bundle.manifest.fingerprint, live.width
            )
        except FedPromptError as error:
            self._ignore(event, str(error))
            return
        if message.header.asks:
            self._sender.answer_soon()
        if len(self._unstored_erasures) < MAX_HEARD_ERASURES:
            self._unstored_erasures.update(message.header.forgotten)
        try:
            self.store_erasures()
            has_room = self._crops.in_step(lambda: self._service.hear_sightings(device, message))
            if message.header.sightings and not has_room:
                self._ignore(event, f"Sightings are kept of {MAX_PEERS} devices at most.")
        except Exception:
            self._sender.ask_soon()
            raise

    def store_erasures(self) -> None:
        """They wait in memory for as long as the file cannot be written."""
        if self._unstored_erasures:
            self._service.hear_erasures(self._unstored_erasures)
            self._unstored_erasures.clear()

    def _check_rate(self, device: str, now: float) -> None:
        if device not in self._buckets and len(self._buckets) >= _MAX_SENDERS:
            self._buckets = {
                name: own for name, own in self._buckets.items() if not own.is_full(now)
            }
        has_room = device in self._buckets or len(self._buckets) < _MAX_SENDERS
        sender = device if has_room else None
        if not self._buckets.setdefault(sender, TokenBucket(MESSAGES_PER_S, BURST)).take(now):
            self._sender.ask_soon()
            raise FedPromptError(
                f"Its sender is over the limit of {MESSAGES_PER_S} a second, and {BURST} at once."
            )

    def _ignore(self, event: Message, reason: str) -> None:
        topic = event.topic[:200]
        self._reminders.warn(topic, f"Ignored a message on {topic!r}. {reason}")
