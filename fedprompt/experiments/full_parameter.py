"""Trials that train the backbone too. Its weights travel among the prompts, and only here."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from fedprompt.core.architecture import BLOCKED
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.experiments.config import Trained
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.formats.prompts import BACKBONE, Prompts
from fedprompt.formats.tensorfile import Tensors, prefixed, under


def to_train(first: Tensors, trained: Trained, bundle: Bundle) -> Tensors:
    """A method's first tensors, as a trial that trains these parts starts from."""
    if trained in ("weights", "neck"):
        first = first | {"bias": np.full_like(first["bias"], BLOCKED)}
    if trained in ("weights", "both"):
        first = first | prefixed(BACKBONE, safetensors.numpy.load_file(bundle.folder / WEIGHTS))
    return first


@contextmanager
def served(
    model: Runner, prompts: Prompts | None, threads: int | None
) -> Iterator[tuple[Runner, Prompts | None]]:
    """An engine for these prompts. Trained weights need a new export, as they would in a fleet."""
    if prompts is None or not (weights := under(BACKBONE, prompts.tensors)):
        yield model, prompts
        return
    # These take seconds to import, which most of a cluster's workers can save.
    from fedprompt.export import export_bundle
    from fedprompt.trainer.backbones import Backbone

    architecture = model.bundle.architecture
    backbone = Backbone(
        name="the trained backbone",
        architecture=architecture,
        weights={name: torch.tensor(weight) for name, weight in weights.items()},
        antialias_positions=False,  # its size stays
    )
    with tempfile.TemporaryDirectory(prefix="fedprompt-simulate-") as scratch:
        options = prompts.header.options
        bundle = export_bundle(backbone, Path(scratch), size=architecture.size, options=options)
        header = prompts.header.model_copy(update={"fingerprint": bundle.manifest.fingerprint})
        own = {name: prompts.tensors[name] for name in bundle.spec.shapes}
        yield Embedder(bundle, threads=threads), Prompts.create(header, own)
