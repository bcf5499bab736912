"""`fedprompt export-detector`"""

from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.core.errors import FedPromptError, require_extra


def export_detector(
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A DETR model on Hugging Face, or its folder.")
    ] = "facebook/detr-resnet-50",
    size: Annotated[
        str, typer.Option(metavar="HxW", help="Larger finds smaller people, and is slower.")
    ] = "480x640",
    out: Annotated[
        Path, typer.Option(metavar="FILE.onnx", help="The file to write.")
    ] = options.DEFAULT_DETECTOR,
) -> None:
    """Download a person detector, and write it as ONNX for `edge_runtime run --source`.

    Example: fedprompt export-detector --size 540x960
    """
    from fedprompt.core.architecture import parse_size

    sides = parse_size(size)
    if not 64 <= min(sides) <= max(sides) <= 2048:
        raise FedPromptError(f"--size is {size}. Give sides from 64 to 2048.")
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise FedPromptError(f"--out {out} is not an .onnx file. Give a name such as people.onnx.")
    for extra in ("cpu", "detector"):
        require_extra(extra, "Exporting a detector")
    from fedprompt.export import detector

    detector.export_detector(model, sides, out)
    print(f"Wrote {out}. Next: edge_runtime run --detector {out} --source VIDEO")
