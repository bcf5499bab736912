"""Train a very small CLIP, so that the CLIP methods can be tried where none can be downloaded.

    python benchmarks/small_clip.py FOLDER DATA...

The image tower is DINOv2-small, locked (Zhai et al., CVPR 2022). A projection and a text tower
are trained on the training images of each DATA, with captions made from their class names.
Figures from it show that a method learns, not how it ranks with a real CLIP.
"""

import json
import sys
from pathlib import Path

import numpy as np
import open_clip
import safetensors.torch
import torch
import torch.nn.functional as F

from fedprompt.core.images import to_pixels
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.classes import read_class_data
from fedprompt.data.splits import Split
from fedprompt.model.vit import VisionTransformer
from fedprompt.trainer.backbones import load_backbone

STEPS, CLASSES_A_STEP, SIDE, EMBEDDING = 600, 32, 56, 64
TEXT = {"context_length": 32, "vocab_size": 49408, "width": 64, "heads": 2, "layers": 3}
# Captions vary in length, or a name would be understood at one position only.
FILLER, MAX_FILLER = ("a", "of", "the", "photo", "my", "good", "picture", "this"), 20
# As in a real CLIP. With a lower one, names lie too far apart for a prompt to matter.
LOGIT_SCALE = 100


def clip_around(tower: VisionTransformer, folder: Path) -> open_clip.CLIP:
    """An open_clip model whose image tower computes what `tower` does."""
    shape = tower.architecture
    vision = {
        "image_size": SIDE,
        "patch_size": shape.patch,
        "width": shape.width,
        "layers": shape.depth,
        "no_ln_pre": True,
        "norm_kwargs": {"eps": shape.norm_eps},
    }
    config = {
        "model_cfg": {"embed_dim": EMBEDDING, "vision_cfg": vision, "text_cfg": TEXT},
        "preprocess_cfg": {"mean": shape.mean, "std": shape.std},
    }
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    visual = model.visual
    visual.conv1.weight.data = tower.patches.weight
    visual.class_embedding.data = tower.prefix[0]
    visual.positional_embedding.data = F.pad(tower.positions + tower.patches.bias, (0, 0, 1, 0))
    visual.ln_post = tower.norm
    for theirs, ours in zip(visual.transformer.resblocks, tower.blocks, strict=True):
        layers = ours.attention.query, ours.attention.key, ours.attention.value
        theirs.attn.in_proj_weight.data = torch.cat([layer.weight for layer in layers])
        theirs.attn.in_proj_bias.data = torch.cat([layer.bias for layer in layers])
        theirs.attn.out_proj, theirs.ln_1 = ours.attention.out, ours.attention_norm
        theirs.ln_2, theirs.mlp.c_fc, theirs.mlp.c_proj = ours.mlp_norm, ours.mlp_in, ours.mlp_out
    return model


def features_by_class(tower: VisionTransformer, sources: list[Path]) -> dict[str, torch.Tensor]:
    pixels: dict[str, list[np.ndarray]] = {}
    for source in sources:
        for example in read_class_data(source, Split(holdout=0)).train:
            name = example.label.replace("_", " ")
            pixels.setdefault(name, []).append(to_pixels(example.open(), tower.architecture))
    return {name: tower(torch.tensor(np.stack(own))) for name, own in pixels.items()}


def caption(name: str, rng: np.random.Generator) -> str:
    return f"{' '.join(rng.choice(FILLER, rng.integers(MAX_FILLER)))} {name}."


def main() -> None:
    folder, *sources = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    tower, rng = load_backbone("facebook/dinov2-small").build((SIDE, SIDE)), seeded_rng("CLIP")
    model, tokenise = clip_around(tower, folder), open_clip.get_tokenizer(f"local-dir:{folder}")
    model.logit_scale.data.fill_(np.log(LOGIT_SCALE))
    features = features_by_class(tower, sources)
    trained = [value for name, value in model.named_parameters() if not name.startswith("visual.")]
    optimiser = torch.optim.AdamW([*trained, model.visual.proj], weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=STEPS)
    for step in range(STEPS):
        names = rng.choice(list(features), CLASSES_A_STEP, replace=False)
        captions = tokenise([caption(name, rng) for name in names])
        images = torch.stack([features[name][rng.integers(len(features[name]))] for name in names])
        cosines = F.normalize(images @ model.visual.proj) @ model.encode_text(captions, True).T
        loss = F.cross_entropy(LOGIT_SCALE * cosines, torch.arange(len(images)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.2f}", flush=True)
    weights = {name: value.contiguous() for name, value in model.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "open_clip_model.safetensors")


if __name__ == "__main__":
    main()
