"""First prompts. The gentle ones leave a trained backbone's output nearly as it was.

Random prompts are keys that the backbone has never met, and they draw attention from the image.
Gentle ones start as ordinary patch tokens instead, with a bias that makes them quiet.
"""

import numpy as np
import torch
import torch.nn.functional as F

from fedprompt.core.architecture import Architecture
from fedprompt.core.seeding import seeded_rng
from fedprompt.formats.reference import ADAPTERS
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.fedbprompt.masks import band_membership
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.model.vit import VisionTransformer

_FIELDS = 16
_FIELD_CELLS = (8, 4)
_PROMPT_STD = 0.035  # LayerNorm hides the scale from the output; it only sets the step size
_BIAS = -3.0


def first_adapters(architecture: Architecture, options: PromptOptions, seed: int) -> Tensors:
    """Random on the way down and zero on the way up, so that they change nothing yet."""
    if not options.rank:
        return {}
    shape = (architecture.depth, options.rank, architecture.width)
    down = seeded_rng(seed, "first adapters").normal(0, architecture.width**-0.5, shape)
    return {ADAPTERS: np.stack([down, np.zeros(shape)], axis=1).astype(np.float32)}


def random_start(architecture: Architecture, options: PromptOptions, seed: int) -> Tensors:
    """The paper's."""
    patches = architecture.tokens - architecture.prefix_tokens
    limit = (6 / (3 * patches**2 + architecture.width)) ** 0.5
    shape = (architecture.depth, options.count, architecture.width)
    prompts = seeded_rng(seed, "first prompts").uniform(-limit, limit, shape)
    return {"prompts": prompts.astype(np.float32), "bias": np.zeros(options.count, np.float32)}


@torch.no_grad()
def gentle_start(backbone: VisionTransformer, options: PromptOptions, seed: int) -> Tensors:
    """Sample each block's prompts from the tokens of smooth colour fields, so no data is needed."""
    architecture, rng = backbone.architecture, seeded_rng(seed, "first prompts")
    cells = torch.from_numpy(rng.uniform(0, 255, (_FIELDS, 3, *_FIELD_CELLS)))
    fields = F.interpolate(cells, architecture.size, mode="bilinear").permute(0, 2, 3, 1)
    tokens = backbone.tokenise(fields.to(backbone.positions.device, torch.uint8))
    bands = band_membership(architecture, options).T  # (P, patches)
    prompts = []
    for block in backbone.blocks:
        field = rng.integers(_FIELDS, size=options.count)
        patch = (rng.random(bands.shape) + bands).argmax(1)  # a random patch of the prompt's band
        sampled = tokens[field, architecture.prefix_tokens + patch]  # (P, D)
        prompts.append(_PROMPT_STD * F.layer_norm(sampled, (architecture.width,)))
        tokens = block(tokens)
    return {
        "prompts": torch.stack(prompts).numpy(force=True),
        "bias": np.full(options.count, _BIAS, np.float32),
    }
