"""Export the bundles that the emulated machine serves, and note what they give here."""

import os
import sys
from pathlib import Path

import numpy as np

from fedprompt.core.images import images_under, open_image, to_pixels
from fedprompt.data.synthetic import draw_strangers
from fedprompt.diagnostics.bench.subject import STANDARD
from fedprompt.edge_runtime import Embedder
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import Bundle
from fedprompt.trainer.backbones import Backbone, load_backbone
from tests.support.tiny import tiny_bundle

CROPS = 4


def backbone_and_crops():
    """Trained weights have outliers that random ones lack, so they are the better test of int8."""
    data = Path(os.environ.get("FEDPROMPT_DATA", "absent"))
    if (data / "reid-base").is_dir() and (data / "viper").is_dir():
        crops = map(open_image, images_under(data / "viper")[:CROPS])
        return load_backbone(str(data / "reid-base")), crops
    print("FEDPROMPT_DATA lacks reid-base or viper, so int8 is checked on random weights.")
    return Backbone.random("ViT-S/14", STANDARD["small"]), draw_strangers(CROPS)


def main(folder):
    for precision in ("fp32", "fp16", "int8"):
        tiny_bundle(folder / f"tiny-0-{precision}", precision=precision)
    tiny_bundle(folder / "other-1-fp32", name="other", seed=1)
    backbone, crops = backbone_and_crops()
    export_bundle(backbone, folder / "full-size", precision="int8")
    bundle = Bundle.open(folder / "full-size")
    pixels = np.stack([to_pixels(crop, bundle.architecture) for crop in crops])
    np.savez(folder / "here.npz", pixels=pixels, vectors=Embedder(bundle, engine="cpu")(pixels))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
