"""A few steps of a device's own tuning, on drawn figures, while an engine serves."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import Resources
from fedprompt.core.vectors import unit
from fedprompt.data.classes import Example
from fedprompt.data.synthetic import draw_site
from fedprompt.diagnostics.bench.figures import seconds
from fedprompt.diagnostics.checkup.serving import EngineCheck
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.edge_runtime.learning.updates import Tuned
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.methods import method_of
from fedprompt.model.towers import Towers, choose_processor

_STEPS = 4  # enough for a CUDA graph to be captured and replayed
_PEOPLE = 4
_BATCH = 2 * _PEOPLE
_LEAST_COSINE = 0.9  # a wrong gradient is near 0, and one in bf16 is near 1


def check_tuning(serving: EngineCheck, folder: Path, threads: int) -> str:
    """On a GPU or in bf16, the update must point where one from the CPU in fp32 does."""
    bundle = serving.runner.bundle
    method = method_of(bundle)
    size = {"batch_size": _BATCH} if bundle.spec.classes else {"people_per_batch": _PEOPLE}
    # Adam would scale the rounding errors of small gradients up to whole steps.
    settings = method.tuning_type(steps=_STEPS, optimiser="sgd", **size)
    examples = _examples(bundle, folder)

    def tuner_on(towers: Towers) -> Tuner:
        return Tuner(serving.runner, towers, examples, settings, name="checkup")

    processor, precision = choose_processor(None, Resources())
    towers = Towers.load(bundle, threads, processor, Resources())
    tune = partial(tuner_on(towers).tune, serving.first, {})
    with serving.under_load():
        change = _change(tune(), serving.first, bundle)
    if not change.any():
        raise FedPromptError("Tuning left the prompts as they were. Install torch again.")
    step_ms = 1e3 * seconds(tune) / _STEPS
    place = torch.cuda.get_device_name() if processor == "cuda" else "the CPU"
    found = f"{_STEPS} steps of {_BATCH} images on {place} in {precision}, {step_ms:.0f} ms each"
    if towers.has_cuda_graphs:
        found += ", with CUDA graphs"
    if (processor, precision) == ("cpu", "fp32"):
        return found
    exact = tuner_on(Towers.load(bundle, threads, "cpu")).tune(serving.first, {})
    cosine = float(unit(change) @ unit(_change(exact, serving.first, bundle)))
    if not cosine >= _LEAST_COSINE:
        raise FedPromptError(
            f"Tuning on {place} in {precision} differs from the CPU's in fp32: the updates have a "
            f"cosine of {cosine:.2f}, where {_LEAST_COSINE} is needed. Try --set precision=fp32."
        )
    return f"{found}; cosine {cosine:.3f} with the CPU's update in fp32"


def _examples(bundle: Bundle, folder: Path) -> Sequence[Example]:
    """For a bundle that classifies, each person stands for a class."""
    draw_site(folder, people=_PEOPLE)
    people = sorted(folder.iterdir())
    labels = bundle.spec.classes or [person.name for person in people]
    return [
        Example(path, label, viewpoint=path.parent.name)
        for person, label in zip(people, labels, strict=False)
        for path in sorted(person.glob("*/*"))
    ]


def _change(tuned: Tuned, start: Prompts, bundle: Bundle) -> np.ndarray:
    """All that the optimiser moved, as one vector."""
    sent = tuned.update.tensors
    return np.concatenate(
        [
            (sent[name] - tensor).ravel()
            for name, tensor in start.tensors.items()
            if name in sent and name not in method_of(bundle).untuned
        ]
    )
