"""A gallery's limits and settings."""

import re
import time
from numbers import Integral, Real

from fedprompt.core.errors import FedPromptError

GALLERY = "gallery.sqlite"  # in a state folder

MAX_ENROLLED_PICTURES = 32  # in one call
SIGHTINGS_PER_CAMERA = 12  # of one person that keep their crops and vectors: the newest
MAX_SIGHTINGS = 100_000  # with crops and vectors
MAX_HISTORY = 1_000_000  # with or without
DEFAULT_RETENTION_S = 7 * 86_400.0
DEFAULT_BUDGET = 10 * 10**9  # bytes, for a device's state folder
LARGEST_NUMBER = 2**63 - 1  # that the file can hold

_LATEST_S = 1e11  # the year 5138; a larger time is in milliseconds

_LEAST_BUDGET = 100 * 10**6
_SIZE = r"(\d{1,7}(?:\.\d+)?) ?([kmgt])(i?)b?"


def checked_span(start: float | None, end: float | None) -> tuple[float, float]:
    """Check a track's times. One that is left out is the other, or now."""
    for name, value in (("start", start), ("end", end)):
        if value is not None and not (isinstance(value, Real) and abs(value) < _LATEST_S):
            raise FedPromptError(f"{name} is {value!r}. Give it in seconds since 1970.")
    given = [float(value) for value in (start, end) if value is not None] or [time.time()]
    if given[0] > given[-1]:
        raise FedPromptError(f"The track ends at {end}, before its start at {start}. Swap them.")
    return given[0], given[-1]


def checked_key(sighting: object) -> int:
    """Give the key of a sighting, or check a key, which JSON gives as text."""
    key = getattr(sighting, "key", sighting)
    if isinstance(key, str) and re.fullmatch(r"\d{1,19}", key):
        key = int(key)
    if not (isinstance(key, Integral) and 0 <= int(key) <= LARGEST_NUMBER):
        raise FedPromptError(f"{key!r:.40} is no sighting. Give one, or its key.")
    return int(key)


def parse_budget(text: str | None) -> int:
    """Read a size with its unit, such as 4GB, as bytes."""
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
