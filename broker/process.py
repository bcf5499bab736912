"""Settings of a whole process that does nothing but aggregate. They come before numpy loads."""

import ctypes
import os
import platform

# glibc's options, from malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def prepare_process() -> None:
    # Between one small product and the next, its other threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # or each thread keeps the most memory that it ever took
        # Each update reuses the memory of the last, as fresh pages are slow.
        mallopt(_M_MMAP_THRESHOLD, 3 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
