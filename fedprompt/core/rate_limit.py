"""Token buckets, which let a backlog pass and stop a flood. The clock is the caller's."""

from dataclasses import dataclass


@dataclass(slots=True)
class TokenBucket:
    """One sender's allowance. It starts with `burst` tokens, and refills at `rate_per_s`."""

    rate_per_s: float
    burst: float
    _spent: float = 0.0
    _spent_at: float = float("-inf")

    def take(self, now: float) -> bool:
        """Spend a token, and return whether there was one."""
        self._spent, self._spent_at = self._missing(now), now
        if self._spent + 1 > self.burst:
            return False
        self._spent += 1
        return True

    def wait_s(self, now: float) -> float:
        """How long until there is a token."""
        return max(0.0, self._missing(now) + 1 - self.burst) / self.rate_per_s

    def _missing(self, now: float) -> float:
        return max(0.0, self._spent - (now - self._spent_at) * self.rate_per_s)
