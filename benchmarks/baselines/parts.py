"""Each comparison, by its name."""

from functools import partial

from benchmarks.baselines.literal import literal_towers
from benchmarks.baselines.rivals import measure_rivals
from benchmarks.baselines.serving import measure_serving
from fedprompt.diagnostics.bench.parts import measure_memory, measure_tuning

LITERAL = {"A": literal_towers}
PARTS = {
    "serving": measure_serving,
    "rivals": measure_rivals,
    "tuning": partial(measure_tuning, baseline=LITERAL),
    "memory": partial(measure_memory, baseline=LITERAL),
}
