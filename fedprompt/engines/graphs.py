"""Which of a bundle's files an engine runs, and the calls that it must be ready for."""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedprompt.engines.base import MAX_BATCH, USUAL_BATCH, Batches, Engine, Graph
from fedprompt.formats.bundle import GRAPH, Bundle, checked_file
from fedprompt.formats.reference import FEATURES, IMAGES, LEARNT, Reference
from fedprompt.formats.tensorfile import Tensors
from fedprompt.formats.views import (
    FUSED_VIEW,
    IMAGES_VIEW,
    PROJECTED,
    PROMPTS_VIEW,
    SIGNED_VIEW,
    View,
    usable_views,
)


class ImageGraphs:
    """A bundle's image graph and its views, each checked against its checksum."""

    def __init__(self, bundle: Bundle, reference: Reference) -> None:
        largest = reference.at_batch(MAX_BATCH)
        self.whole = Graph(
            path=bundle.checked_path(GRAPH),
            sha256=bundle.manifest.files[GRAPH].sha256,
            batches=Batches(1, USUAL_BATCH, MAX_BATCH),
            batched=(IMAGES,),
            inputs=largest.inputs,
            outputs={FEATURES: largest.features},
        )
        self._index = usable_views(bundle)
        self._views = {name: self._view(name) for name in self._index.files}
        self._is_half = bundle.manifest.precision == "fp16"

    @property
    def signed(self) -> Graph | None:
        """The int8 graph for TensorRT, if the bundle has it."""
        return self._views.get(SIGNED_VIEW)

    def open_on(
        self, open_graph: Callable[[Graph], Engine], *, allows_bf16: bool = False
    ) -> Engine:
        """As two views if the bundle has them, and else whole."""
        if not {PROMPTS_VIEW, IMAGES_VIEW} <= self._views.keys():
            return open_graph(replace(self.whole, allows_bf16=allows_bf16))
        learnt, others = _apart(self.whole.inputs)
        dtype = np.float16 if self._is_half else np.float32
        projected = {PROJECTED: np.zeros(self._index.projected_shape, dtype)}
        for_prompts = replace(
            self._views[PROMPTS_VIEW],
            batches=Batches(1, 1, 1),
            batched=tuple(learnt),
            inputs={name: array[None] for name, array in learnt.items()},
            outputs=projected,
        )
        for_images = replace(
            self._views[IMAGES_VIEW], inputs=others | projected, allows_bf16=allows_bf16
        )
        if fused := self._views.get(FUSED_VIEW):
            for_images = replace(for_images, fused=fused.path)
        return ProjectingEngine(open_graph(for_prompts), open_graph(for_images))

    def _view(self, name: View) -> Graph:
        entry = self._index.files[name]
        # Two views may be alike but for the weights that they point to.
        sha256 = hashlib.sha256(f"{self.whole.sha256} {entry.sha256}".encode()).hexdigest()
        path = checked_file(self.whole.path.with_name(name), entry)
        return replace(self.whole, path=path, sha256=sha256)


class ProjectingEngine(Engine):
    """Runs a graph as its two views. The first call with new prompts projects them."""

    def __init__(self, for_prompts: Engine, for_images: Engine) -> None:
        self.for_images = for_images
        self.description = for_images.description
        self.is_on_gpu = for_images.is_on_gpu
        self._for_prompts = for_prompts
        # By their arrays' ids, while those exist: a candidate is tried beside the live ones.
        self._projected: dict[tuple[int, ...], np.ndarray] = {}

    def run_all(self, inputs: Tensors) -> Tensors:
        learnt, others = _apart(inputs)
        return self.for_images.run_all(others | {PROJECTED: self._project(learnt)})

    def _project(self, learnt: Tensors) -> np.ndarray:
        """Project prompts, without a lock that tuning could hold. Doing it twice does no harm."""
        key = tuple(map(id, learnt.values()))
        if key not in self._projected:
            batched = {name: array[None] for name, array in learnt.items()}
            self._projected[key] = self._for_prompts.run(batched)
            for array in learnt.values():
                weakref.finalize(array, self._projected.pop, key, None)
        return self._projected[key]


def _apart(inputs: Tensors) -> tuple[Tensors, Tensors]:
    """The inputs that are learnt, and the others."""
    learnt = {name: array for name, array in inputs.items() if name in LEARNT}
    return learnt, {name: array for name, array in inputs.items() if name not in LEARNT}
