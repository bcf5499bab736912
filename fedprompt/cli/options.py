"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.core.errors import FedPromptError

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_BUNDLE = Path("bundle")

Bundle = Annotated[Path, typer.Option(metavar="DIR", help="The folder that export wrote.")]
Prompts = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A prompt file. Without one, the bare backbone runs."),
]
Engine = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu or cuda.")]
Threads = Annotated[
    int | None, typer.Option(min=1, max=1024, metavar="N", help="CPU threads. Default: every core.")
]
Fleet = Annotated[str, typer.Option(metavar="NAME", help="Keeps fleets on one broker apart.")]
Holdout = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="The share of people kept for scoring, in data without a split of its own.",
    ),
]
SplitSeed = Annotated[int, typer.Option(metavar="N", help="Decides which people are held out.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    """Read the values of --set KEY=VALUE."""
    values = {}
    for assignment in assignments or ():
        key, equals, value = assignment.lower().partition("=")
        if not equals:
            raise FedPromptError(f"--set {assignment!r} has no value. Write it as KEY=VALUE.")
        values[key.strip().replace("-", "_")] = value.strip()
    return values


def parse_size(text: str) -> tuple[int, int]:
    side = r"([1-9]\d{0,4})"
    match = re.fullmatch(
        rf"{side}(?:\s*[x\N{{MULTIPLICATION SIGN}},*]\s*{side})?", text.strip().lower()
    )
    if not match:
        raise FedPromptError(f"--size {text!r} is not a size. Write HEIGHTxWIDTH, such as 256x128.")
    return int(match[1]), int(match[2] or match[1])
