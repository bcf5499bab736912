"""Serving speed beside the networks that people would otherwise pick, on the same engines."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timm
from torch import nn

from benchmarks.baselines.networks import PlainNetwork
from benchmarks.baselines.osnet import osnet
from fedprompt.diagnostics.bench.figures import Plan, Row, rate, ratio, take_turns
from fedprompt.diagnostics.bench.subject import Subject
from fedprompt.engines.base import USUAL_BATCH

YARDSTICK = "OSNet x1.0"
RIVALS: dict[str, Callable[[], nn.Module]] = {
    YARDSTICK: partial(osnet, 1.0),
    "OSNet x0.25": partial(osnet, 0.25),
    "ResNet-50": partial(timm.create_model, "resnet50", num_classes=0),
}
_SIZE = (256, 128)
_MORE_TURNS = 3


def export_rivals(folder: Path) -> dict[str, PlainNetwork]:
    """With random weights, which do not change the speed."""
    return {
        name: PlainNetwork(make(), _SIZE, folder / f"rival-{index}.onnx")
        for index, (name, make) in enumerate(RIVALS.items())
    }


def measure_rivals(subject: Subject, plan: Plan) -> Iterator[Row]:
    ours = dict(subject.embedders())
    rivals = export_rivals(subject.folder)
    pixels = subject.pixels(USUAL_BATCH)
    for engine in dict.fromkeys(name.partition(", ")[2] for name in ours):
        contenders = {
            f"{name}, fp32, {engine}": network.on(engine, subject.threads)
            for name, network in rivals.items()
        } | {f"ours, {name}": embed for name, embed in ours.items() if name.endswith(f" {engine}")}
        work = {name: partial(embed, pixels) for name, embed in contenders.items()}
        times = take_turns(f"Rivals on {engine}", work, _MORE_TURNS * plan.repeats)
        for name, own in times.items():
            figures = {
                "images/s": rate(USUAL_BATCH, own),
                f"x {YARDSTICK}": ratio(times[f"{YARDSTICK}, fp32, {engine}"], own),
            }
            yield Row(f"batch {USUAL_BATCH}, {name}", figures)
