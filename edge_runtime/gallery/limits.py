"""A gallery's limits and settings."""

import re

from fedprompt.core.errors import FedPromptError

CROPS_PER_SIGHTING = 4
SIGHTINGS_PER_CAMERA = 3  # of one person: the newest
PEOPLE_TO_STANDARDISE = 16  # that one camera must have seen
MAX_SIGHTINGS = 100_000
MAX_SHARED = 1000  # the newest sightings of one device
MAX_PEERS = 64
MAX_HEARD_ERASURES = 100_000  # the newest of other devices'; a device keeps all of its own
DEFAULT_RETENTION_S = 7 * 86_400.0
DEFAULT_THRESHOLD = 0.6

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
# No bare m, which may mean a month.
_DURATION = r"(\d{1,6}(?:\.\d+)?) ?(s|sec|second|min|minute|h|hour|d|day|w|week)s?"


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold <= 1:
        raise FedPromptError(f"The threshold is {threshold}. Give one above 0 and up to 1.")


def parse_duration(text: str) -> float:
    """In seconds."""
    typed = text.strip().lower()
    match = re.fullmatch(_DURATION, typed)
    if not match or not float(match[1]):
        raise FedPromptError(
            f"{text[:40]!r} is not a length of time. Give a number above 0 and a unit, "
            "such as 30min, 12h or 7d."
        )
    return float(match[1]) * _UNITS[match[2][0]]
