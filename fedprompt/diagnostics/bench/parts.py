"""The parts of the benchmark."""

import logging
from collections.abc import Callable, Iterator, Sequence

from fedprompt.diagnostics.bench import deployment, serving, tuning
from fedprompt.diagnostics.bench.figures import Plan, Row, Section
from fedprompt.diagnostics.bench.subject import Subject

log = logging.getLogger(__name__)

PARTS: dict[str, Callable[[Subject, Plan], Iterator[Row]]] = {
    "serving": serving.measure_serving,
    "tuning": tuning.measure_tuning,
    "memory": tuning.measure_memory,
    "swaps": serving.measure_swaps,
    "priority": tuning.measure_priority,
    "folders": deployment.measure_folders,
    "start": deployment.measure_start,
    "accuracy": serving.measure_accuracy,
}


def run_parts(subject: Subject, parts: Sequence[str], plan: Plan) -> Iterator[Section]:
    for part in parts:
        if part != "accuracy" or (plan.data and subject.tuned):  # random weights score nothing
            log.info("%s: measuring %s", subject.name, part)
            yield Section(model=subject.name, part=part, rows=list(PARTS[part](subject, plan)))
