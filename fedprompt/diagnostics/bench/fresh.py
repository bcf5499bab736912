"""Measuring in a process that has done nothing else. No torch."""

import multiprocessing
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TypeVar

from fedprompt.core.ctrl_c import ctrl_c_held, die_on_ctrl_c
from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime import Embedder
from fedprompt.formats.bundle import Bundle

T = TypeVar("T")


def in_fresh_process(work: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), die_on_ctrl_c) as pool:
        with ctrl_c_held():
            measured = pool.submit(work, *arguments)
        try:
            return measured.result()
        except BrokenProcessPool as error:
            raise FedPromptError(
                "A measuring process was killed, probably for lack of memory. "
                "Choose other parts with --only, or a smaller --model."
            ) from error


def peak_memory_mb(process: int | str = "self") -> float:
    """From Linux's own count, since getrusage would carry over the parent's peak."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def embed_lists(
    bundle: Bundle, threads: int, *lists: Sequence[Path]
) -> list[tuple[float, float, float]]:
    """For each list in turn: its seconds, the peak memory so far, and its output's MB."""
    embedder, found = Embedder(bundle, threads=threads), []
    for files in lists:
        start = time.perf_counter()
        size = embedder(files).nbytes / 1e6
        found.append((time.perf_counter() - start, peak_memory_mb(), size))
    return found
