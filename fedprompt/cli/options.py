"""Options that several commands take."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_BUNDLE = Path("bundle")
DEFAULT_STATE = Path("state/aggregator")

Bundle = Annotated[Path, typer.Option(metavar="DIR", help="The folder that export wrote.")]
Prompts = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A prompt file. Without one, the bundle runs as exported."),
]
Size = Annotated[
    str | None,
    typer.Option(
        metavar="HxW", help="Input size. Default: one that suits the backbone and the task."
    ),
]
Stride = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Patch stride. Default: the backbone's own.")
]
ArchitectureName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The model that a bare checkpoint was trained from."),
]
Engine = Annotated[str, typer.Option(metavar="NAME", help="auto, tensorrt, cuda, openvino or cpu.")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="CPU threads. Default: every core.")
]
Holdout = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="The share of people, or of each class, kept for scoring if data has no split.",
    ),
]
SplitSeed = Annotated[int, typer.Option(metavar="N", help="Decides what is held out.")]
KeepGoing = Annotated[
    bool, typer.Option("--keep-going", help="Give a broken image an empty row, and go on.")
]
Images = Annotated[
    list[Path],
    typer.Argument(help="Files or folders. Rows follow this order; a folder's are sorted."),
]
DeviceState = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A device's state: its prompts, prior and local tensors."),
]
Prior = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Lines of CLASS,COUNT, or a folder of classes to count."),
]
Classes = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="For a CLIP bundle: any class names to choose among."),
]
AggregatorState = Annotated[
    Path, typer.Option(metavar="DIR", help="The aggregator's state, with latest.safetensors.")
]
DeviceId = Annotated[
    str | None,
    typer.Option(
        "--id",
        metavar="NAME",
        help="The device's name, unique in the fleet. Default: the host's name.",
    ),
]
OwnState = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The device's prompts and gallery. Default: state/device-ID."),
]
Timezone = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The site's time zone, such as Europe/Berlin. At first, the machine's."
    ),
]
VisitGap = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Unseen for longer, a visit is over. At first, 10min."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Settings, under these flags' names. A flag wins."),
]
Check = Annotated[
    bool, typer.Option("--check", help="Check the settings and their files, and exit.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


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
