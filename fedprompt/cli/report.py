"""`edge_runtime report`"""

import sys
from collections.abc import Callable
from dataclasses import asdict
from datetime import date
from pathlib import Path

from fedprompt.analytics.types import Report
from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.gallery_access import open_service
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import check_replaceable


def report(
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    since: str | None = flag(
        "TIME",
        "The start, such as 2026-03-01, '2026-03-01 08:00', today, yesterday, today-6d or 12h.",
    ),
    until: str | None = flag("TIME", "The end, in the same forms. A day is included whole."),
    no_staff: bool = switch("--no-staff", "Leave out people who are marked as staff."),
    timezone: str | None = options.TIMEZONE,
    visit_gap: str | None = options.VISIT_GAP,
    chain: list[str] | None = flag(
        "NAME=PATH", "A site to add up: its state folder, or a file of its --json. Repeat it."
    ),
    json: bool = options.JSON,
    csv: Path | None = flag("FILE", "Write it for a spreadsheet. - is stdout."),
) -> None:
    """Say how many people came, for how long, and by which routes. It works while a device runs.

    Example: edge_runtime report --id door --since today
    Example: edge_runtime report --id door --since yesterday --until yesterday --csv day.csv
    Example: edge_runtime report --chain Leeds=leeds.json --chain York=york.json
    """
    from fedprompt.analytics.chain import add_up
    from fedprompt.analytics.spreadsheet import report_as_csv
    from fedprompt.analytics.text import chain_as_text, report_as_text

    def report_of(folder: Path | None) -> Report:
        return open_service(device_id, folder).report(
            since, until, staff=not no_staff, timezone=timezone, visit_gap=visit_gap
        )

    if chain and (device_id or state):
        raise FedPromptError("--chain names every site. Give --state's as one more --chain.")
    if json and csv:
        raise FedPromptError("--json and --csv are two forms of one report. Give only one.")
    if csv:
        check_replaceable(csv.expanduser().resolve())
    is_shaped = bool(since or until or no_staff or timezone or visit_gap)
    built = add_up(_sites(chain, report_of, is_shaped=is_shaped)) if chain else report_of(state)
    if json:
        print_json(asdict(built))
    elif csv:
        _write(csv.expanduser(), report_as_csv(built))
    else:
        print(report_as_text(built) if isinstance(built, Report) else chain_as_text(built))


def _sites(
    typed: list[str], report_of: Callable[[Path], Report], *, is_shaped: bool
) -> dict[str, Report]:
    """Give each site's report. `is_shaped` says that flags chose a period or a rule."""
    paths: dict[str, Path] = {}
    for text in typed:
        name, _, place = (part.strip() for part in text.partition("="))
        if not (name and place):
            raise FedPromptError(f"--chain is {text[:80]!r}. Give NAME=PATH, as York=york.json.")
        path = Path(place).expanduser()
        if name in paths or path.resolve() in map(Path.resolve, paths.values()):
            raise FedPromptError(f"--chain {text[:80]!r} repeats a name or a path. Give each once.")
        paths[name] = path
    if is_shaped and not any(path.is_dir() for path in paths.values()):
        raise FedPromptError(
            "These files are already counted. Give the period and its rules when you make them."
        )
    return {name: report_of(own) if own.is_dir() else _read(own) for name, own in paths.items()}


def _read(path: Path) -> Report:
    from pydantic import AwareDatetime, TypeAdapter, ValidationError

    from fedprompt.core.records import check_not_newer, explain
    from fedprompt.core.textfiles import read_text

    try:
        stored = TypeAdapter(Report).validate_json(read_text(path))
        times = [stored.since, stored.until, *(hour.start for hour in stored.hours)]
        TypeAdapter(list[AwareDatetime | None]).validate_python(times)
        TypeAdapter(list[date]).validate_python([day.date for day in stored.days])
    except ValidationError as error:
        raise FedPromptError(
            f"{path} is no site's report: {explain(error)}. "
            "Make it with `edge_runtime report --json`, or fetch it from /v1/report."
        ) from error
    check_not_newer(stored.format_version, Report.format_version, path)
    return stored


def _write(path: Path, content: bytes) -> None:
    from fedprompt.core.files import write_atomically, writing

    if str(path) in ("-", "/dev/stdout"):
        sys.stdout.buffer.write(content)
    elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with writing(path):
            path.write_bytes(content)
    else:
        write_atomically(path.resolve(), content, is_public=True)
        print(f"Wrote {path}")
