"""A model small enough to export and tune in a moment."""

import json

import numpy as np
import open_clip
import safetensors.torch
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.architecture import Architecture
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.trainer.backbones import Backbone

TINY = Architecture(width=32, depth=3, heads=2, mlp_width=64, patch=8, stride=8, size=(32, 16))
TINY_CLIP = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 3},
}


def tiny_backbone(name="tiny", seed=0, **changes):
    return Backbone.random(name, TINY.model_copy(update=changes), seed)


def tiny_bundle(folder, name="tiny", seed=0, **options):
    return export_bundle(tiny_backbone(name, seed), folder, **options)


def loud_prompts(bundle, seed=0, **options):
    """Random prompts and biases, which move the output a long way."""
    first, rng = first_prompts(bundle, "0", options), np.random.default_rng(seed)
    tensors = {
        name: rng.standard_normal(tensor.shape, dtype=np.float32)
        for name, tensor in sorted(first.tensors.items())
    }
    return Prompts.create(first.header.model_copy(update={"round": seed}), tensors)


def noise(count, size=TINY.size, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, *size, 3), dtype=np.uint8)


def shaken(model):
    """Fresh models have zero biases and unit scales, which would hide a tensor left behind."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def save_open_clip(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    model = shaken(open_clip.create_model(f"local-dir:{folder}", load_weights=False))
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return model


def reid_trunk(size=(256, 128), stride=16, **changes):
    settings = {"embed_dim": 128, "depth": 2, "num_heads": 2, "num_classes": 0} | changes
    model = VisionTransformer(img_size=size, **settings)
    model.patch_embed.proj.stride = (stride, stride)
    patches = np.prod([(side - 16) // stride + 1 for side in size])
    model.pos_embed = nn.Parameter(torch.zeros(1, 1 + patches, 128))
    return shaken(model)
