"""A gallery's limits and settings."""

import re
import time
from numbers import Integral, Real

from fedprompt.core.errors import FedPromptError

FIRST_CROPS = 4  # that a provisional id is given from
CROPS_PER_SIGHTING = 8
SIGHTINGS_PER_CAMERA = 6  # of one person that keep their crops and vectors: the newest
PEOPLE_TO_STANDARDISE = 16  # that one camera must have seen
MAX_SIGHTINGS = 100_000  # with crops and vectors
MAX_HISTORY = 1_000_000  # with or without
MAX_SHARED = 1000  # the newest sightings of one device
MAX_PEERS = 64
MAX_HEARD_ERASURES = 100_000  # the newest of other devices'; a device keeps all of its own
DEFAULT_RETENTION_S = 7 * 86_400.0
DEFAULT_BUDGET = 10 * 10**9  # bytes, for a device's state folder
DEFAULT_THRESHOLD = 0.6
LARGEST_NUMBER = 2**63 - 1  # that the file can hold
AUTO = "auto"  # in place of a threshold: decide by odds

_LATEST_S = 1e11  # the year 5138; a larger time is in milliseconds

_LEAST_BUDGET = 100 * 10**6
_SIZE = r"(\d{1,7}(?:\.\d+)?) ?([kmgt])(i?)b?"

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
# No bare m, which may mean a month.
_DURATION = r"(\d{1,6}(?:\.\d+)?) ?(s|sec|second|min|minute|h|hour|d|day|w|week)s?"


def check_threshold(threshold: float | str | None) -> None:
    if threshold in (None, AUTO):
        return
    if not (isinstance(threshold, Real) and 0 < threshold <= 1):
        raise FedPromptError(
            f"The threshold is {threshold}. Give one above 0 and up to 1, or {AUTO} for none."
        )


def checked_span(start: float | None, end: float | None) -> tuple[float, float]:
    """A track's times. One that is left out is the other, or now."""
    for name, value in (("start", start), ("end", end)):
        if value is not None and not (isinstance(value, Real) and abs(value) < _LATEST_S):
            raise FedPromptError(f"{name} is {value!r}. Give it in seconds since 1970.")
    given = [float(value) for value in (start, end) if value is not None] or [time.time()]
    if given[0] > given[-1]:
        raise FedPromptError(f"The track ends at {end}, before its start at {start}. Swap them.")
    return given[0], given[-1]


def checked_key(sighting: object) -> int:
    """Of a sighting, or of its key, which JSON gives as text."""
    key = getattr(sighting, "key", sighting)
    if isinstance(key, str) and re.fullmatch(r"\d{1,19}", key):
        key = int(key)
    if not (isinstance(key, Integral) and 0 <= int(key) <= LARGEST_NUMBER):
        raise FedPromptError(f"{key!r:.40} is no sighting. Give one, or its key.")
    return int(key)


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


def parse_budget(text: str | None) -> int:
    """In bytes."""
    if text is None:
        return DEFAULT_BUDGET
    match = re.fullmatch(_SIZE, text.strip().lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2]) if match else 0
    if size < _LEAST_BUDGET:
        raise FedPromptError(
            f"--disk-budget is {text[:40]!r}. Give a size of 100MB or more with its unit, "
            "such as 500MB or 4GB."
        )
    return int(size)
