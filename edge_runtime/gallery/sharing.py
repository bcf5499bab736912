"""Telling other devices whom this one has seen, so that they agree on ids. No image is sent."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.mqtt.link import MAX_PAYLOAD_BYTES, Channel, Connected, Event
from fedprompt.core.mqtt.topics import MAX_NAME_BYTES, Topics
from fedprompt.core.records import Extensible, Versioned
from fedprompt.core.reminders import Reminders
from fedprompt.core.tensorfile import Tensors, decode_tensors, encode_tensors
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.gallery.database import Stored
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.edge_runtime.gallery.limits import MAX_PEERS, MAX_SHARED

log = logging.getLogger(__name__)

_PER_MESSAGE, _MAX_FORGOTTEN = 16, 256
_TICK_S = 0.2  # one message in this time at most
_HEARTBEAT_S, _REPEAT_AFTER_S = 60.0, 15.0
_MESSAGES_PER_S = 25  # that are taken from one device


_FleetId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


class _Seen(Extensible):
    key: int = Field(ge=0, lt=2**63)
    fleet_id: _FleetId
    camera: str = Field(min_length=1, max_length=MAX_NAME_BYTES)
    age_s: float = Field(ge=0)  # not a time, since clocks differ


class _Header(Versioned, Extensible):
    kind: Literal["sightings"] = "sightings"
    fingerprint: str
    prompts: str = Field(pattern=r"^([0-9a-f]{32}|bare)$")  # that made the vectors
    asks: bool  # for everyone's sightings, as it may have missed some
    sightings: Annotated[list[_Seen], Field(max_length=_PER_MESSAGE)]
    forgotten: Annotated[list[_FleetId], Field(max_length=_MAX_FORGOTTEN)]


class Sharing:
    """Each message also lists all that its sender still holds, which is how deletions spread."""

    def __init__(self, gallery: Gallery, link: Channel, topics: Topics, device: str) -> None:
        self._database, self._reindexer = gallery._database, gallery._reindexer
        self._link, self._topics, self._device = link, topics, device
        self._fingerprint = str(self._database.setting("fingerprint"))
        self._reminders = Reminders(log)
        self._told, self._told_forgotten = set[int](), list[str]()
        self._told_version, self._asks, self._was_asked = "", True, False
        self._looked_at = self._sent_at = self._repeated_at = float("-inf")
        self._second, self._heard = 0, dict[str, int]()

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(stop,), name="sharing")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def step(self, event: Event | None) -> None:
        now = time.monotonic()
        if isinstance(event, Connected):
            self._asks, self._told = True, set()
        elif event:
            try:
                self._take(self._topics.sharer(event.topic), event.payload, now)
            except FedPromptError as error:
                topic = event.topic[:200]
                self._reminders.warn(topic, f"Ignored a message on {topic!r}. {error}")
        if self._link.connected and now - self._looked_at >= _TICK_S:
            self._looked_at = now
            self._tell(now)

    def _run(self, stop: threading.Event) -> None:
        with self._link:
            while not stop.is_set():
                try:
                    self.step(self._link.next_event(_TICK_S))
                except FedPromptError as error:
                    self._reminders.warn("", str(error))
            if self._link.connected:
                self._tell(time.monotonic())

    def _tell(self, now: float) -> None:
        with self._database.lock:
            index, held = self._reindexer.index(), self._database.newest(None, MAX_SHARED)
            is_repeat = self._was_asked and now - self._repeated_at > _REPEAT_AFTER_S
            if is_repeat:
                self._was_asked, self._repeated_at = False, now
            forgotten = self._database.forgotten_here(_MAX_FORGOTTEN)
            has_news = bool(self._told - set(held)) or forgotten != self._told_forgotten
            if is_repeat or index.version != self._told_version:
                self._told, self._told_version = set(), index.version
            keys = [key for key in held if key not in self._told][:_PER_MESSAGE]
            rows = list(self._database.vectors(keys, index.version))
        self._told = self._told.intersection(held).union(keys)
        if not (rows or has_news or self._asks or now - self._sent_at > _HEARTBEAT_S):
            return
        header = _Header(
            fingerprint=self._fingerprint,
            prompts=index.version,
            asks=self._asks,
            sightings=[_as_sent(seen) for seen, _ in rows],
            forgotten=forgotten,
        )
        vectors = np.array([vector for _, vector in rows], np.float16)
        tensors: Tensors = {
            "vectors": vectors.reshape(len(rows), index.embedder.width),
            "held": np.array(held, np.int64),
        }
        self._link.publish(self._topics.sightings(self._device), encode_tensors(header, tensors))
        self._asks, self._sent_at, self._told_forgotten = False, now, forgotten

    def _take(self, device: str, payload: bytes, now: float) -> None:
        if device == self._device:
            return
        self._count(device, now)
        header, vectors, held = self._read(payload)
        self._was_asked |= header.asks
        database = self._database
        with database.lock:
            index, theirs = self._reindexer.index(), set(database.newest(device, 2 * MAX_SHARED))
            if not theirs and len(database.peers()) >= MAX_PEERS:
                raise FedPromptError(f"Sightings are kept of {MAX_PEERS} devices at most.")
            keys = [sent.key for sent in header.sightings]
            indexed = {seen.key for seen, _ in database.vectors(keys, index.version)}
            taken = database.sightings(keys).keys() - theirs  # not this device's to change
            with database.transaction():
                database.delete(theirs - held)
                for fleet_id in header.forgotten:
                    database.follow_forgetting(fleet_id)
                for sent, vector in zip(header.sightings, vectors, strict=True):
                    is_gone = sent.age_s >= database.retention_s or database.is_forgotten(
                        sent.fleet_id
                    )
                    if sent.key in held - taken and not is_gone:
                        if sent.key not in theirs:
                            person, at = database.person(sent.fleet_id), time.time() - sent.age_s
                            database.add(Stored(sent.key, person, device, sent.camera, at))
                        database.put_vector(sent.key, header.prompts, vector)
                        database.keep_vectors(sent.key, [header.prompts, index.version])
            index.add(list(database.vectors(list(set(keys) - indexed), index.version)))

    def _read(self, payload: bytes) -> tuple[_Header, np.ndarray, set[int]]:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise FedPromptError(f"It is larger than the limit of {MAX_PAYLOAD_BYTES:,} bytes.")
        header, tensors = decode_tensors(_Header, payload, "It")
        if header.fingerprint != self._fingerprint:
            raise FedPromptError("Its sender has another bundle.")
        vectors, held = (tensors.get(name, np.zeros(0)) for name in ("vectors", "held"))
        shape = len({sent.key for sent in header.sightings}), self._reindexer.index().embedder.width
        is_valid = vectors.dtype == np.float16 and np.isfinite(vectors).all()
        if not is_valid or vectors.shape != shape or len(vectors) != len(header.sightings):
            raise FedPromptError("It needs one finite float16 vector for each distinct sighting.")
        if held.dtype != np.int64 or held.ndim != 1 or len(held) > MAX_SHARED:
            raise FedPromptError(f"Its `held` must be {MAX_SHARED:,} int64 keys at most.")
        return header, unit(vectors.astype(np.float32)), set(held.tolist())

    def _count(self, device: str, now: float) -> None:
        if self._second != int(now):
            self._second, self._heard = int(now), {}
        self._heard[device] = self._heard.get(device, 0) + 1
        if self._heard[device] > _MESSAGES_PER_S:
            raise FedPromptError(f"Its sender is over the limit of {_MESSAGES_PER_S} a second.")


def _as_sent(seen: Stored) -> _Seen:
    age_s = max(0.0, time.time() - seen.seen_at)
    return _Seen(key=seen.key, fleet_id=seen.person.fleet_id, camera=seen.camera or "", age_s=age_s)
