"""Flow control for chunks, since a broker drops what overflows its queues. It has no I/O."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedprompt.core.mqtt.chunks import Chunk, chunk_count
from fedprompt.core.mqtt.messages import MAX_REQUESTED_CHUNKS, Offer, Request

WINDOW = 256  # chunks asked for and not yet here. Mosquitto queues 1,000 messages for a client.
STALL_S = 5.0

_SMALLEST_REQUEST = 2
_REQUEST_S = 1.0  # a device is asked for what it can send in this time, so slow ones hold little


@dataclass
class _Upload:
    """The progress of one device's update."""

    offer: Offer
    missing: set[int]
    asked: set[int] = field(default_factory=set)
    request_size: int = _SMALLEST_REQUEST
    asked_at: float = 0.0
    heard_at: float = 0.0


class Uploads:
    """Decides which chunks of updates to ask for, with at most `WINDOW` under way."""

    def __init__(self) -> None:
        self._uploads: dict[str, _Upload] = {}
        self._waiting: OrderedDict[str, None] = OrderedDict()  # a queue of devices to ask
        self._under_way = 0

    def is_new(self, device: str, offer: Offer) -> bool:
        return device not in self._uploads or self._uploads[device].offer != offer

    def offered(self, device: str, offer: Offer) -> None:
        """Queue the device. An offer travels behind its chunks, so what is missing was lost."""
        if self.is_new(device, offer):
            self.drop(device)
            self._uploads[device] = _Upload(offer, set(range(chunk_count(offer.size))))
        if not self._uploads[device].asked:
            self._waiting.setdefault(device)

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
        was_last_asked = upload.asked == {index}
        if index in upload.asked:
            upload.asked.remove(index)
            self._under_way -= 1
        upload.missing.remove(index)
        upload.heard_at = now
        if not upload.missing:
            self.drop(device)
        elif was_last_asked:
            sendable = int(upload.request_size * _REQUEST_S / max(now - upload.asked_at, 1e-3))
            upload.request_size = min(max(sendable, _SMALLEST_REQUEST), MAX_REQUESTED_CHUNKS)
            self._waiting[device] = None
            self._waiting.move_to_end(device, last=False)  # finish before beginning others
        return not upload.missing

    def requests(self, now: float) -> Iterator[tuple[str, Request]]:
        while self._waiting:
            device = next(iter(self._waiting))
            upload = self._uploads[device]
            if self._under_way + upload.request_size > WINDOW:
                return
            del self._waiting[device]
            chunks = sorted(upload.missing)[: upload.request_size]
            upload.asked = set(chunks)
            upload.asked_at = now
            upload.heard_at = now
            self._under_way += len(chunks)
            yield device, Request(transfer=upload.offer.transfer, chunks=chunks)

    def give_up(self, heard_before: float) -> None:
        """Free the places of stalled requests. Their chunks are still taken if they come."""
        for device, upload in self._uploads.items():
            if upload.asked and upload.heard_at < heard_before:
                self.release(device)

    def release(self, device: str) -> None:
        """Ask it for nothing more until it offers again."""
        self._waiting.pop(device, None)
        if upload := self._uploads.get(device):
            self._under_way -= len(upload.asked)
            upload.asked = set()
            upload.request_size = _SMALLEST_REQUEST

    def drop(self, device: str) -> None:
        self.release(device)
        self._uploads.pop(device, None)


class Downloads:
    """Chunks of the global prompts that devices asked for. A new request replaces the last."""

    def __init__(self) -> None:
        self._wanted: dict[str, deque[int]] = {}

    def requested(self, device: str, indices: list[int]) -> None:
        if indices:
            self._wanted.pop(device, None)  # to the back, or asking often would starve the others
            self._wanted[device] = deque(dict.fromkeys(indices))

    def next(self) -> tuple[str, int] | None:
        for device, indices in self._wanted.items():
            index = indices.popleft()
            if not indices:
                del self._wanted[device]
            return device, index
        return None
