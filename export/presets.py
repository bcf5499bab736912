"""How published ReID models take their pixels, and the one that is fetched by name."""

import re
from pathlib import Path

from fedprompt.core.architecture import Preprocessing
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import parse_settings, suggest
from fedprompt.engines.published import File, Published

_IMAGENET_MEAN = (123.675, 116.28, 103.53)

PRESETS = {
    # Open Model Zoo's models and FastReID's exports normalise inside the graph.
    "intel": Preprocessing(channels="bgr"),
    "fastreid": Preprocessing(channels="rgb", interpolation="bicubic"),
    "osnet": Preprocessing(channels="rgb", mean=_IMAGENET_MEAN, std=(58.395, 57.12, 57.375)),
    # DeepStream gives ReIdentificationNet one scale for all channels.
    "tao": Preprocessing(channels="rgb", mean=_IMAGENET_MEAN, std=(57.63, 57.63, 57.63)),
}

INTEL_NAME = "person-reidentification-retail-0277"
# From a repository of Intel's. Open Model Zoo 2021.2 lists the same hash for the weights.
INTEL = Published(
    folder_url="https://raw.githubusercontent.com/OpenVisualCloud/Smart-City-Sample/"
    "b047eb26777849d5c8575b7e6d1250d1c1545486/analytics/entrance/models/"
    "person_reidentification_2021R1/1/FP16/",
    files=(
        File(
            f"{INTEL_NAME}.xml",
            504_725,
            "cc7612d775eef845ae28e1723f9ffe816da1d0d6a0e700882837f798e1949df6",
        ),
        File(
            f"{INTEL_NAME}.bin",
            4_178_812,
            "105f5897019274c6373c00ecaee2f2cbbb6f7e9cc8e371796536fc95bd1a1167",
        ),
    ),
    called="Intel's ReID model",
    flag="--backbone",
)

_OWN_FORM = '"channels=rgb mean=123.7,116.3,103.5 std=58.4,57.1,57.4"'


def is_intel(backbone: str) -> bool:
    return backbone.strip().lower() in ("intel-0277", INTEL_NAME)


def is_fixed_model(backbone: str) -> bool:
    """Whether `--backbone` names a graph, and not weights for torch."""
    return is_intel(backbone) or Path(backbone.strip()).suffix.lower() in (".onnx", ".xml")


def parse_preprocessing(text: str | None) -> Preprocessing:
    """Read a preset's name, or KEY=VALUE pairs. A wrong guess would only show as poor ids."""
    if text is None:
        raise FedPromptError(
            "Say how this model takes its pixels, as its file does not. Add --preprocessing with "
            f"one of {', '.join(PRESETS)}, or in the form {_OWN_FORM}."
        )
    text = text.strip().lower()
    if "=" not in text:
        if text not in PRESETS:
            raise FedPromptError(
                f"Unknown --preprocessing {text!r}. {suggest(text, PRESETS)} Or write {_OWN_FORM}."
            )
        return PRESETS[text]
    before, *pairs = re.split(r"(\w+)\s*=", text)
    if before.strip():
        raise FedPromptError(f"--preprocessing is a preset, or in the form {_OWN_FORM}, not both.")
    values: dict[str, object] = {}
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        words = re.findall(r"[^\s,;\[\]()]+", value)
        if key in ("mean", "std"):
            values[key] = words * 3 if len(words) == 1 else words
        else:
            values[key] = " ".join(words)
    return parse_settings(Preprocessing, values)
