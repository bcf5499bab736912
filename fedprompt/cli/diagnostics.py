"""`fedprompt doctor` and `fedprompt bench`"""

import tempfile
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fedprompt import __version__
from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError, require_extra

if TYPE_CHECKING:
    from fedprompt.diagnostics.checkup.checkup import Checkup
    from fedprompt.engines.doctor import Facts, Problem
    from fedprompt.formats.bundle import Bundle

_PARTS = "serving, tuning, memory, swaps, priority, folders, start or accuracy"


def doctor(
    bundle: Path | None = flag("DIR", "Also try this bundle on every engine."),
    full: bool = switch("--full", "Also swap, tune and time. It takes minutes."),
    detector: Path | None = flag("FILE", "A detector for --full. Default: the fetched one."),
    json: bool = options.JSON,
) -> None:
    """Check this machine's install and engines. It exits with 1 if anything is wrong.

    Example: fedprompt doctor --full --bundle bundle
    """
    from fedprompt.core.machine import usable_cores
    from fedprompt.engines.doctor import find_problems, gather_facts
    from fedprompt.formats.bundle import Bundle

    opened = Bundle.open(bundle) if bundle else None
    if opened:
        opened.check_present_files()
    _check_flags(opened, full, detector)
    facts = gather_facts()
    problems = list(find_problems(facts))
    if not json:
        _print_lines(_describe(facts, opened))
    found: dict[str, Any] = {"engines": {}}
    if full:
        from fedprompt.diagnostics.checkup.checkup import Checkup

        checkup = Checkup(opened, detector, has_gpu=facts.has_gpu, threads=usable_cores())
        found |= _run_checkup(checkup, problems, shown=not json)
    elif opened:
        found["engines"] = _try_engines(opened, problems)
    if json:
        print_json(asdict(facts) | found | {"problems": list(map(asdict, problems))})
    else:
        _print_lines({f"engine {name}": verdict for name, verdict in found["engines"].items()})
        notes = [f"Problem: {problem.cause}\n  {problem.remedy}" for problem in problems]
        hint = "" if opened or full else " To run the engines too, give --bundle or --full."
        print("", *(notes or [f"No problem found.{hint}"]), sep="\n")
    raise typer.Exit(1 if problems else 0)


def _check_flags(bundle: "Bundle | None", full: bool, detector: Path | None) -> None:
    if detector:
        if not full:
            raise FedPromptError("--detector is tried only by --full. Add that.")
        if not detector.is_file():
            raise FedPromptError(f"There is no detector at {detector}. Check the path.")
        require_extra("video", "Trying a detector")
    if full and not bundle:
        from fedprompt.diagnostics.checkup.models import check_can_export

        check_can_export()


def _describe(facts: "Facts", bundle: "Bundle | None") -> dict[str, str | None]:
    return {
        "fedprompt": __version__,
        "Python": facts.python,
        "system": facts.system,
        "processor": facts.processor,
        "GPU": facts.tensorrt_gpu or ("NVIDIA" if facts.has_gpu else "none"),
        "driver": f"for CUDA {facts.driver_cuda}" if facts.driver_cuda else None,
        "JetPack": str(facts.jetpack) if facts.jetpack else None,
        **facts.versions,
        "providers": ", ".join(facts.providers) or "none",
        "bundle": f"{bundle.description}, in {bundle.manifest.precision}" if bundle else None,
    }


def _print_lines(lines: dict[str, str | None]) -> None:
    for name, value in lines.items():
        if value:
            print(f"{name:16} {value}", flush=True)


def _try_engines(bundle: "Bundle", problems: list["Problem"]) -> dict[str, str]:
    from fedprompt.engines import ENGINES, open_engine
    from fedprompt.engines.base import NotHereError
    from fedprompt.engines.doctor import Problem

    verdicts = {}
    for name in ENGINES:
        try:
            verdicts[name] = f"right, with {open_engine(bundle, name).description}"
        except NotHereError as error:
            verdicts[name] = f"not here: {error.cause}"
        except FedPromptError as error:
            verdicts[name] = "fails"
            problems.append(Problem(f"The engine {name!r} fails.", str(error)))
    return verdicts


def _run_checkup(checkup: "Checkup", problems: list["Problem"], *, shown: bool) -> dict[str, Any]:
    from fedprompt.engines.doctor import Problem

    if shown:
        print()
    results = []
    for result in checkup:
        results.append(asdict(result))
        if shown:  # at once, so that a crash in a driver leaves the report so far
            print(result, flush=True)
        if result.verdict == "failed":
            problems.append(Problem(f"The check {result.check!r} fails.", result.detail))
    if shown:
        for warning in checkup.warnings:
            print(f"Warning: {warning}")
    return {"checks": results, "warnings": checkup.warnings}


def bench(
    model: list[str] | None = flag(
        "NAME", "A built-in model: base or small. Default: both, or only --bundle."
    ),
    bundle: Path | None = flag("DIR", "A FedBPrompt bundle of your own."),
    prompts: Path | None = flag("FILE", "Tuned prompts for --bundle."),
    data: list[Path] | None = flag("DIR", "Crops to score --bundle on."),
    only: list[str] | None = flag("PART", f"{_PARTS}. Default: all."),
    batch: list[int] | None = flag("N", "Images a call. Default: 1, 8 and 32.", min=1, max=256),
    repeats: int = flag("N", "Timings of each; thrice that for 8 images or fewer.", 5, min=1),
    threads: int | None = options.THREADS,
    json: bool = options.JSON,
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
