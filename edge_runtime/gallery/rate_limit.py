"""How many messages a device takes from each other one."""

from dataclasses import dataclass

MESSAGES_PER_S = 25
BURST = 500  # what piles up during a stall of 100 s, from a sender at its full speed
_MAX_SENDERS = 1024  # any more share one allowance


@dataclass
class _Bucket:
    """One sender's allowance, as it was at a time."""

    tokens: float
    at: float

    def tokens_at(self, now: float) -> float:
        return min(BURST, self.tokens + (now - self.at) * MESSAGES_PER_S)


class RateLimit:
    """A token bucket for each sender, so that a backlog passes and a flood does not."""

    def __init__(self) -> None:
        self._buckets: dict[str | None, _Bucket] = {}

    def allows(self, sender: str, now: float) -> bool:
        if sender not in self._buckets and len(self._buckets) >= _MAX_SENDERS:
            self._buckets = {
                name: bucket
                for name, bucket in self._buckets.items()
                if bucket.tokens_at(now) < BURST
            }
        has_room = sender in self._buckets or len(self._buckets) < _MAX_SENDERS
        bucket = self._buckets.setdefault(sender if has_room else None, _Bucket(BURST, now))
        bucket.tokens = bucket.tokens_at(now)
        bucket.at = now
        if bucket.tokens < 1:
            return False
        bucket.tokens -= 1
        return True
