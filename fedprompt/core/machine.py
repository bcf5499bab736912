"""What this process may use of the machine."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which in a container is fewer than the host has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
