"""`fedprompt doctor`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import FedPromptError


def doctor(
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also try this bundle on every engine.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Report engines and versions, and name what is wrong. Exits 1 if anything is.

    Example: fedprompt doctor --bundle bundle
    """
    from fedprompt.core.bundle import Bundle
    from fedprompt.engines import ENGINES, open_engine
    from fedprompt.engines.base import NotHereError
    from fedprompt.engines.doctor import Problem, find_problems, gather_facts

    opened = Bundle.open(bundle) if bundle else None
    if opened:
        opened.check_present_files()
    facts, engines = gather_facts(), {}
    problems = list(find_problems(facts))
    for name in ENGINES if opened else ():
        assert opened
        try:
            engines[name] = f"right, with {open_engine(opened, name).description}"
        except NotHereError as error:
            engines[name] = f"not here: {error.cause}"
        except FedPromptError as error:
            engines[name] = "fails"
            problems.append(Problem(f"The engine {name!r} fails.", str(error)))
    if json:
        print_json(asdict(facts) | {"engines": engines, "problems": list(map(asdict, problems))})
    else:
        lines = {
            "Python": facts.python,
            "processor": facts.processor,
            "GPU": facts.tensorrt_gpu or ("NVIDIA" if facts.has_gpu else "none"),
            **({"JetPack": str(facts.jetpack)} if facts.jetpack else {}),
            **facts.versions,
            "providers": ", ".join(facts.providers) or "none",
            **{f"engine {name}": verdict for name, verdict in engines.items()},
        }
        for name, value in lines.items():
            print(f"{name:17}{value}")
        notes = [f"Problem: {problem.cause}\n  {problem.remedy}" for problem in problems]
        hint = "" if opened else " To run the engines too, give --bundle."
        print("", *(notes or [f"No problem found.{hint}"]), sep="\n")
    raise typer.Exit(1 if problems else 0)
