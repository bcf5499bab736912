"""Crops as a gallery stores them, and their vectors.

A crop is embedded from its JPEG, so that it gets the same vector when it is embedded again.
"""

import io
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from fedprompt.core.architecture import Size
from fedprompt.core.errors import DamagedError, FedPromptError
from fedprompt.core.images import decode_image, open_image
from fedprompt.core.vectors import unit
from fedprompt.data.synthetic import draw_strangers
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.identity.results import OtherPromptsError
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.tracks import (
    BARE,
    CROPS_PER_SIGHTING,
    EmbeddedCrop,
    Embedding,
    MatchWith,
    TrackUpdate,
)

T = TypeVar("T")

_QUALITY = 92
_DRAWN_STRANGERS = 6

log = logging.getLogger(__name__)


class CropEmbedder:
    """Embeds crops with the prompts that the gallery matches with, which may trail the live ones.

    Embedding takes no lock of the gallery.
    """

    def __init__(self, live: Embedder, service: IdentityService, path: Path) -> None:
        self.live = live
        self.matching = live.trying(live.prompts)  # it is replaced, and never swaps
        self.embedded_at = -math.inf  # on the monotonic clock: when it last had a new crop
        # On a site: the prompts that it wants next, and their digest once all crops are embedded.
        self.pinned: Embedder | None = None
        self.ready_for: str | None = None
        self._service = service
        self._path = path

    def __call__(self, images: Images) -> list[EmbeddedCrop]:
        """Embed crops of any people from any cameras, in one batch."""
        return self.current(self.as_jpegs(images))

    def as_jpegs(self, images: Images) -> list[bytes]:
        return as_jpegs(images, self.live.bundle.architecture.size)

    def current(self, crops: Sequence[bytes | EmbeddedCrop]) -> list[EmbeddedCrop]:
        """Embed those that have no vector from the matching prompts yet."""
        embedder = self.matching
        version = version_of(embedder)
        done = {c.jpeg: c for c in crops if isinstance(c, EmbeddedCrop) and c.prompts == version}
        jpegs = [crop if isinstance(crop, bytes) else crop.jpeg for crop in crops]
        missing = [jpeg for jpeg in jpegs if jpeg not in done]
        if missing:
            self.embedded_at = time.monotonic()
        for jpeg, vector in zip(missing, embedder(map(from_jpeg, missing)), strict=True):
            done[jpeg] = EmbeddedCrop(jpeg, vector, version)
        return [done[jpeg] for jpeg in jpegs]

    def embedding(self, crops: Sequence[bytes | EmbeddedCrop]) -> Embedding:
        """Give the unit mean of their vectors."""
        current = self.current(crops)
        vector = unit(np.mean([crop.vector for crop in current], 0))
        return Embedding(vector, current[0].prompts, len(current))

    def refreshed(self, track: TrackUpdate) -> TrackUpdate:
        """Embed a track's crops again, if the gallery has moved to other prompts since."""
        if track.embedding and track.embedding.prompts != version_of(self.matching):
            return replace(track, embedding=self.embedding(track.crops))
        return track

    def in_step(self, call: Callable[[], T]) -> T:
        """Make a call to the service, and once more after each move that it has made meanwhile."""
        while True:
            try:
                return call()
            except OtherPromptsError:
                self.follow()

    def follow(self) -> None:
        """Take up the prompts that the gallery matches with."""
        if (stored := self._service.matching()) is None:
            return self.move_to(self.live.trying(self.live.prompts))
        check_bundle(stored, self._path, self.live.bundle)
        try:
            prompts = stored.content and Prompts.decode(
                stored.content, self._path, self.live.bundle
            )
        except DamagedError:
            log.warning("The prompts in %s are damaged. Going on without them.", self._path)
            prompts = None
        embedder = self.live.trying(prompts or None)
        if version_of(embedder) != stored.prompts:
            return self.move_to(embedder)
        self._service.prepare(stored.prompts, drawn_strangers(embedder))
        self.matching = embedder

    def move_to(self, embedder: Embedder) -> None:
        """Have the gallery match with this embedder's bundle and prompts."""
        self._service.match_with(prompts_of(embedder), drawn_strangers(embedder))
        self.matching = embedder


def prompts_of(embedder: Embedder) -> MatchWith:
    return MatchWith(
        fingerprint=embedder.bundle.manifest.fingerprint,
        prompts=version_of(embedder),
        content=embedder.prompts.content if embedder.prompts else None,
    )


def check_bundle(stored: MatchWith | None, path: Path, bundle: Bundle) -> None:
    if stored and stored.fingerprint != bundle.manifest.fingerprint:
        raise FedPromptError(
            f"{path} belongs to another bundle than {bundle.folder}. Give the device's "
            "--bundle. To move the gallery to this one, start the device with it."
        )


def drawn_strangers(embedder: Embedder) -> np.ndarray:
    """Embed a few figures, for an empty gallery. They are more alike than people, which is safe."""
    return embedder(draw_strangers(_DRAWN_STRANGERS))


def as_jpegs(images: Images, size: Size) -> list[bytes]:
    """Encode them no larger than the model's input, and without the originals' metadata."""
    jpegs = []
    for image in map(open_image, each_image(images)):
        small = image.resize((min(image.width, size[1]), min(image.height, size[0])))
        stream = io.BytesIO()
        Image.fromarray(np.asarray(small)).save(stream, "JPEG", quality=_QUALITY, subsampling=0)
        jpegs.append(stream.getvalue())
    if not jpegs:
        raise FedPromptError("No crop was given. Give one or more of the same person.")
    return jpegs


def spread(crops: Sequence[T], limit: int = CROPS_PER_SIGHTING) -> list[T]:
    """Pick by default as many as a sighting keeps, from the first to the last."""
    count = min(len(crops), limit)
    return [crops[row] for row in np.linspace(0, len(crops) - 1, count).round().astype(int)]


def from_jpeg(jpeg: bytes) -> Image.Image:
    return decode_image(io.BytesIO(jpeg), "A crop in the gallery")


def version_of(embedder: Embedder) -> str:
    """Name its prompts. Only vectors that agree in this can be compared."""
    return prompts.digest if (prompts := embedder.prompts) else BARE
