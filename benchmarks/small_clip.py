"""Train a very small CLIP from nothing, so that the CLIP methods can be tried without a download.

    python benchmarks/small_clip.py CIFAR100 FOLDER

Its captions are "a photo of a NAME." for the training images of CIFAR100. Figures from it show
that a method learns. They say nothing of how it ranks with a real CLIP.
"""

import json
import sys
from pathlib import Path

import numpy as np
import open_clip
import safetensors.torch
import torch
import torch.nn.functional as F

from fedprompt.core.seeding import seeded_rng, shuffled_batches
from fedprompt.data.augment import augment
from fedprompt.data.classes import read_class_data

STEPS, BATCH, SIDE = 600, 128, 32
CONFIG = {
    "embed_dim": 64,
    "vision_cfg": {"image_size": SIDE, "patch_size": 8, "width": 96, "head_width": 32, "layers": 3},
    "text_cfg": {"context_length": 40, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def main() -> None:
    source, folder = map(Path, sys.argv[1:])
    data, rng = read_class_data(source), seeded_rng("small CLIP")
    pixels = [np.asarray(example.open().resize((SIDE, SIDE))) for example in data.train]
    classes = data.classes
    labels = torch.tensor([classes.index(example.label) for example in data.train])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    torch.manual_seed(0)
    model = open_clip.create_model(f"local-dir:{folder}", load_weights=False)
    names = [f"a photo of a {name.replace('_', ' ')}." for name in classes]
    captions = open_clip.get_tokenizer(f"local-dir:{folder}")(names)
    mean, std = (torch.tensor(model.visual.preprocess_cfg[key]) for key in ("mean", "std"))
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=STEPS)
    for step, rows in zip(range(STEPS), shuffled_batches(len(pixels), BATCH, rng), strict=False):
        images = torch.tensor(np.stack([augment(pixels[row], 0.5, rng) for row in rows]))
        logits, _ = model.get_logits(((images / 255 - mean) / std).permute(0, 3, 1, 2), captions)
        loss = F.cross_entropy(logits, labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.2f}", flush=True)
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")


if __name__ == "__main__":
    main()
