"""Flow control: which chunks of updates to ask for, and which of the prompts to send. No I/O.

No more is asked for or sent than has lately been delivered, so a slow link's queue stays short.
A chunk is asked for again only if it was lost, never because it is late.
"""

import math
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedprompt.protocol.mqtt.chunks import Chunk, chunk_count
from fedprompt.protocol.mqtt.messages import MAX_REQUESTED_CHUNKS, Offer, Request

WINDOW = 256  # chunks asked for and not yet here. Mosquitto queues 1,000 messages for a client.
STALL_S = 5.0  # beyond the usual latency

_SMALLEST_WINDOW = 12
_WINDOW_S = 10.0  # well within the silence after which a device counts as gone
_SMALLEST_DEPTH = 2  # one chunk crosses while the next request does
_DEPTH_S = 3.0  # half of it must cover a round trip
_LATENCY_SMOOTHING = 1 / 8

_SMALLEST_SEND_WINDOW = 4
_SEND_WINDOW = 40  # chunks that the broker has yet to acknowledge
_SEND_WINDOW_S = 1.0  # directives wait behind them


class DeliveryMeter:
    """Counts the chunks that were delivered in the last `span_s`, up to `most`."""

    def __init__(self, span_s: float, most: int) -> None:
        self._span_s = span_s
        self._delivered_at: deque[float] = deque(maxlen=most)

    def note(self, now: float) -> None:
        self._delivered_at.append(now)

    def count(self, now: float) -> int:
        while self._delivered_at and now - self._delivered_at[0] > self._span_s:
            self._delivered_at.popleft()
        return len(self._delivered_at)


@dataclass(frozen=True)
class _Asking:
    """When a chunk was asked for, and how many of its update were missing then."""

    at: float
    missing: int


@dataclass
class _Upload:
    """The progress of one device's update."""

    offer: Offer
    missing: set[int]
    asked: dict[int, _Asking] = field(default_factory=dict)  # each holds a place in the window
    overdue: set[int] = field(default_factory=set)  # these have given theirs up, but may come
    depth: int = _SMALLEST_DEPTH  # how many chunks keep this device's link busy
    active_at: float = 0.0  # of the last request or chunk
    doubted_at: float | None = None  # when it offered again, with no chunk since

    @property
    def under_way(self) -> int:
        return len(self.asked) + len(self.overdue)

    def next_chunks(self) -> list[int]:
        unasked = self.missing - self.asked.keys() - self.overdue
        return sorted(unasked)[: max(self.depth - len(self.asked), 0)]


class Uploads:
    """Decides which chunks of updates to ask for, by how fast they have been arriving."""

    def __init__(self) -> None:
        self._uploads: dict[str, _Upload] = {}
        self._waiting: OrderedDict[str, None] = OrderedDict()  # a queue of devices to ask
        self._places_taken = 0
        self._deliveries = DeliveryMeter(_WINDOW_S, WINDOW)
        self._latency_s = 0.0  # from a request to its chunk, smoothed

    @property
    def timeout_s(self) -> float:
        """How long a message can be under way without being lost."""
        return STALL_S + self._latency_s

    def is_new(self, device: str, offer: Offer) -> bool:
        return device not in self._uploads or self._uploads[device].offer != offer

    def offered(self, device: str, offer: Offer, now: float) -> None:
        """Note an offer. It follows its chunks, so those are lost, or it crossed the request."""
        if self.is_new(device, offer):
            self.drop(device)
            self._uploads[device] = _Upload(offer, set(range(chunk_count(offer.size))))
        upload = self._uploads[device]
        if not upload.under_way:
            self._waiting.setdefault(device)
        elif upload.doubted_at is None:
            upload.doubted_at = now

    def needs(self, device: str, chunk: Chunk) -> bool:
        upload = self._uploads.get(device)
        return (
            upload is not None
            and (chunk.transfer, chunk.size) == (upload.offer.transfer, upload.offer.size)
            and chunk.index in upload.missing
        )

    def received(self, device: str, index: int, now: float) -> bool:
        """Return whether the update is whole now."""
        upload = self._uploads[device]
        upload.missing.remove(index)
        upload.overdue.discard(index)
        upload.active_at = now
        upload.doubted_at = None
        self._deliveries.note(now)
        if asking := upload.asked.pop(index, None):
            self._places_taken -= 1
            self._measure(upload, asking, now)
        if not upload.missing:
            self.drop(device)
        elif upload.under_way <= upload.depth // 2 and upload.under_way < len(upload.missing):
            self._ask_first(device)
        return not upload.missing

    def requests(self, now: float) -> Iterator[tuple[str, Request]]:
        window = min(_SMALLEST_WINDOW + self._deliveries.count(now), WINDOW)
        while self._waiting and (room := window - self._places_taken) > 0:
            device = next(iter(self._waiting))
            upload = self._uploads[device]
            chunks = upload.next_chunks()
            if room < min(len(chunks), window // 4):  # each request costs a message
                return
            del self._waiting[device]
            if chunks := chunks[:room]:
                upload.asked |= dict.fromkeys(chunks, _Asking(now, len(upload.missing)))
                upload.active_at = now
                upload.doubted_at = None
                self._places_taken += len(chunks)
                yield device, Request(transfer=upload.offer.transfer, chunks=chunks)

    def review(self, now: float) -> None:
        """Free the places of stalled requests, and ask again for what was lost."""
        too_long_ago = now - self.timeout_s
        for device, upload in self._uploads.items():
            if upload.doubted_at is not None and upload.doubted_at < too_long_ago:
                self.release(device)
                self._ask_first(device)
            elif upload.asked and upload.active_at < too_long_ago:
                upload.overdue |= upload.asked.keys()
                self._free_places(upload)

    def release(self, device: str) -> None:
        """Count what was under way as lost, and ask for nothing more until it offers again."""
        self._waiting.pop(device, None)
        if upload := self._uploads.get(device):
            self._free_places(upload)
            upload.overdue.clear()
            upload.doubted_at = None

    def release_all(self) -> None:
        for device in self._uploads:
            self.release(device)

    def drop(self, device: str) -> None:
        self.release(device)
        self._uploads.pop(device, None)

    def _measure(self, upload: _Upload, asking: _Asking, now: float) -> None:
        latency_s = max(now - asking.at, 1e-3)
        self._latency_s += (latency_s - self._latency_s) * _LATENCY_SMOOTHING
        chunks_per_s = (asking.missing - len(upload.missing)) / latency_s
        depth = math.ceil(chunks_per_s * _DEPTH_S)
        upload.depth = min(max(depth, _SMALLEST_DEPTH), MAX_REQUESTED_CHUNKS)

    def _ask_first(self, device: str) -> None:
        """An update that has begun is finished before others begin."""
        self._waiting[device] = None
        self._waiting.move_to_end(device, last=False)

    def _free_places(self, upload: _Upload) -> None:
        self._places_taken -= len(upload.asked)
        upload.asked.clear()
        upload.depth = _SMALLEST_DEPTH


@dataclass
class _Sent:
    """The chunks that one device was lately sent."""

    instance: str
    indices: set[int] = field(default_factory=set)
    at: float = float("-inf")


class Downloads:
    """Chunks that devices asked for. A new request replaces the last."""

    def __init__(self) -> None:
        self._wanted: dict[str, list[int]] = {}
        self._demand: Counter[int] = Counter()  # devices that want each chunk
        self._sent: dict[str, _Sent] = {}

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def __contains__(self, device: str) -> bool:
        return device in self._wanted

    def requested(self, device: str, instance: str, indices: list[int]) -> None:
        """Queue a request, without the chunks lately sent, which it may have crossed."""
        if unsent := sorted(set(indices) - self._sent_to(device, instance).indices):
            self._withdraw(device)  # to the back, or asking often would starve the others
            self._wanted[device] = unsent
            self._demand.update(unsent)

    def next(self, fleet_size: int, now: float) -> tuple[list[str], int]:
        """Pick a chunk and its receivers: one, or all that want it if they are half the fleet."""
        first, (index, *_) = next(iter(self._wanted.items()))
        receivers = [first]
        if 2 * self._demand[index] >= fleet_size:
            receivers = [device for device, indices in self._wanted.items() if index in indices]
        for device in receivers:
            self._wanted[device].remove(index)
            if not self._wanted[device]:
                del self._wanted[device]
            self.note_sent(device, self._sent[device].instance, index, now)
        self._demand[index] -= len(receivers)
        return receivers, index

    def note_sent(self, device: str, instance: str, index: int, now: float) -> None:
        sent = self._sent_to(device, instance)
        sent.indices.add(index)
        sent.at = now

    def forget_sent(self, before: float) -> None:
        """Forget what was sent before then. A device that still asks for it has lost it."""
        self._sent = {
            device: sent
            for device, sent in self._sent.items()
            if sent.at >= before or device in self._wanted
        }

    def drop(self, device: str) -> None:
        """Forget a device whose connection has ended, with all that was on its way."""
        self._withdraw(device)
        self._sent.pop(device, None)

    def _sent_to(self, device: str, instance: str) -> _Sent:
        if device not in self._sent or self._sent[device].instance != instance:
            self._sent[device] = _Sent(instance)
        return self._sent[device]

    def _withdraw(self, device: str) -> None:
        self._demand.subtract(self._wanted.pop(device, ()))


class SendWindow:
    """Keeps as many chunks unacknowledged as the broker has lately taken in a second."""

    def __init__(self) -> None:
        self._published = 0  # messages of any kind, which are acknowledged in order
        self._chunks: deque[int] = deque()  # the places among them of unacknowledged chunks
        self._deliveries = DeliveryMeter(_SEND_WINDOW_S, _SEND_WINDOW - _SMALLEST_SEND_WINDOW)

    def published(self, *, is_chunk: bool) -> None:
        self._published += 1
        if is_chunk:
            self._chunks.append(self._published)

    def has_room(self, backlog: int, now: float) -> bool:
        while self._chunks and self._chunks[0] <= self._published - backlog:
            self._chunks.popleft()
            self._deliveries.note(now)
        return len(self._chunks) < _SMALLEST_SEND_WINDOW + self._deliveries.count(now)
