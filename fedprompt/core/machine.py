"""What the machine has, and what this process may use of it."""

import os
import platform
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Literal

from fedprompt.core.records import Record

CUDA_GRAPHS_SWITCH = "FEDPROMPT_CUDA_GRAPHS"
_BACKGROUND_NICENESS = 15  # about 3% of a core that is wanted elsewhere, so work still ends


class Resources(Record):
    """How tuning uses the machine."""

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """That of tuning. `auto` takes `bf16` where it is fast."""
    low_memory: bool = False
    """Save nothing for the backward pass. The gradient is the same."""


def usable_cores() -> int:
    """The cores that this process may run on, which in a container is fewer than the host has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_name() -> str:
    return _cpu_field("model name") or platform.processor() or platform.machine()


def cpu_flags() -> set[str]:
    """Its instruction sets, on Linux."""
    return set((_cpu_field("flags") or _cpu_field("Features")).split())


def notable_cpu_flags() -> list[str]:
    """Those that decide how fast int8 and bf16 are."""
    notable = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16", "asimddp")
    present = cpu_flags()
    return [flag for flag in notable if flag in present]


def wants_cuda_graphs() -> bool:
    """Whether CUDA graphs are allowed. No check could survive a driver that crashes on them."""
    return os.environ.get(CUDA_GRAPHS_SWITCH, "").strip() != "0"


def run_in_background() -> None:
    """Make this thread, and those that it starts, give way to all others. Linux only."""
    if sys.platform == "linux":  # elsewhere, priority belongs to the whole process
        thread = threading.get_native_id()
        with suppress(OSError):
            niceness = os.getpriority(os.PRIO_PROCESS, thread) + _BACKGROUND_NICENESS
            os.setpriority(os.PRIO_PROCESS, thread, niceness)


def _cpu_field(name: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            if key.strip() == name:
                return value.strip()
    return ""
