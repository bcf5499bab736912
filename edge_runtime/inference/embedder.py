"""Serving embeddings, also of crops in which something hides a part of the person."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fedprompt.core.architecture import BLOCKED, Architecture
from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import cut_out
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.inference.runner import (
    BundleLike,
    Images,
    Live,
    PromptsLike,
    Runner,
    each_image,
    gather_rows,
    open_bundle,
    read_prompts,
)
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of

_MASK = "attention_mask"


class Embedder(Runner):
    """Turns images into unit vectors. Every method is safe to call from any thread.

    Without `prompts`, it serves the bundle's starter prompts, or else the bare backbone.
    With `allows_bf16`, it is faster on a processor that has bf16, and vectors differ by about 2%.
    """

    def __init__(
        self,
        bundle: BundleLike,
        prompts: PromptsLike = None,
        *,
        engine: str = "auto",
        threads: int | None = None,
        batch_size: int = 8,
        allows_bf16: bool = False,
    ) -> None:
        opened = open_bundle(bundle)
        first = Live(prompts=read_prompts(prompts, opened))
        super().__init__(opened, first, engine, threads, batch_size, allows_bf16)

    @property
    def width(self) -> int:
        """How many values a vector has."""
        return self.bundle.architecture.embedding_width

    def __call__(
        self, images: Images, *, hidden: Sequence[np.ndarray | None] | None = None
    ) -> np.ndarray:
        """Embed paths, PIL images or RGB arrays as float32 (n, width), one row each, in order.

        `hidden` has a bool array or None for each image: True where something is in the way.
        An array is stretched over its image, so it may have any size.
        """
        live = self._live
        if hidden is None:
            return self._embed(live, images)
        each = list(each_image(images))
        architecture = self.bundle.transformer
        if len(hidden) != len(each):
            raise FedPromptError(
                f"`hidden` has {len(hidden)} entries for {len(each)} images. Give one for each."
            )
        inputs = (
            live.inputs if own is None else with_hidden(live.inputs, own, architecture)
            for own in hidden
        )
        # One by one, as the graph takes one mask for a batch.
        rows = map(self._embed, (replace(live, inputs=own) for own in inputs), each)
        return gather_rows(rows, self.width)

    def get_features(self, boxes: ArrayLike, bgr_frame: np.ndarray) -> np.ndarray:
        """Embed each box (left, top, right, bottom) of an OpenCV frame, as trackers ask for."""
        corners = np.atleast_2d(np.asarray(boxes, float))
        if not corners.size:
            return self([])
        if corners.ndim != 2 or corners.shape[1] < 4 or not np.isfinite(corners[:, :4]).all():
            raise FedPromptError("`boxes` must be rows of finite left, top, right and bottom.")
        if np.ndim(bgr_frame) != 3 or bgr_frame.shape[2] not in (3, 4) or not bgr_frame.size:
            raise FedPromptError("`bgr_frame` must be a uint8 array of shape (height, width, 3).")
        return self(cut_out(bgr_frame, box)[..., 2::-1] for box in corners)

    def pinned(self) -> tuple[str | None, Callable[[Images], np.ndarray]]:
        """The live prompts' digest, and a function that embeds with them even after a swap."""
        live = self._live
        return live.prompts.digest if live.prompts else None, partial(self._embed, live)

    def _embed(self, live: Live, images: Images) -> np.ndarray:
        # A graph that gives a feature for every patch gives the image's own first.
        rows = (f[:, 0] if f.ndim == 3 else f for f in self._run(images, live))
        return gather_rows(map(unit, map(live.head, rows) if live.head else rows), self.width)

    def _prepare(self, live: Live) -> Live:
        prompts = live.prompts or self._starter
        neck = method_of(self.bundle).neck(prompts.tensors) if prompts else None
        return replace(super()._prepare(live), head=neck)


def with_hidden(inputs: Tensors, hidden: np.ndarray, architecture: Architecture) -> Tensors:
    """The engine's inputs for one crop, in which no token reads a patch that is mostly hidden."""
    if architecture.pooling != "class_token" or architecture.resize == "crop":
        raise FedPromptError(
            "Parts of a crop can be hidden only in a ReID bundle whose feature is the class token. "
            "Leave `hidden` out."
        )
    if (
        not isinstance(hidden, np.ndarray)
        or hidden.dtype != bool
        or hidden.ndim != 2
        or not hidden.size
    ):
        raise FedPromptError("Each of `hidden` must be None, or a bool array of height by width.")
    cover = Image.fromarray(hidden.astype(np.float32))
    pixels = np.asarray(cover.resize(architecture.size[::-1], Image.Resampling.BOX))
    patches = np.lib.stride_tricks.sliding_window_view(pixels, (architecture.patch,) * 2)
    is_hidden = patches[:: architecture.stride, :: architecture.stride].mean((2, 3)).ravel() > 0.5
    if is_hidden.all():
        raise FedPromptError(
            "`hidden` covers a whole crop. Mark with True only what is in the way."
        )
    mask = inputs[_MASK].copy()
    mask[:, :, architecture.prefix_tokens + np.flatnonzero(is_hidden)] = BLOCKED
    return inputs | {_MASK: mask}
