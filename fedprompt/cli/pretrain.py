"""`fedprompt pretrain`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.core.errors import FedPromptError, require_extra

log = logging.getLogger(__name__)


def pretrain(
    data: Annotated[
        list[Path], typer.Option(metavar="DIR", help="Labelled crops. Repeat it for more sites.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE.safetensors", help="For `export --backbone`.")
    ] = Path("pretrained.safetensors"),
    backbone: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="What to start from, as for export.")
    ] = "facebook/dinov2-small",
    architecture: options.ArchitectureName = None,
    size: options.Size = None,
    stride: options.Stride = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training steps. Default: 1000.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="For training, such as learning_rate=1e-4."
        ),
    ] = None,
    holdout: options.Holdout = 0.5,
    split_seed: options.SplitSeed = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides batches and augmentation.")] = 0,
    threads: options.Threads = None,
) -> None:
    """Train a backbone for ReID, centrally and without prompts. Run it again to resume.

    Example: fedprompt pretrain --data Market-1501 --out base.safetensors
    """
    from fedprompt.core.architecture import parse_size
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.files import reserved
    from fedprompt.core.records import parse_settings, report_unused
    from fedprompt.data.checks import crops_for_tuning
    from fedprompt.data.layouts import read_dataset
    from fedprompt.data.splits import Split

    if out.suffix.lower() != ".safetensors":
        raise FedPromptError(f"--out {out} is not a .safetensors file. Give such a name.")
    values = parse_assignments(settings) | ({"steps": str(steps)} if steps else {})
    pixels, split = parse_size(size) if size else None, Split(holdout=holdout, seed=split_seed)
    require_extra("train", "Pretraining")
    sites = [crops_for_tuning(read_dataset(folder, split)) for folder in dict.fromkeys(data)]

    import torch

    from fedprompt.trainer import pretraining
    from fedprompt.trainer.backbones import load_backbone

    recipe = parse_settings(pretraining.Pretraining, values)
    report_unused(values, recipe.unused())
    if threads:
        torch.set_num_threads(threads)
    with reserved(out):
        if out.exists():
            raise FedPromptError(f"{out} exists already. Remove it, or choose another --out.")
        log.info("Training %s on %d crops", backbone, sum(map(len, sites)))
        source = load_backbone(backbone.strip(), architecture=architecture, size=pixels)
        pretraining.pretrain(source, sites, out, recipe, size=pixels, stride=stride, seed=seed)
    print(f"Wrote {out}. Next: fedprompt export --backbone {out}")
