"""Tuning a finished model's prompts after its neck, on a device that has torch."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fedprompt.core.errors import first_line
from fedprompt.core.machine import Resources
from fedprompt.data.crops import Labelled
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.neck_tuner import NeckTuner
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.learning.tuner import Batches, take_steps
from fedprompt.edge_runtime.learning.updates import ItemsOfRound, Trained
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.reference import IMAGES, PROMPTS, load_references
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.neck import NeckTuning
from fedprompt.methods.neck.learner import ChannelLearner
from fedprompt.model.graph_network import GraphNetwork
from fedprompt.model.towers import choose_processor, gpu_memory_explained

log = logging.getLogger(__name__)


class ChannelTuner(NeckTuner):
    """Works out the neck, and then takes steps on the prompts."""

    def __init__(
        self,
        runner: Runner,
        network: GraphNetwork,
        items: Sequence[Labelled] | ItemsOfRound,
        settings: TuningSettings,
        *,
        name: str,
        seed: int = 0,
    ) -> None:
        super().__init__(runner, items, settings, name=name, seed=seed)
        self._network = network

    @gpu_memory_explained()
    def _train_on(
        self, items: Sequence[Labelled], start: Prompts, rng: np.random.Generator, shift: Shift
    ) -> Trained:
        trained = super()._train_on(items, start, rng, shift)
        settings, network = self._settings, self._network
        assert isinstance(settings, NeckTuning)
        learner = ChannelLearner(network, settings, trained.tensors)
        data = Batches(self._bundle.spec, network.tensor, items, settings, encode=None)
        loss = take_steps(learner, data, rng, shift, start.header.round + 1)
        return replace(trained, tensors=learner.upload(), mean_loss=loss)


@gpu_memory_explained()
def checked_network(bundle: Bundle, threads: int | None) -> GraphNetwork | None:
    """The bundle's graph in torch, if it gives the reference outputs there."""
    if threads:
        torch.set_num_threads(threads)
    processor, _ = choose_processor(None, Resources(precision="fp32"))
    path, references = bundle.checked_path(GRAPH), load_references(bundle, GRAPH)

    def run(inputs: Tensors) -> np.ndarray:
        return network(*(network.tensor(inputs[name]) for name in (IMAGES, PROMPTS))).numpy(
            force=True
        )

    try:
        network = GraphNetwork(path, processor)
        # A GPU's convolutions may round to TF32, which is no fault of the graph's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if all(own.error_of(run) <= own.tolerance for own in references):
                return network
        cause = "it gives other outputs there"
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, LookupError, TypeError, ValueError) as error:
        cause = first_line(error)
    log.warning("This device learns only the neck, as torch cannot run its model: %s", cause)
    return None
