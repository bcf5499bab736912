"""Synthetic classes: each is a colour, under noise."""

import numpy as np
from PIL import Image

from fedprompt.core.seeding import seeded_rng

CLASSES = ["red fox", "Green_frog", "blue jay", "café crème"]
_COLOURS = dict(
    zip(CLASSES, [(220, 40, 40), (40, 220, 40), (40, 40, 220), (200, 170, 120)], strict=True)
)


def draw_classes(folder, classes=CLASSES, each=12):
    for name in classes:
        (folder / name).mkdir(parents=True)
        rng = seeded_rng(folder.name, name)
        for number in range(each):
            pixels = rng.normal(rng.normal(_COLOURS[name], 15), 30, (36, 40, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / name / f"{number}.png"
            )
    return folder
