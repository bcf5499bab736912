"""Lengths of time, as people type them."""

import re

from fedprompt.core.errors import FedPromptError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
# No bare m, which may mean a month.
_DURATION = r"(\d{1,6}(?:\.\d+)?) ?(s|sec|second|min|minute|h|hour|d|day|w|week)s?"


def parse_duration(text: str) -> float:
    """Read a number with a unit, such as 12h, as seconds."""
    typed = text.strip().lower()
    match = re.fullmatch(_DURATION, typed)
    if not match or not float(match[1]):
        raise FedPromptError(
            f"{text[:40]!r} is not a length of time. Give a number above 0 and a unit, "
            "such as 30min, 12h or 7d."
        )
    return float(match[1]) * _UNITS[match[2][0]]
