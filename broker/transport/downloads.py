"""Which chunks of the global prompts to send, to whom, and how many at once. It has no I/O."""

from collections import Counter, deque
from dataclasses import dataclass, field

from fedprompt.broker.transport.pacing import DeliveryMeter

_SMALLEST_WINDOW = 4
_WINDOW = 40  # chunks that the broker has yet to acknowledge
_WINDOW_S = 1.0  # directives wait behind them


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
        """Chunks that were lately sent are left out, as the request may have crossed them."""
        if unsent := sorted(set(indices) - self._sent_to(device, instance).indices):
            self._withdraw(device)  # to the back, or asking often would starve the others
            self._wanted[device] = unsent
            self._demand.update(unsent)

    def next(self, fleet_size: int, now: float) -> tuple[list[str], int]:
        """A chunk and its receivers: one, or all that want it if they are half of the fleet."""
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
        """A device that still asks for those has lost them."""
        self._sent = {
            device: sent
            for device, sent in self._sent.items()
            if sent.at >= before or device in self._wanted
        }

    def drop(self, device: str) -> None:
        """When its connection has ended, with all that was on its way."""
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
        self._deliveries = DeliveryMeter(_WINDOW_S, _WINDOW - _SMALLEST_WINDOW)

    def published(self, *, is_chunk: bool) -> None:
        self._published += 1
        if is_chunk:
            self._chunks.append(self._published)

    def has_room(self, backlog: int, now: float) -> bool:
        while self._chunks and self._chunks[0] <= self._published - backlog:
            self._chunks.popleft()
            self._deliveries.note(now)
        return len(self._chunks) < _SMALLEST_WINDOW + self._deliveries.count(now)
