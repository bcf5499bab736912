"""Telling other devices whom this one has seen, so that they agree on ids. No image is sent."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.gallery.erasures import ErasureOutbox
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.gallery.rate_limit import BURST, MESSAGES_PER_S, RateLimit
from fedprompt.edge_runtime.gallery.sharing_messages import (
    SIGHTINGS_PER_MESSAGE,
    SharedSighting,
    SharingHeader,
    SharingMessage,
)
from fedprompt.identity.erasing import follow_forgetting, is_forgotten
from fedprompt.identity.limits import MAX_HEARD_ERASURES, MAX_PEERS, MAX_SHARED
from fedprompt.identity.regrouping import move
from fedprompt.identity.sightings import Stored
from fedprompt.protocol.mqtt.link import Channel, Connected, Event, Message
from fedprompt.protocol.mqtt.topics import Topics

log = logging.getLogger(__name__)

_TICK_S = 0.2  # one message in this time at most
_HEARTBEAT_S = 60.0
_REPEAT_AFTER_S = 15.0
_ASK_AGAIN_AFTER_S = 60.0
_LAST_TICK_S = 0.05  # when stopping; still within what any release takes in a second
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


class _Sender:
    """Publishes what the others have yet to hear. Its list of held keys spreads deletions."""

    def __init__(self, gallery: Gallery, link: Channel, topic: str) -> None:
        self._database = gallery._database
        self._reindexer = gallery._reindexer
        self._link = link
        self._topic = topic
        self._fingerprint = str(self._database.setting("fingerprint"))
        self._erasures = ErasureOutbox(self._database)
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
        with self._database.lock:
            index = self._reindexer.index()
            held = self._database.newest_with_states(MAX_SHARED)
            self._erasures.refresh(now)
            has_deleted = not self._told.keys() <= held.keys()
            told = self._told if index.version == self._told_version else {}
            untold = [key for key in held if held[key] != told.get(key)]
            # After a swap, the others are told once they have been embedded again.
            ready = self._database.having_vectors(untold, index.version)
            keys = [key for key in untold if key in ready][:SIGHTINGS_PER_MESSAGE]
            rows = list(self._database.vectors(keys, index.version))
        has_news = bool(rows) or has_deleted or self._erasures.is_waiting
        if has_news or self._asks or now - self._sent_at > _HEARTBEAT_S:
            vectors = np.reshape([vector for _, vector in rows], (len(rows), index.embedder.width))
            header = self._header([seen for seen, _ in rows], index.version)
            self._link.publish(self._topic, SharingMessage(header, vectors, list(held)).encode())
            self._sent_at = now
        if self._asks:
            self._asks = self._has_missed = False
            self._asked_at = now
        self._told = {key: told[key] for key in held if key in told}
        self._told |= {key: held[key] for key in keys}
        self._told_version = index.version

    def _repeat(self) -> None:
        self._told_version = ""
        self._erasures.repeat_soon()

    def _header(self, sightings: list[Stored], prompts: str) -> SharingHeader:
        return SharingHeader(
            fingerprint=self._fingerprint,
            prompts=prompts,
            asks=self._asks,
            sightings=[_as_shared(seen, self._database.clock.now()) for seen in sightings],
            forgotten=self._erasures.take(),
        )


class _Receiver:
    """Stores what other devices tell, their erasures first."""

    def __init__(self, gallery: Gallery, topics: Topics, device: str, sender: _Sender) -> None:
        self._database = gallery._database
        self._reindexer = gallery._reindexer
        self._association = gallery._association
        self._reviser = gallery._reviser
        self._topics = topics
        self._device = device
        self._sender = sender
        self._fingerprint = str(self._database.setting("fingerprint"))
        self._width = self._reindexer.index().embedder.width
        self._rate_limit = RateLimit()
        self._reminders = Reminders(log)
        self._unstored_erasures: set[str] = set()

    def take(self, event: Message, now: float) -> None:
        try:
            device = self._topics.sharer(event.topic)
            if device == self._device:
                return
            self._check_rate(device, now)
            message = SharingMessage.decode(event.payload, self._fingerprint, self._width)
        except FedPromptError as error:
            self._ignore(event, str(error))
            return
        if message.header.asks:
            self._sender.answer_soon()
        if len(self._unstored_erasures) < MAX_HEARD_ERASURES:
            self._unstored_erasures.update(message.header.forgotten)
        try:
            self.store_erasures()
            if self._has_room_for(device):
                self._store_sightings(device, message)
            elif message.header.sightings:
                self._ignore(event, f"Sightings are kept of {MAX_PEERS} devices at most.")
        except Exception:
            self._sender.ask_soon()
            raise

    def store_erasures(self) -> None:
        """They wait in memory for as long as the file cannot be written."""
        if self._unstored_erasures:
            with self._database.lock:
                if follow_forgetting(self._database, self._unstored_erasures):
                    self._reindexer.index().catch_up()
            self._unstored_erasures.clear()

    def _check_rate(self, device: str, now: float) -> None:
        if not self._rate_limit.allows(device, now):
            self._sender.ask_soon()
            raise FedPromptError(
                f"Its sender is over the limit of {MESSAGES_PER_S} a second, and {BURST} at once."
            )

    def _has_room_for(self, device: str) -> bool:
        return bool(self._database.newest(device, 1)) or len(self._database.peers()) < MAX_PEERS

    def _store_sightings(self, device: str, message: SharingMessage) -> None:
        database = self._database
        header = message.header
        keys = [sent.key for sent in header.sightings]
        with database.lock:
            index = self._reindexer.index()
            theirs = set(database.newest(device, 2 * MAX_SHARED))
            of_others = database.sightings(keys).keys() - theirs  # not the sender's to change
            allowed = set(message.held) - of_others
            with database.transaction():
                database.delete(theirs.difference(message.held))
                for sent, vector in zip(header.sightings, message.vectors, strict=True):
                    if sent.key not in allowed:
                        continue
                    if self._is_gone(sent):
                        database.delete([sent.key])
                        continue
                    self._store(device, sent)
                    database.put_vector(sent.key, header.prompts, vector)
                    database.keep_vectors(sent.key, [header.prompts, index.version])
            if header.prompts == index.version:
                index.add(list(database.vectors(list(allowed.intersection(keys)), index.version)))

    def _store(self, device: str, sent: SharedSighting) -> None:
        """By this device's clock. Its person is whom its own device says."""
        database = self._database
        person = database.person(sent.fleet_id)
        stored_at = database.clock.now() - sent.age_s
        if known := database.sightings([sent.key]).get(sent.key):
            database.set_end(known.key, known.start + sent.duration_s, stored_at)
            if known.person != person:
                move(database, [known], person)
                self._association.queue(known.person)
        else:
            start = time.time() - (sent.age_s if sent.began_s is None else sent.began_s)
            end = start + sent.duration_s
            database.add(Stored(sent.key, person, device, sent.camera, stored_at, start, end))
        self._association.queue(person)
        self._reviser.await_more()

    def _is_gone(self, sent: SharedSighting) -> bool:
        has_expired = sent.age_s >= self._database.retention_s
        return has_expired or is_forgotten(self._database, sent.fleet_id)

    def _ignore(self, event: Message, reason: str) -> None:
        topic = event.topic[:200]
        self._reminders.warn(topic, f"Ignored a message on {topic!r}. {reason}")


def _as_shared(seen: Stored, now: float) -> SharedSighting:
    return SharedSighting(
        key=seen.key,
        fleet_id=seen.person.fleet_id,
        camera=seen.camera or "",
        age_s=max(0.0, now - seen.stored_at),
        began_s=time.time() - seen.start,
        duration_s=seen.end - seen.start,
    )
