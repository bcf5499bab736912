"""The devices that the aggregator has heard from. Pure: the clock belongs to the caller."""

from dataclasses import dataclass

from fedprompt.broker.limits import MESSAGE_BURST, MESSAGES_PER_S, MUTED_S
from fedprompt.core.mqtt.messages import SILENCE_S, Status

_REMEMBERED_S = 7 * 24 * 3600


@dataclass
class Peer:
    """What the aggregator knows of one device."""

    heard_at: float
    status: Status | None = None  # the last that said "online"
    online: bool = False
    confirmed: bool = False  # heard since the aggregator last connected
    bytes_received: int = 0
    refusal: str | None = None
    muted_until: float = float("-inf")
    _full_at: float = float("-inf")  # when its allowance of messages will be whole again

    def count_message(self, now: float) -> None:
        """Mute the device if this is one too many for its token bucket."""
        self._full_at = max(self._full_at, now) + 1 / MESSAGES_PER_S
        if (self._full_at - now) * MESSAGES_PER_S > MESSAGE_BURST:
            self.muted_until = now + MUTED_S

    def is_muted(self, now: float) -> bool:
        return now < self.muted_until

    def is_other_instance(self, status: Status) -> bool:
        return self.status is not None and self.status.instance != status.instance


class DeviceRegistry:
    """The known devices by id, up to a limit."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.peers: dict[str, Peer] = {}

    def peer(self, device: str, now: float) -> Peer | None:
        """None if it is new and there is no room."""
        if device not in self.peers and len(self.peers) < self.limit:
            self.peers[device] = Peer(now)
        return self.peers.get(device)

    def online(self) -> dict[str, Status]:
        return {
            device: peer.status
            for device, peer in self.peers.items()
            if peer.online and peer.status
        }

    def reconnected(self) -> None:
        """Wills may have been missed, so whoever speaks first under an id now has it."""
        for peer in self.peers.values():
            peer.confirmed = False

    def silent(self, now: float) -> list[str]:
        return [
            device
            for device, peer in self.peers.items()
            if peer.online and now - peer.heard_at > SILENCE_S
        ]

    def forget_absent(self, now: float) -> None:
        kept_s = _REMEMBERED_S if len(self.peers) < self.limit else MUTED_S
        self.peers = {
            device: peer
            for device, peer in self.peers.items()
            if peer.online or now - peer.heard_at < kept_s
        }
