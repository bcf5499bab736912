"""`fedprompt pretrain` and `fedprompt starter`"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedprompt.cli import options
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError, require_extra

log = logging.getLogger(__name__)


def pretrain(
    data: list[Path] = flag("DIR", "Labelled crops. Repeat it for more sites.", ...),
    out: Path = flag(
        "FILE.safetensors", "For `export --backbone`.", Path("pretrained.safetensors")
    ),
    backbone: str = flag(
        "NAME|PATH", "What to start from, as for export.", "facebook/dinov2-small"
    ),
    architecture: str | None = options.ARCHITECTURE,
    size: str | None = options.SIZE,
    stride: int | None = options.STRIDE,
    steps: int | None = flag("N", "Training steps. Default: 1000.", min=1),
    settings: list[str] | None = flag(
        "KEY=VALUE", "For training, such as learning_rate=1e-4.", name="--set"
    ),
    holdout: float = options.HOLDOUT,
    split_seed: int = options.SPLIT_SEED,
    seed: int = flag("N", "Decides batches and augmentation.", 0),
    threads: int | None = options.THREADS,
) -> None:
    """Train a backbone for ReID, centrally and without prompts. Run it again to resume.

    Example: fedprompt pretrain --data Market-1501 --out base.safetensors
    """
    from fedprompt.core.architecture import parse_size
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.records import parse_settings, report_unused
    from fedprompt.data.checks import crops_for_tuning
    from fedprompt.data.crops import Split
    from fedprompt.data.layouts import read_dataset

    if out.suffix.lower() != ".safetensors":
        raise FedPromptError(f"--out {out} is not a .safetensors file. Give such a name.")
    values = parse_assignments(settings) | ({"steps": str(steps)} if steps else {})
    pixels, split = parse_size(size) if size else None, Split(holdout=holdout, seed=split_seed)
    require_extra("train", "Pretraining")
    sites = [crops_for_tuning(read_dataset(folder, split)) for folder in dict.fromkeys(data)]

    from fedprompt.trainer import pretraining
    from fedprompt.trainer.backbones import load_backbone

    recipe = parse_settings(pretraining.Pretraining, values)
    report_unused(values, recipe.unused())
    with _training(out, threads):
        log.info("Training %s on %d crops", backbone, sum(map(len, sites)))
        source = load_backbone(backbone.strip(), architecture=architecture, size=pixels)
        pretraining.pretrain(source, sites, out, recipe, size=pixels, stride=stride, seed=seed)
    print(f"Wrote {out}. Next: fedprompt export --backbone {out}")


def starter(
    backbone: str = flag(
        "NAME|PATH", "The model to train prompts for, as for export.", "facebook/dinov2-small"
    ),
    out: Path = flag("FILE.safetensors", "For `export --starter`.", Path("starter.safetensors")),
    architecture: str | None = options.ARCHITECTURE,
    size: str | None = options.SIZE,
    stride: int | None = options.STRIDE,
    steps: int | None = flag("N", "Training steps. Default: 800.", min=1),
    settings: list[str] | None = flag(
        "KEY=VALUE", "For training, such as learning_rate=0.002 or neck=32.", name="--set"
    ),
    seed: int = flag("N", "Decides the figures.", 0),
    threads: int | None = options.THREADS,
) -> None:
    """Train starter prompts for a backbone, on drawn figures alone. Run it again to resume.

    Example: fedprompt starter --backbone facebook/dinov2-base --size 252x126
    """
    from fedprompt.core.architecture import parse_size
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.records import parse_settings, suggest
    from fedprompt.methods.fedbprompt.settings import PromptOptions

    if out.suffix.lower() != ".safetensors":
        raise FedPromptError(f"--out {out} is not a .safetensors file. Give such a name.")
    values = parse_assignments(settings) | ({"steps": str(steps)} if steps else {})
    pixels = parse_size(size) if size else None
    require_extra("train", "Training starter prompts")

    from fedprompt.trainer.backbones import load_backbone
    from fedprompt.trainer.starter import STARTER_OPTIONS, StarterRecipe, train_starter

    known = [*StarterRecipe.setting_names(), *PromptOptions.setting_names()]
    if unknown := [key for key in values if key not in known]:
        raise FedPromptError(f"Unknown setting {unknown[0]!r}. {suggest(unknown[0], known)}")
    of_recipe = {key: values.pop(key) for key in StarterRecipe.setting_names() if key in values}
    recipe = parse_settings(StarterRecipe, of_recipe)
    layout = parse_settings(PromptOptions, STARTER_OPTIONS | values)
    with _training(out, threads):
        log.info("Training starter prompts for %s, on drawn figures", backbone)
        source = load_backbone(backbone.strip(), architecture=architecture, size=pixels)
        train_starter(source, out, layout, recipe, size=pixels, stride=stride, seed=seed)
    print(f"Wrote {out}. Next: fedprompt export --starter {out}, with the same backbone and size")


@contextmanager
def _training(out: Path, threads: int | None) -> Iterator[None]:
    """Reserve a new file for the result, and give torch its threads."""
    import torch

    from fedprompt.core.files import reserved

    if threads:
        torch.set_num_threads(threads)
    with reserved(out):
        if out.exists():
            raise FedPromptError(f"{out} exists already. Remove it, or choose another --out.")
        yield
