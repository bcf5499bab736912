"""The devices that the aggregator has heard from, and what it has refused them."""

import logging
import time
from dataclasses import dataclass, field

from fedprompt.broker.limits import MESSAGE_BURST, MESSAGES_PER_S, MUTED_S
from fedprompt.core.rate_limit import TokenBucket
from fedprompt.core.records import Record
from fedprompt.core.reminders import Reminders
from fedprompt.protocol.mqtt.messages import HEARTBEAT_S, MAX_HEARTBEAT_S, SILENCE_S, Status

log = logging.getLogger(__name__)

_REMEMBERED_S = 7 * 24 * 3600
_HEARTBEATS_PER_S = 200  # of a whole idle fleet, beyond which it is told to slow down
_BEATS_PER_DEADLINE = 4  # at least, as it is a heartbeat that mends a lost invitation

_KEPT = 100


@dataclass(slots=True)
class Peer:
    """What the aggregator knows of one device."""

    heard_at: float
    status: Status | None = None  # the last that said "online"
    online: bool = False
    confirmed: bool = False  # heard since the aggregator last connected
    bytes_received: int = 0
    refusal: str | None = None
    muted_until: float = float("-inf")
    _allowance: TokenBucket = field(
        default_factory=lambda: TokenBucket(MESSAGES_PER_S, MESSAGE_BURST)
    )

    def count_message(self, now: float) -> None:
        """Mute the device if this is one too many."""
        if not self._allowance.take(now):
            self.muted_until = now + MUTED_S

    def is_muted(self, now: float) -> bool:
        return now < self.muted_until

    def is_other_instance(self, status: Status) -> bool:
        return self.status is not None and self.status.instance != status.instance


class DeviceRegistry:
    """The known devices by id, up to a limit."""

    def __init__(self, limit: int, deadline_s: float) -> None:
        self.limit = limit
        self.heartbeat_s = HEARTBEAT_S  # of idle devices. It only rises.
        self._max_heartbeat_s = min(MAX_HEARTBEAT_S, deadline_s / _BEATS_PER_DEADLINE)
        self.peers: dict[str, Peer] = {}

    def peer(self, device: str, now: float) -> Peer | None:
        """Find or add a device. Return None if it is new and there is no room."""
        if device not in self.peers and len(self.peers) < self.limit:
            self.peers[device] = Peer(now)
            is_crowded = len(self.peers) > _HEARTBEATS_PER_S * self.heartbeat_s
            # Doubled, so that it is seldom news.
            if is_crowded and 2 * self.heartbeat_s <= self._max_heartbeat_s:
                self.heartbeat_s *= 2
        return self.peers.get(device)

    def online(self) -> dict[str, Status]:
        return {
            device: peer.status
            for device, peer in self.peers.items()
            if peer.online and peer.status
        }

    def reconnected(self) -> None:
        """Give each id to whoever next speaks under it, as wills may have been missed."""
        for peer in self.peers.values():
            peer.confirmed = False

    def silent(self, now: float) -> list[str]:
        silence_s = SILENCE_S * self.heartbeat_s / HEARTBEAT_S
        return [
            device
            for device, peer in self.peers.items()
            if peer.online and now - peer.heard_at > silence_s
        ]

    def forget_absent(self, now: float) -> list[str]:
        """Drop the devices that have long been away, and return them."""
        kept_s = _REMEMBERED_S if len(self.peers) < self.limit else MUTED_S
        absent = [
            device
            for device, peer in self.peers.items()
            if not peer.online and now - peer.heard_at >= kept_s
        ]
        for device in absent:
            del self.peers[device]
        return absent


class Refusal(Record):
    """One reason for which a device, or a message without one, was refused."""

    at: float  # Unix time of the last
    device: str | None
    reason: str
    times: int = 1


class Refusals:
    """The log of refusals that the status shows."""

    def __init__(self) -> None:
        self.count = 0
        self._latest: dict[tuple[str | None, str], Refusal] = {}
        self._reminders = Reminders(log)

    def note(self, device: str | None, reason: str) -> None:
        self.count += 1
        before = self._latest.pop((device, reason), None)
        self._latest[device, reason] = Refusal(
            at=time.time(), device=device, reason=reason, times=before.times + 1 if before else 1
        )
        if len(self._latest) > _KEPT:
            del self._latest[next(iter(self._latest))]
        self._reminders.warn(device or "", reason if device is None else f"{device}: {reason}")

    def newest_first(self) -> list[Refusal]:
        return list(reversed(self._latest.values()))
