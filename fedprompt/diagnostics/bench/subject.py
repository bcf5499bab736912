"""A model under test, exported in each precision when first asked for."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedprompt.core.architecture import Architecture
from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.edge_runtime import Embedder
from fedprompt.engines import ENGINES, GPU_ENGINES
from fedprompt.engines.base import MAX_BATCH, NotHereError
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle, Precision
from fedprompt.formats.prompts import Prompts
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import Backbone

log = logging.getLogger(__name__)

# Weights do not change the speed, so these get random ones and nothing is downloaded.
STANDARD = {
    "base": Architecture(
        width=768, depth=12, heads=12, mlp_width=3072, patch=16, stride=16, size=(256, 128)
    ),
    "small": Architecture(
        width=384, depth=12, heads=6, mlp_width=1536, patch=14, stride=14, size=(168, 84)
    ),
}
_NAMES = {"base": "ViT-B/16", "small": "ViT-S/14"}


def backbone_of(bundle: Bundle) -> Backbone:
    """Its image tower, ready to be exported again."""
    return Backbone(
        name=bundle.manifest.backbone,
        architecture=bundle.transformer,
        weights=Towers.load(bundle, processor="cpu").image.state_dict(),
        antialias_positions=True,
    )


@dataclass(kw_only=True)
class Subject:
    """A backbone to measure, with a folder for its exports."""

    backbone: Backbone
    folder: Path
    threads: int
    tuned: Prompts | None = None
    _bundles: dict[Precision, Bundle] = field(default_factory=dict)

    @classmethod
    def standard(cls, key: str, folder: Path, threads: int) -> "Subject":
        backbone = Backbone.random(_NAMES[key], STANDARD[key])
        return cls(backbone=backbone, folder=folder / key, threads=threads)

    @classmethod
    def like(cls, bundle: Bundle, prompts: Path | None, folder: Path, threads: int) -> "Subject":
        if bundle.spec.method != FedBPrompt.name:
            raise FedPromptError(
                f"The benchmark times {FedBPrompt.name}. Give a bundle of that method."
            )
        tuned = Prompts.load(prompts or bundle.checked_path(FIRST_PROMPTS), bundle)
        return cls(
            backbone=backbone_of(bundle), folder=folder / "own", threads=threads, tuned=tuned
        )

    @property
    def architecture(self) -> Architecture:
        return self.backbone.architecture

    @property
    def name(self) -> str:
        return "{} at {}x{}".format(self.backbone.name, *self.architecture.size)

    def bundle(self, precision: Precision = "fp32") -> Bundle:
        if precision not in self._bundles:
            self._bundles[precision] = export_bundle(
                self.backbone,
                self.folder / precision,
                size=self.architecture.size,
                stride=self.architecture.stride,
                options=self.tuned.header.options if self.tuned else None,
                precision=precision,
            )
        return self._bundles[precision]

    def prompts(self) -> Prompts:
        first = Prompts.load(self.bundle().checked_path(FIRST_PROMPTS), self.bundle())
        return first.followed_by(self.tuned.tensors) if self.tuned else first

    def embedder(self, precision: Precision, engine: str, batch: int = MAX_BATCH) -> Embedder:
        bundle, prompts = self.bundle(precision), self.prompts()
        return Embedder(bundle, prompts, engine=engine, threads=self.threads, batch_size=batch)

    def embedders(self) -> Iterator[tuple[str, Embedder]]:
        """Each engine that is here, in float32 and in its own fast precision. The CPU's first."""
        for engine in reversed(ENGINES):
            fast: Precision = "fp16" if engine in GPU_ENGINES else "int8"
            try:
                yield f"fp32, {engine}", self.embedder("fp32", engine)
                yield f"{fast}, {engine}", self.embedder(fast, engine)
            except NotHereError as error:
                log.info("Leaving out %s: %s", engine, error.cause)
            except FedPromptError as error:
                if engine == "cpu":
                    raise
                log.warning("Leaving out %s: %s", engine, error)

    def pixels(self, count: int) -> np.ndarray:
        shape = (count, *self.architecture.size, 3)
        return seeded_rng("bench").integers(256, size=shape, dtype=np.uint8)
