"""When a device sends its status, and whether it wants an answer. The clock is the caller's."""

import random

from fedprompt.protocol.mqtt.messages import HEARTBEAT_S, SILENCE_S, Directive, digest_of

_NEVER = float("-inf")
_FIRST_ANSWER_S = 2.0
_UNANSWERED_BEATS = 6  # after which it asks whether the aggregator is still there


class Heartbeat:
    """The timing of one device's statuses."""

    def __init__(self) -> None:
        self._heard: str | None = None
        self._heard_at = _NEVER
        self._allowed_s = HEARTBEAT_S  # the longest pause, by the last directive
        self._sent_at = _NEVER
        self._pause_s = HEARTBEAT_S
        self._answer_due_at = float("inf")

    def start_over(self, now: float) -> None:
        """Make the next status due at once, as after connecting or a hello."""
        self._heard = None
        self._answer_due_at = now + _FIRST_ANSWER_S
        self.hurry()

    def hurry(self) -> None:
        self._sent_at = _NEVER

    def answered(self, directive: Directive, payload: bytes, now: float) -> None:
        self._heard = digest_of(payload)
        self._heard_at = now
        self._allowed_s = directive.heartbeat_s
        self._pause_s = min(self._pause_s, self._allowed_s)
        self._answer_due_at = float("inf")

    def is_due(self, now: float) -> bool:
        return now - self._sent_at >= self._pause_s

    def is_unanswered(self, now: float) -> bool:
        return now > self._answer_due_at

    def beat(
        self, now: float, *, is_news: bool, is_offering: bool, wants_answer: bool
    ) -> str | None:
        """Note that a status goes out, and return its `heard`."""
        self._sent_at = now
        is_stale = now - self._heard_at >= _UNANSWERED_BEATS * self._allowed_s
        if wants_answer or is_stale or self._heard is None:
            self._pause_s = HEARTBEAT_S
            self._answer_due_at = min(self._answer_due_at, now + SILENCE_S)
            return None
        if is_offering:  # it is the next offer that shows a chunk to be lost
            self._pause_s = HEARTBEAT_S
        elif is_news:  # as new prompts are on every device at once, which must not keep in step
            self._pause_s = random.uniform(HEARTBEAT_S, self._allowed_s)
        else:
            self._pause_s = self._allowed_s
        return self._heard
