"""`fedprompt bench`"""

import tempfile
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError, require_extra

_PARTS = "serving, tuning, memory, swaps, priority, folders, start or accuracy"


def bench(
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="base or small. Default: both, or only --bundle."),
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A FedBPrompt bundle of your own.")
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tuned prompts for --bundle.")
    ] = None,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Crops to score --bundle on.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PART", help=f"{_PARTS}. Default: all.")
    ] = None,
    batch: Annotated[
        list[int] | None,
        typer.Option(min=1, max=256, metavar="N", help="Images a call. Default: 1, 8 and 32."),
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=1, metavar="N", help="Turns; thrice that to serve 8 images or fewer.")
    ] = 5,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Measure the speed and memory of serving and tuning. All of it takes a while.

    Example: fedprompt bench --model small --only serving --batch 8
    """
    from fedprompt.core.machine import cpu_name, notable_cpu_flags, usable_cores
    from fedprompt.data.checks import check_scorable
    from fedprompt.data.layouts import read_dataset
    from fedprompt.formats.bundle import Bundle

    if not bundle and (prompts or data):
        raise FedPromptError("--prompts and --data need trained weights. Give them with --bundle.")
    opened = Bundle.open(bundle) if bundle else None
    for folder in data or ():
        check_scorable(read_dataset(folder))
    for extra in ("cpu", "train"):
        require_extra(extra, "The benchmark")
    from fedprompt.diagnostics.bench.figures import Plan
    from fedprompt.diagnostics.bench.parts import PARTS, run_parts
    from fedprompt.diagnostics.bench.subject import STANDARD, Subject

    parts = _chosen(only, PARTS, "part") or list(PARTS)
    models = _chosen(model, STANDARD, "model") or ([] if opened else list(STANDARD))
    if only and "accuracy" in parts and not data:
        raise FedPromptError("The part 'accuracy' needs crops. Give --bundle and --data.")
    plan = Plan(batches=batch or (1, 8, 32), repeats=repeats, data=data or ())
    threads, sections = threads or usable_cores(), []
    machine = f"{cpu_name()} ({', '.join(notable_cpu_flags())}), {threads} threads"
    with tempfile.TemporaryDirectory(prefix="fedprompt-bench-") as scratch:
        subjects = [Subject.like(opened, prompts, Path(scratch), threads)] if opened else []
        subjects += [Subject.standard(key, Path(scratch), threads) for key in models]
        if not json:
            print(f"{machine}. Medians, with their range.")
        for subject in subjects:
            for section in run_parts(subject, parts, plan):
                sections.append(asdict(section))
                if not json:  # at once, so that a run that is cut short leaves its parts
                    print(f"\n{section}", flush=True)
    if json:
        print_json({"machine": machine, "repeats": repeats, "sections": sections})


def _chosen(typed: list[str] | None, known: Collection[str], kind: str) -> list[str]:
    from fedprompt.core.records import suggest

    names = [name.strip().lower() for text in typed or () for name in text.split(",")]
    for name in names:
        if name not in known:
            raise FedPromptError(f"Unknown {kind} {name!r}. {suggest(name, known)}")
    return list(dict.fromkeys(names))
