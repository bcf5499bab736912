"""Serving classes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.vectors import softmax, unit
from fedprompt.data.class_names import as_prior, checked_classes
from fedprompt.edge_runtime.inference.runner import (
    BundleLike,
    Images,
    Live,
    PromptsLike,
    Runner,
    gather_rows,
    open_bundle,
    read_prompts,
)
from fedprompt.edge_runtime.state_folder import LocalState, served_in
from fedprompt.engines import open_text_engine
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.sentences import Tokenizer
from fedprompt.methods import method_of, options_of
from fedprompt.methods.classifying.base import PRIOR, ClassifyingMethod, Serving

_SENTENCES_AT_ONCE = 64


class Classifier(Runner):
    """Names the class of each image. Every method is safe to call from any thread.

    `state` is a device's state folder, for its live prompts, its prior and its local tensors.
    Without `prompts` or `state`, a CLIP bundle classifies zero-shot.
    """

    def __init__(
        self,
        bundle: BundleLike,
        prompts: PromptsLike = None,
        *,
        state: str | os.PathLike[str] | None = None,
        prior: Mapping[str, float] | None = None,
        classes: Iterable[str] | None = None,
        engine: str = "auto",
        threads: int | None = None,
        batch_size: int = 8,
    ) -> None:
        self.bundle = opened = open_bundle(bundle)
        method = method_of(opened)
        if not isinstance(method, ClassifyingMethod):
            raise FedPromptError(
                f"{opened.folder} is a {method.name} bundle, which embeds and has no classes. "
                "Use `edge_runtime embed`, or export with a --method that classifies."
            )
        self._method = method
        local_state = {}
        if state is not None:
            folder = Path(state).expanduser()
            prompts = served_in(folder) if prompts is None else prompts
            if not folder.is_dir():
                raise FedPromptError(f"{folder} is not a folder. Give a device's --state.")
            local_state = LocalState.load(folder, opened).tensors
        if prior is not None:
            local_state |= {PRIOR: as_prior(opened.spec.classes, prior, "The prior")}
        first = Live(
            prompts=read_prompts(prompts, opened),
            local_state=local_state,
            classes=opened.spec.classes if classes is None else self._checked(classes),
        )
        self._text = _TextEngine(opened, threads) if method.uses_text else None
        super().__init__(opened, first, engine, threads, batch_size)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names that it chooses among."""
        return self._live.classes

    def __call__(self, images: Images) -> list[str]:
        """The likeliest class of each path, PIL image or RGB array, in order."""
        live = self._live
        batches = self._logits(images, live)
        return [live.classes[index] for logits in batches for index in logits.argmax(1)]

    def probabilities(self, images: Images) -> np.ndarray:
        """float32 (n, classes), in the order of `classes`."""
        live = self._live
        return gather_rows(map(softmax, self._logits(images, live)), len(live.classes))

    def set_classes(self, names: Iterable[str]) -> None:
        """Choose among these names from the next call on. A CLIP bundle takes any."""
        self._swap(classes=self._checked(names))

    def set_prior(self, counts: Mapping[str, float]) -> None:
        """Say how often this device sees each class. One that is not named gets 0."""
        prior = as_prior(self.bundle.spec.classes, counts, "The prior")
        with self._swapping:
            own = self._live.local_state | {PRIOR: prior}
            self._live = self._prepare(replace(self._live, local_state=own))

    def _checked(self, names: Iterable[str]) -> tuple[str, ...]:
        classes = tuple(checked_classes(names, "The list of classes"))
        if not self._method.uses_text and classes != self.bundle.spec.classes:
            raise FedPromptError(
                f"The classes of a {self._method.name} bundle are fixed by its export. "
                "Narrow them with a prior, or export again with other --classes."
            )
        return classes

    def _prepare(self, live: Live) -> Live:
        serving = Serving(
            spec=self.bundle.spec,
            tensors=live.prompts.tensors if live.prompts else None,
            local_state=live.local_state,
            classes=live.classes,
            text=self._text,
        )
        head = self._method.head(options_of(self.bundle, live.prompts), serving)
        return replace(super()._prepare(live), head=head)

    def _logits(self, images: Images, live: Live) -> Iterator[np.ndarray]:
        assert live.head
        return map(live.head, self._run(images, live))


class _TextEngine:
    """CLIP's text tower, which turns tokenised class names into unit vectors."""

    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        self.tokenizer = Tokenizer.of(bundle)
        self._engine = open_text_engine(bundle, threads)

    def encode(self, ids: np.ndarray, prompts: np.ndarray, mask: np.ndarray) -> np.ndarray:
        blocks = (
            slice(at, at + _SENTENCES_AT_ONCE) for at in range(0, len(ids), _SENTENCES_AT_ONCE)
        )
        inputs = (
            {"token_ids": ids[b], "prompts": prompts, "attention_mask": mask[b]} for b in blocks
        )
        return unit(np.concatenate([self._engine.run(block) for block in inputs]))
