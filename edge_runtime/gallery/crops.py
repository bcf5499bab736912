"""Crops as a gallery stores them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import decode_image, open_image
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.identity.limits import CROPS_PER_SIGHTING

T = TypeVar("T")

BARE = "bare"

_QUALITY = 92


@dataclass(frozen=True, eq=False)
class EmbeddedCrop:
    """One crop as a gallery stores it, with its vector."""

    jpeg: bytes
    vector: np.ndarray
    prompts: str  # the version of those that made the vector


def as_jpegs(images: Images, size: Size) -> list[bytes]:
    """No larger than the model's input, and without the originals' metadata."""
    jpegs = []
    for image in map(open_image, each_image(images)):
        small = image.resize((min(image.width, size[1]), min(image.height, size[0])))
        stream = io.BytesIO()
        Image.fromarray(np.asarray(small)).save(stream, "JPEG", quality=_QUALITY, subsampling=0)
        jpegs.append(stream.getvalue())
    if not jpegs:
        raise FedPromptError("No picture was given. Give one or more of the same person.")
    return jpegs


def spread(crops: Sequence[T], limit: int = CROPS_PER_SIGHTING) -> list[T]:
    """By default as many as a sighting keeps, from the first to the last."""
    count = min(len(crops), limit)
    return [crops[row] for row in np.linspace(0, len(crops) - 1, count).round().astype(int)]


def from_jpeg(jpeg: bytes) -> Image.Image:
    return decode_image(io.BytesIO(jpeg), "A crop in the gallery")


def version_of(embedder: Embedder) -> str:
    """Only vectors that agree in this can be compared."""
    return prompts.digest if (prompts := embedder.prompts) else BARE


def embed(embedder: Embedder, crops: Sequence[bytes | EmbeddedCrop]) -> list[EmbeddedCrop]:
    """In one batch. A crop that has a vector from these prompts keeps it."""
    version = version_of(embedder)
    done = {c.jpeg: c for c in crops if isinstance(c, EmbeddedCrop) and c.prompts == version}
    jpegs = [jpeg_of(crop) for crop in crops]
    missing = [jpeg for jpeg in jpegs if jpeg not in done]
    for jpeg, vector in zip(missing, embedder(map(from_jpeg, missing)), strict=True):
        done[jpeg] = EmbeddedCrop(jpeg, vector, version)
    return [done[jpeg] for jpeg in jpegs]


def jpeg_of(crop: bytes | EmbeddedCrop) -> bytes:
    return crop if isinstance(crop, bytes) else crop.jpeg


def prototype(embedder: Embedder, crops: Sequence[bytes | EmbeddedCrop]) -> np.ndarray:
    """The unit mean of their vectors."""
    return unit(np.mean([crop.vector for crop in embed(embedder, crops)], axis=0))
