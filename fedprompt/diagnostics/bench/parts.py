"""The whole benchmark, and its report."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fedprompt.core.tables import aligned
from fedprompt.diagnostics.bench import deployment, live, rivals, serving, tuning
from fedprompt.diagnostics.bench.figures import Figure, Plan, Row
from fedprompt.diagnostics.bench.subject import Subject

log = logging.getLogger(__name__)

PARTS: dict[str, Callable[[Subject, Plan], Iterator[Row]]] = {
    "serving": serving.measure_serving,
    "rivals": rivals.measure_rivals,
    "tuning": tuning.measure_tuning,
    "memory": tuning.measure_memory,
    "swaps": live.measure_swaps,
    "priority": live.measure_priority,
    "folders": deployment.measure_folders,
    "start": deployment.measure_start,
    "accuracy": serving.measure_accuracy,
}


@dataclass(frozen=True, kw_only=True)
class Section:
    model: str
    part: str
    rows: list[Row]

    def __str__(self) -> str:
        units = list(dict.fromkeys(unit for row in self.rows for unit in row.figures))
        table = [[f"{self.model}: {self.part}", *units]] + [
            [f"  {row.name}", *(_shown(row.figures.get(unit)) for unit in units)]
            for row in self.rows
        ]
        return aligned(table)


def run_parts(subject: Subject, parts: Sequence[str], plan: Plan) -> Iterator[Section]:
    for part in parts:
        if part != "accuracy" or (plan.data and subject.tuned):  # random weights score nothing
            log.info("%s: measuring %s", subject.name, part)
            yield Section(model=subject.name, part=part, rows=list(PARTS[part](subject, plan)))


def _shown(figure: Figure | None) -> str:
    if figure is None:
        return ""
    value, low, high = (
        f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"
        for number in (figure.value, figure.low, figure.high)
    )
    return value if low == high else f"{value} ({low} to {high})"
