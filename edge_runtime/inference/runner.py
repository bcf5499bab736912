"""What embedding and classifying share: an engine, and prompts that change between calls."""

import copy
import itertools
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import ImageLike
from fedprompt.core.machine import usable_cores
from fedprompt.edge_runtime.inference.batching import Batcher
from fedprompt.engines import open_engine
from fedprompt.engines.base import MAX_BATCH
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, starter_of
from fedprompt.formats.reference import IMAGES
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of, options_of
from fedprompt.methods.base import Head

log = logging.getLogger(__name__)

_MAX_RESIZERS = 8  # threads

R = TypeVar("R", bound="Runner")
BundleLike: TypeAlias = str | os.PathLike[str] | Bundle
PromptsLike: TypeAlias = str | os.PathLike[str] | Prompts | None
Images: TypeAlias = ImageLike | Iterable[ImageLike]


@dataclass(frozen=True, kw_only=True)
class Live:
    """A snapshot of the live prompts. A swap replaces it whole, so no call sees half of one."""

    prompts: Prompts | None = None
    local_state: Tensors = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    # These follow from those above.
    inputs: Tensors = field(default_factory=dict)
    head: Head | None = None


class Runner:
    """Runs a bundle's graph on images, with prompts that can be swapped while it serves."""

    def __init__(
        self,
        bundle: Bundle,
        first: Live,
        engine: str,
        threads: int | None,
        batch_size: int,
        allows_bf16: bool = False,
    ) -> None:
        if batch_size < 1:
            raise FedPromptError(f"batch_size is {batch_size}. Use 1 or more.")
        self.bundle = bundle
        self._starter = starter_of(bundle)
        self._swapping = threading.Lock()  # between swaps only; calls never wait
        self._live = self._prepare(first)
        self._engine = open_engine(bundle, engine, threads, allows_bf16=allows_bf16)
        workers = min(threads or usable_cores(), _MAX_RESIZERS) if self._engine.is_on_gpu else 1
        self._batcher = Batcher(bundle.architecture, min(batch_size, MAX_BATCH), workers)
        precision = bundle.manifest.precision
        log.info("Serving %s, in %s, with %s", bundle.description, precision, self.engine)

    @property
    def engine(self) -> str:
        """Which engine runs the graph."""
        return self._engine.description

    @property
    def round(self) -> int | None:
        """The round of the live prompts, or None for the bundle as it was exported."""
        prompts = self._live.prompts
        return prompts.header.round if prompts else None

    @property
    def prompts(self) -> Prompts | None:
        """The live prompts."""
        return self._live.prompts

    def load_prompts(self, prompts: PromptsLike, local_state: Tensors | None = None) -> None:
        """Serve these prompts from the next call on; None returns to the bundle as exported.

        After an error, the old prompts are still live. `local_state` is a device's own tensors.
        """
        own = {} if local_state is None else {"local_state": local_state}
        self._swap(prompts=read_prompts(prompts, self.bundle), **own)

    def trying(self: R, prompts: PromptsLike, local_state: Tensors | None = None) -> R:
        """A copy on the same engine that serves these prompts. This one is left as it is."""
        candidate = copy.copy(self)
        candidate.load_prompts(prompts, local_state)
        return candidate

    def features(self, images: Images) -> np.ndarray:
        """The graph's raw output, for one image or more."""
        return np.concatenate(list(self._run(images, self._live)))

    def run_graph(self, pixels: np.ndarray) -> np.ndarray:
        """One call of the engine, for timing it: a batch of pixels that have the bundle's size."""
        return self._engine.run({IMAGES: pixels, **self._live.inputs})

    def _swap(self, **changes: Any) -> None:
        with self._swapping:
            self._live = self._prepare(replace(self._live, **changes))

    def _prepare(self, live: Live) -> Live:
        prompts = live.prompts or self._starter
        options = options_of(self.bundle, prompts)
        tensors = prompts.tensors if prompts else None
        method = method_of(self.bundle)
        inputs = method.engine_inputs(self.bundle.spec, options, tensors, live.local_state)
        return replace(live, inputs=inputs)

    def _run(self, images: Images, live: Live) -> Iterator[np.ndarray]:
        for batch in self._batcher(each_image(images)):
            yield self._engine.run({IMAGES: batch, **live.inputs})


def gather_rows(batches: Iterable[np.ndarray], width: int) -> np.ndarray:
    """(n, width), grown in place: joining the batches would take twice the memory."""
    return np.fromiter(itertools.chain.from_iterable(batches), np.dtype((np.float32, (width,))))


def open_bundle(bundle: BundleLike) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)


def read_prompts(prompts: PromptsLike, bundle: Bundle) -> Prompts | None:
    if isinstance(prompts, Prompts):
        own = replace(prompts, tensors={name: t.copy() for name, t in prompts.tensors.items()})
        own.check_fit("The set of prompts", bundle)
    elif prompts is None:
        return None
    else:
        own = Prompts.load(prompts, bundle)
    return None if own.is_bare else own


def each_image(images: Images) -> Iterable[ImageLike]:
    if isinstance(images, np.ndarray):
        return images if images.ndim == 4 else [images]
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        return [images]
    return images if isinstance(images, Iterable) else [images]
