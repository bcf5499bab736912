"""`fedprompt export` and `fedprompt export-detector`"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError, require_extra

if TYPE_CHECKING:
    from fedprompt.core.architecture import Size
    from fedprompt.formats.bundle import Bundle

log = logging.getLogger(__name__)


def export(
    backbone: str | None = flag(
        "NAME|PATH",
        "A timm or open_clip name, a Hugging Face repository, a model folder or a file. "
        "Or a finished ReID model: intel-0277, FILE.onnx or OpenVINO's FILE.xml. "
        "Default: facebook/dinov2-small, or ViT-B-16:openai for the methods that use CLIP.",
    ),
    preprocessing: str | None = flag(
        "NAME",
        "How FILE.onnx or FILE.xml takes pixels: intel, osnet, fastreid, tao, or such as "
        "'channels=rgb mean=127.5 std=127.5'.",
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
    """Make the bundle, the model that every device of a fleet runs.

    Do this once, and copy the folder to each device and to the aggregator.

    Example: fedprompt export --precision int8
    Example: fedprompt export --backbone google/vit-base-patch16-224 --size 256x128 --out bundle
    """
    from fedprompt.core.architecture import parse_size
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.records import parse_settings
    from fedprompt.engines import check_tensorrt
    from fedprompt.export.presets import is_fixed_model
    from fedprompt.formats.bundle import check_destination, parse_precision
    from fedprompt.methods import check_classes_given, get_method, warn_of_unused

    values = parse_assignments(settings)
    pixels = parse_size(size) if size is not None else None
    number_format = parse_precision(precision)
    if backbone and is_fixed_model(backbone):
        unusable = {
            "--method": method.strip().lower() not in ("fedbprompt", "neck"),
            "--classes": classes,
            "--stride": stride,
            "--precision": number_format != "fp32",
            "--architecture": architecture,
            "--starter": starter.strip().lower() not in ("auto", "none"),
        }
        if given := [name for name, is_given in unusable.items() if is_given]:
            raise FedPromptError(f"{backbone} is served as it is. Leave {given[0]} out.")
        if tensorrt:
            check_tensorrt(number_format)
        bundle = _export_fixed(backbone, preprocessing, pixels, values, out)
        _report(bundle, tensorrt=tensorrt, json=json)
        return
    if preprocessing is not None:
        raise FedPromptError("--preprocessing is for FILE.onnx and FILE.xml. Leave it out.")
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
    _report(bundle, tensorrt=tensorrt, json=json)


def _export_fixed(
    backbone: str, preprocessing: str | None, size: Size | None, values: dict[str, Any], out: Path
) -> Bundle:
    from fedprompt.engines.published import fetch
    from fedprompt.export.presets import INTEL, is_intel, parse_preprocessing
    from fedprompt.formats.bundle import check_destination

    pixels = parse_preprocessing(preprocessing or ("intel" if is_intel(backbone) else None))
    check_destination(out)
    for extra in ("cpu", "video"):
        require_extra(extra, "Exporting a finished model")
    from fedprompt.export.fixed_model import export_fixed_model

    path = fetch(INTEL) if is_intel(backbone) else Path(backbone.strip()).expanduser()
    return export_fixed_model(path, out, pixels, size=size, options=values)


def _report(bundle: Bundle, *, tensorrt: bool, json: bool) -> None:
    from fedprompt.engines import open_engine
    from fedprompt.formats.bundle import GRAPH
    from fedprompt.formats.prompts import tensor_bytes

    out = bundle.folder
    if tensorrt:
        log.info("Wrote %s, which other engines can serve whatever TensorRT makes of it", out)
        log.info("%s gives the reference outputs", open_engine(bundle, "tensorrt").description)
    model_bytes, prompt_bytes = bundle.manifest.files[GRAPH].size, tensor_bytes(bundle.spec.shapes)
    if json:
        print_json(
            {
                "bundle": str(out),
                "fingerprint": bundle.manifest.fingerprint,
                "precision": bundle.manifest.precision,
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
    """Make a DETR person detector, to use in place of the default one.

    It is downloaded, and written as ONNX for `edge_runtime run --detector`.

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
