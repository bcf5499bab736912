"""How a command declares its options, and those that several commands take."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_BUNDLE = Path("bundle")

Images = Annotated[
    list[Path],
    typer.Argument(help="Files or folders. Rows follow this order; a folder's are sorted."),
]


def flag(
    metavar: str, meaning: str, default: Any = None, *, name: str | None = None, **bounds: Any
) -> Any:
    """Declare an option with a value, as a parameter's default. A default of `...` requires it."""
    names = [name] if name else []
    return typer.Option(default, *names, metavar=metavar, help=meaning, **bounds)


def switch(name: str, meaning: str, default: bool | None = False) -> Any:
    """Declare an option without a value, as a parameter's default."""
    return typer.Option(default, name, help=meaning)


BUNDLE = flag("DIR", "The folder that `fedprompt export` wrote.", DEFAULT_BUNDLE)
PROMPTS = flag("FILE", "A prompt file. Without one, the bundle runs untuned.")
SIZE = flag("HxW", "Input size. Default: one that suits the backbone and the task.")
STRIDE = flag("N", "Patch stride. Default: the backbone's own.", min=1)
ARCHITECTURE = flag("NAME", "The model that a bare checkpoint was trained from.")
ENGINE = flag("NAME", "What runs the model: auto, tensorrt, cuda, openvino or cpu.", "auto")
THREADS = flag("N", "CPU threads. Default: every core.", min=1, max=1024)
HOLDOUT = flag(
    "SHARE",
    "The share of people, or of each class, kept for scoring if data has no split.",
    0.5,
    min=0,
    max=1,
)
SPLIT_SEED = flag("N", "Decides what is held out.", 0)
KEEP_GOING = switch("--keep-going", "Give a broken image an empty row, and go on.")
DEVICE_STATE = flag("DIR", "To classify: a device's state folder, for what it has learnt.")
PRIOR = flag("PATH", "How common each class is: lines of CLASS,COUNT, or a folder of classes.")
CLASSES = flag("FILE", "For a CLIP bundle: any class names to choose among.")
AGGREGATOR_STATE = flag("DIR", "The aggregator's state folder.", Path("state/aggregator"))
DEVICE_ID = flag(
    "NAME", "The device's name, unique in the fleet. Default: the host's name.", name="--id"
)
OWN_STATE = flag("DIR", "The state folder of a device or a site. Default: state/device-ID.")
TIMEZONE = flag("NAME", "A time zone, such as Europe/Berlin. Default: the gallery's.")
VISIT_GAP = flag("TIME", "How long an absence ends a visit. Default: the gallery's.")
CONFIG_FILE = flag(
    "FILE.toml", "Read settings from a file, under these flags' names. A flag overrides it."
)
CHECK = switch("--check", "Check the settings and their files, and exit.")
JSON = switch("--json", "Print one JSON object.")


def read_classes(path: Path) -> list[str]:
    from fedprompt.data.class_names import checked_classes, read_class_names
    from fedprompt.data.classes import read_class_data

    if path.is_dir():
        return checked_classes(read_class_data(path).classes, path)
    return read_class_names(path)


def read_prior(path: Path) -> dict[str, float]:
    from fedprompt.data.class_names import read_class_counts
    from fedprompt.data.classes import read_class_data
    from fedprompt.data.crops import Split

    if path.is_dir():  # from its training images, so that a test folder gives nothing away
        return dict(Counter(e.label for e in read_class_data(path, Split(holdout=0)).train))
    return read_class_counts(path)
