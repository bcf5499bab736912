"""Measurements, and how timings are taken."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import seeded_rng

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Plan:
    batches: Sequence[int]  # for serving
    repeats: int
    data: Sequence[Path] = ()


@dataclass(frozen=True)
class Figure:
    """The median of some samples, and their range."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, *samples: float) -> "Figure":
        return cls(statistics.median(samples), min(samples), max(samples))


@dataclass(frozen=True)
class Row:
    name: str
    figures: dict[str, Figure]  # by unit


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def take_turns(
    label: str, contenders: Mapping[str, Callable[[], object]], repeats: int
) -> dict[str, list[float]]:
    """Each one's seconds. Turns make a change in the machine's speed reach all of them."""
    names, rng = list(contenders), seeded_rng("turns")
    turns = [
        # In a new order each time, so that none always follows the same other.
        {names[index]: seconds(contenders[names[index]]) for index in rng.permutation(len(names))}
        for _ in with_progress(range(1 + repeats), f"{label}, turns done")
    ]
    return {name: [turn[name] for turn in turns[1:]] for name in contenders}  # the first warms up


@contextmanager
def repeating(
    work: Callable[[], T], prepare: Callable[[], None] | None = None
) -> Iterator[list[T]]:
    """Do `work` over and over on another thread, and collect what it returns."""
    results: list[T] = []
    done = threading.Event()

    def repeat() -> None:
        while not (results and done.is_set()):
            results.append(work())

    with ThreadPoolExecutor(1, initializer=prepare) as pool:
        future = pool.submit(repeat)
        try:
            yield results
        finally:
            done.set()
        future.result()  # a failed call fails the benchmark


def ratio(above: Sequence[float], below: Sequence[float], factor: float = 1) -> Figure:
    """Of timings from the same turn."""
    return Figure.of(*(factor * a / b for a, b in zip(above, below, strict=True)))


def rate(images: int, timings: Sequence[float]) -> Figure:
    return Figure.of(*(images / timing for timing in timings))
