"""`fedprompt explain`"""

import logging
from pathlib import Path
from statistics import fmean

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError, require_extra

log = logging.getLogger(__name__)

_MAX_DRAWN = 12
_TITLES = {"class_token": "class token", "rise": "RISE"}


def explain(
    images: options.Images,
    bundle: Path = options.BUNDLE,
    prompts: Path | None = options.PROMPTS,
    out: Path = flag("FILE.png", f"Shows the first {_MAX_DRAWN} images.", Path("explanation.png")),
    masks: int = flag(
        "N", "Random masks for the RISE saliency map; 0 leaves it out.", 500, min=0, max=100_000
    ),
    engine: str = options.ENGINE,
    threads: int | None = options.THREADS,
    json: bool = options.JSON,
) -> None:
    """Draw which parts of a crop the model uses.

    It shows where the class token attends, and which patches read each group of prompts.

    Example: fedprompt explain --prompts state/aggregator/latest.safetensors a.jpg b.jpg
    """
    from fedprompt.core.files import reserved
    from fedprompt.core.images import expand_images, open_image, to_pixels
    from fedprompt.core.seeding import seeded_rng
    from fedprompt.edge_runtime import Embedder
    from fedprompt.edge_runtime.inference.runner import read_prompts
    from fedprompt.formats.bundle import Bundle
    from fedprompt.formats.prompts import starter_of
    from fedprompt.methods import options_of
    from fedprompt.methods.fedbprompt import FedBPrompt

    files, opened, method = expand_images(images), Bundle.open(bundle), FedBPrompt()
    if out.suffix.lower() != ".png" or out.resolve() in {path.resolve() for path in files}:
        raise FedPromptError(f"--out {out} must be a .png file, and not one of the images.")
    if opened.spec.method != method.name:
        raise FedPromptError(f"explain is for {method.name}. Give a bundle of that method.")
    for extra in ("tune", "simulate"):
        require_extra(extra, "Explaining")
    crops = [to_pixels(open_image(path), opened.architecture) for path in files]
    loaded = read_prompts(prompts, opened) or starter_of(opened)
    layout = method.options_type.model_validate(options_of(opened, loaded))
    inputs = method.engine_inputs(opened.spec, layout, loaded.tensors if loaded else None, {})

    from fedprompt.model.towers import Towers
    from fedprompt.trainer.explaining import (
        Panel,
        attention_maps,
        draw,
        enlarge,
        insertion_auc,
        rise,
    )

    embed = Embedder(opened, loaded, engine=engine, threads=threads)
    towers = Towers.load(opened, threads)
    with reserved(out):
        rows, scores = [], []
        for number, pixels in enumerate(crops, 1):
            maps = attention_maps(towers, layout, inputs, pixels)
            heat = {"class_token": enlarge(maps.class_token, opened.architecture.size)}
            if masks:
                heat["rise"] = rise(embed, pixels, masks, seeded_rng("rise"))
            scores.append({name: insertion_auc(embed, pixels, own) for name, own in heat.items()})
            log.info(
                "%d of %d, %s: %s", number, len(crops), files[number - 1], _describe(scores[-1])
            )
            panels = [
                Panel(title=f"{_TITLES[name]}\nAUC {scores[-1][name]:.3f}", heat=own)
                for name, own in heat.items()
            ] + [
                Panel(title=f"{name} prompts\nup to {own.max():.0%}", heat=own, floor=0)
                for name, own in maps.groups.items()
                if loaded
            ]
            if number <= _MAX_DRAWN:
                rows.append((pixels, panels))
            if number == min(_MAX_DRAWN, len(crops)):
                draw(rows, out)
    means = {name: fmean(own[name] for own in scores) for name in scores[0]}
    if json:
        each = [{"file": str(path), **own} for path, own in zip(files, scores, strict=True)]
        print_json({"out": str(out), "insertion_auc": means, "images": each})
    else:
        print(f"Wrote {out}. Mean insertion AUC of {len(files)} images: {_describe(means)}")


def _describe(scores: dict[str, float]) -> str:
    return ", ".join(f"{value:.3f} from {_TITLES[name]}" for name, value in scores.items())
