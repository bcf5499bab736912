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

import numpy as np

from fedprompt.core.progress import with_progress
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tables import aligned

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How much to measure."""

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

    def __str__(self) -> str:
        value, low, high = (
            f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"
            for number in (self.value, self.low, self.high)
        )
        return value if low == high else f"{value} ({low} to {high})"


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    name: str
    figures: dict[str, Figure]  # by unit


@dataclass(frozen=True, kw_only=True)
class Section:
    """One part's rows for one model, which print as a table."""

    model: str
    part: str
    rows: list[Row]

    def __str__(self) -> str:
        units = list(dict.fromkeys(unit for row in self.rows for unit in row.figures))
        table = [[f"{self.model}: {self.part}", *units]] + [
            [f"  {row.name}", *(str(row.figures.get(unit, "")) for unit in units)]
            for row in self.rows
        ]
        return aligned(table)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def take_turns(
    label: str, contenders: Mapping[str, Callable[[], object]], repeats: int
) -> dict[str, list[float]]:
    """Time each in seconds. Turns make a change in the machine's speed reach all of them."""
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
    """Divide timings that were taken in the same turn."""
    return Figure.of(*(factor * a / b for a, b in zip(above, below, strict=True)))


def rate(images: int, timings: Sequence[float]) -> Figure:
    return Figure.of(*(images / timing for timing in timings))


def p95(samples: Sequence[float]) -> float:
    return float(np.percentile(samples, 95))
