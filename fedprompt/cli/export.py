"""`fedprompt export` and `fedprompt export-detector`"""

import logging
from pathlib import Path
from typing import Literal

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError, require_extra

log = logging.getLogger(__name__)


def export(
    backbone: str | None = flag(
        "NAME|PATH",
        "A timm or open_clip name, a Hugging Face repository, a model folder or a file. "
        "Default: facebook/dinov2-small, or ViT-B-16:openai for the methods that use CLIP.",
    ),
    method: str = flag("NAME", "fedbprompt, pep-fedpt, gpr-niam or pfeddc.", "fedbprompt"),
    classes: Path | None = flag("FILE", "To classify: one name a line, or a folder of classes."),
    size: str | None = options.SIZE,
    stride: int | None = options.STRIDE,
    precision: str = flag("NAME", "fp32, fp16 for GPUs, or int8 for CPUs.", "fp32"),
    tensorrt: bool = switch("--tensorrt", "Also build, check and cache this GPU's engine."),
    architecture: str | None = options.ARCHITECTURE,
    settings: list[str] | None = flag(
        "KEY=VALUE", "A method option, such as mask=none.", name="--set"
    ),
    starter: str = flag(
        "auto|none|FILE",
        "Trained prompts to serve from the start. auto takes the packaged ones if they "
        "fit; a file comes from `fedprompt starter`.",
        "auto",
    ),
    seed: int = flag("N", "Decides the first prompts, without a starter.", 0),
    out: Path = flag("DIR", "The bundle to write.", options.DEFAULT_BUNDLE),
    json: bool = options.JSON,
) -> None:
    """Export a frozen backbone once, with prompts and mask as inputs.

    Example: fedprompt export --backbone google/vit-base-patch16-224 --size 256x128 --out bundle
    """
    from fedprompt.core.architecture import parse_size
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.records import parse_settings
    from fedprompt.engines import check_tensorrt, open_engine
    from fedprompt.formats.bundle import GRAPH, check_destination, parse_precision
    from fedprompt.formats.prompts import tensor_bytes
    from fedprompt.methods import check_classes_given, get_method, warn_of_unused

    values = parse_assignments(settings)
    pixels = parse_size(size) if size is not None else None
    number_format = parse_precision(precision)
    chosen, names = get_method(method), options.read_classes(classes) if classes else []
    check_classes_given(chosen, names)
    parsed = parse_settings(chosen.options_type, values)  # before the download, not after
    warn_of_unused(chosen, values, parsed)
    first = _parse_starter(starter)
    backbone = backbone or chosen.default_backbone
    check_destination(out)
    require_extra("train", "Exporting")
    require_extra("cpu", "The export's parity check")
    if tensorrt:
        check_tensorrt(number_format)
    if pixels and pixels[0] < pixels[1]:
        log.warning("--size is HEIGHTxWIDTH, and %s is wider than it is high", size)
    log.info("Loading %s", backbone)

    from fedprompt.export import export_bundle
    from fedprompt.trainer.backbones import load_backbone

    source = load_backbone(backbone.strip(), architecture=architecture, size=pixels)
    bundle = export_bundle(
        source,
        out,
        method=method,
        classes=names,
        size=pixels,
        stride=stride,
        options=values,
        precision=number_format,
        seed=seed,
        starter=first,
    )
    if tensorrt:
        log.info("Wrote %s, which other engines can serve whatever TensorRT makes of it", out)
        log.info("%s agrees with torch", open_engine(bundle, "tensorrt").description)
    model_bytes, prompt_bytes = bundle.manifest.files[GRAPH].size, tensor_bytes(bundle.spec.shapes)
    if json:
        print_json(
            {
                "bundle": str(out),
                "fingerprint": bundle.manifest.fingerprint,
                "precision": number_format,
                "model_bytes": model_bytes,
                "prompt_bytes": prompt_bytes,
            }
        )
    else:
        print(
            f"Wrote {out}: {bundle.description}. The model is {model_bytes / 1e6:.1f} MB, and its "
            f"prompts {prompt_bytes / 1e6:.2f} MB ({prompt_bytes / model_bytes:.2%})."
        )


def _parse_starter(typed: str) -> Path | Literal["auto"] | None:
    from fedprompt.formats.prompts import Prompts

    word = typed.strip().lower()
    if word in ("auto", "none"):
        return "auto" if word == "auto" else None
    path = Path(typed).expanduser()
    Prompts.load(path, None)  # before the download, not after
    return path


def export_detector(
    model: str = flag(
        "NAME", "A DETR model on Hugging Face, or its folder.", "facebook/detr-resnet-50"
    ),
    size: str = flag("HxW", "Larger finds smaller people, and is slower.", "480x640"),
    out: Path = flag("FILE.onnx", "The file to write.", Path("detector.onnx")),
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
