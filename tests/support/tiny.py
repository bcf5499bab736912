"""A model small enough to export and tune in a moment."""

import numpy as np

from fedprompt.broker.store import first_prompts
from fedprompt.core.architecture import Architecture
from fedprompt.core.prompts import Prompts
from fedprompt.export import export_bundle
from fedprompt.trainer.backbones import Backbone

TINY = Architecture(width=32, depth=3, heads=2, mlp_width=64, patch=8, stride=8, size=(32, 16))


def tiny_backbone(name="tiny", seed=0, **changes):
    return Backbone.random(name, TINY.model_copy(update=changes), seed)


def tiny_bundle(folder, name="tiny", seed=0, **options):
    return export_bundle(tiny_backbone(name, seed), folder, **options)


def loud_prompts(bundle, seed=0, **options):
    """Random prompts and biases, which move the output a long way."""
    first, rng = first_prompts(bundle, "0", options), np.random.default_rng(seed)
    tensors = {
        name: rng.standard_normal(tensor.shape, dtype=np.float32)
        for name, tensor in first.tensors.items()
    }
    return Prompts.create(first.header.model_copy(update={"round": seed}), tensors)


def noise(count, size=TINY.size, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *size, 3), dtype=np.uint8)
