"""`fedprompt simulate` for the CLIP methods, made to fit a small CPU.

    python benchmarks/clip_on_cpu.py EXPERIMENT DATA OUT

The experiment runs as usual, but torch stands in for the exported graphs. Its image tower runs in
bfloat16 where the processor has it, and an image's unprompted features are computed once, and
kept in OUT/features for every run, seed and experiment. Under label skew, it also scores zero-shot
with the log of each device's class prior, which is what knowing one's classes is worth.
"""

import hashlib
import logging
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from fedprompt.core.files import atomic_file
from fedprompt.core.machine import Resources
from fedprompt.experiments.config import Run, read_experiment
from fedprompt.experiments.report import table
from fedprompt.experiments.runner import run_experiment
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.reference import IMAGES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of
from fedprompt.methods.base import Head
from fedprompt.methods.classifying.base import Serving, log_prior
from fedprompt.methods.classifying.clip import zero_shot_head
from fedprompt.methods.fedotp import FedOtp
from fedprompt.methods.fedotp.learner import PatchFeatures
from fedprompt.model.towers import Towers


class TorchEngine:
    """Runs a network as an engine runs its graph."""

    description = "torch"

    def __init__(self, network: torch.nn.Module) -> None:
        self.network = network

    def run(self, inputs: Tensors) -> np.ndarray:
        return self.network(*map(torch.tensor, inputs.values())).numpy()


class CachedEngine(TorchEngine):
    """The unprompted image tower. FedOTP's features are stored, as they include the others'."""

    def __init__(self, towers: Towers, folder: Path, *, with_patches: bool) -> None:
        super().__init__(PatchFeatures(towers.image))
        self.folder = folder
        self.tokens = slice(None) if with_patches else 0

    def run(self, inputs: Tensors) -> np.ndarray:
        return np.stack([self.features_of(image)[self.tokens] for image in inputs[IMAGES]])

    def features_of(self, image: np.ndarray) -> np.ndarray:
        path = self.folder / f"{hashlib.sha256(image.tobytes()).hexdigest()}.npy"
        if not path.exists():
            with atomic_file(path) as stream:
                np.save(stream, super().run({IMAGES: image[None]})[0])
        return np.load(path)


def head_with_prior(serving: Serving) -> Head:
    head = zero_shot_head(serving)
    return lambda features: head(features) + log_prior(serving.spec, serving.local_state)


def main(experiment_file: Path, data: Path, out: Path) -> None:
    towers: dict[str, Towers] = {}  # by the digest of their weights

    def towers_of(bundle: Bundle) -> Towers:
        if (digest := bundle.spec.weights_sha256) not in towers:
            towers[digest] = Towers.load(bundle, processor="cpu", resources=Resources())
        return towers[digest]

    def image_engine(bundle: Bundle, *_: object) -> TorchEngine:
        method = method_of(bundle)
        if not method.caches_features:
            return TorchEngine(method.network(towers_of(bundle)))
        folder = out / "features" / bundle.spec.weights_sha256
        return CachedEngine(towers_of(bundle), folder, with_patches=isinstance(method, FedOtp))

    def text_engine(bundle: Bundle, *_: object) -> TorchEngine:
        text = towers_of(bundle).text
        assert text
        return TorchEngine(text)

    experiment = read_experiment(experiment_file, {"data": [data]})
    with (
        patch("fedprompt.export.writer.write_graph", lambda _, path, __: path.touch()),
        patch("fedprompt.export.writer.check_parity", return_value=(float("nan"), [])),
        patch("fedprompt.edge_runtime.inference.runner.open_engine", image_engine),
        patch("fedprompt.edge_runtime.inference.classifier.open_text_engine", text_engine),
    ):
        print(table(run_experiment(experiment, out / experiment_file.stem)))
        if experiment.split.kind == "dirichlet" and not experiment.split.novel_share:
            runs = [Run(method="zero-shot", name="zero-shot with the log prior")]
            untuned = experiment.model_copy(update={"runs": runs})
            with patch("fedprompt.methods.classifying.clip.zero_shot_head", head_with_prior):
                print(table(run_experiment(untuned, out / f"{experiment_file.stem}-prior")))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fedprompt.experiments").setLevel(logging.INFO)
    main(*map(Path, sys.argv[1:]))
