"""Crops as a gallery stores them."""

import io

import numpy as np
from PIL import Image

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import decode_image, open_image
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.embedder import Embedder
from fedprompt.edge_runtime.runner import Images, each_image

_QUALITY = 92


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


def from_jpeg(jpeg: bytes) -> Image.Image:
    return decode_image(io.BytesIO(jpeg), "A crop in the gallery")


def prototype(embedder: Embedder, jpegs: list[bytes]) -> np.ndarray:
    return unit(embedder(map(from_jpeg, jpegs)).mean(0))
