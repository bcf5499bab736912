"""`fedprompt doctor`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedprompt import __version__
from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError, require_extra

if TYPE_CHECKING:
    from fedprompt.diagnostics.checkup.checkup import Checkup
    from fedprompt.engines.doctor import Facts, Problem
    from fedprompt.formats.bundle import Bundle


def doctor(
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also try this bundle on every engine.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Also swap, tune and time. It takes minutes.")
    ] = False,
    detector: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A detector for --full. Default: the fetched one."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Report engines and versions, and name what is wrong. Exits 1 if anything is.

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
