"""The partial transport plan between an image's patches and a class's two text vectors."""

import numpy as np
from pydantic import Field

from fedprompt.core.records import Record

LOCAL_PROMPTS = "local.text_prompts"
_ITERATIONS = 30


class OtpOptions(Record):
    prompts: int = Field(default=16, ge=1, le=64)
    regularisation: float = Field(default=0.1, ge=0.03, le=10)
    mass: float = Field(default=0.8, gt=0, le=1)  # the share of the patches that is matched


def transport_plan(cosines: np.ndarray, options: OtpOptions) -> np.ndarray:
    """For (..., patches, texts): texts get equal mass, and no patch gives more than its share."""
    patches, texts = cosines.shape[-2:]
    kernel = np.exp((cosines - 1) / options.regularisation)
    taken = np.ones_like(kernel[..., :1, :])
    for _ in range(_ITERATIONS):
        given = np.minimum(1 / patches / (kernel * taken).sum(-1, keepdims=True), 1)
        taken = options.mass / texts / (kernel * given).sum(-2, keepdims=True)
    return given * kernel * taken
