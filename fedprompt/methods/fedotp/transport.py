"""The partial transport plan between an image's patches and a class's two text vectors."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from fedprompt.core.records import Presets
from fedprompt.core.vectors import unit
from fedprompt.methods.classifying.clip import ClipOptions

LOCAL_PROMPTS = "local.text_prompts"
_ITERATIONS = 30


class OtpOptions(ClipOptions):
    """The text prompts, and how patches are matched to them."""

    prompts: int = Field(default=4, ge=1, le=64)
    """The length of the global text prompt, and of the local one."""
    regularisation: float = Field(default=0.1, ge=0.03, le=10)
    """The weight of the transport plan's entropy."""
    mass: float = Field(default=0.8, gt=0, le=1)
    """The share of the patches that is matched."""

    presets: ClassVar[Presets] = {"paper": {"start": "random", "prompts": 16}}


def transport_plan(cosines: np.ndarray, options: OtpOptions) -> np.ndarray:
    """For (..., patches, texts): texts get equal mass, and no patch gives more than its share."""
    patches, texts = cosines.shape[-2:]
    kernel = np.exp((cosines - 1) / options.regularisation)
    taken = np.ones_like(kernel[..., :1, :])
    for _ in range(_ITERATIONS):
        given = np.minimum(1 / patches / (kernel * taken).sum(-1, keepdims=True), 1)
        taken = options.mass / texts / (kernel * given).sum(-2, keepdims=True)
    return given * kernel * taken


def matched(features: np.ndarray, texts: np.ndarray, options: OtpOptions) -> np.ndarray:
    """FedOTP's score, (B, classes), of (B, 1+N, E) features and (texts, classes, E) vectors."""
    cosines = np.einsum("bne,tce->bcnt", unit(features[:, 1:]), texts, optimize=True)
    return (transport_plan(cosines, options) * cosines).sum((2, 3))


def zero_shot_offset(features: np.ndarray, template: np.ndarray, options: OtpOptions) -> np.ndarray:
    """What turns the score of the template's class vectors into their zero-shot cosine.

    CLIP was trained to match its image feature to text, and its patches match it far less well.
    """
    pair = np.stack([template, template])
    return unit(features[:, 0]) @ template.T - matched(features, pair, options)
