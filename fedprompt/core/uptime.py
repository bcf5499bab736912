"""Time that no setting of the clock can move, and that all processes of one boot agree on."""

import sys
import time
from functools import cache
from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_SAME_BOOT_S = 600


def uptime_s() -> float:
    """Return the seconds since the machine booted, with the time that it slept."""
    asleep_s = 0.0
    if sys.platform == "linux":
        awake_s = time.clock_gettime(time.CLOCK_MONOTONIC)
        asleep_s = time.clock_gettime(time.CLOCK_BOOTTIME) - awake_s
    return time.monotonic() + asleep_s


@cache
def boot_id() -> str:
    """Identify this boot. Where the system has no id for it, the time of booting stands in."""
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        return str(round((time.time() - uptime_s()) / _SAME_BOOT_S))
