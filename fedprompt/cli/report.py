"""`edge_runtime report`"""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.gallery_access import gallery_path, open_service
from fedprompt.core.errors import FedPromptError


def report(
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Such as 2026-03-01, '2026-03-01 08:00', today, yesterday or 7d."
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Likewise. A day is included to its end.")
    ] = None,
    no_staff: Annotated[
        bool, typer.Option("--no-staff", help="Leave out people who are marked as staff.")
    ] = False,
    timezone: options.Timezone = None,
    visit_gap: options.VisitGap = None,
    json: options.Json = False,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it for a spreadsheet. - is stdout.")
    ] = None,
) -> None:
    """Say how many people came, for how long, and by which way. It works while a device runs.

    \b
    Example: edge_runtime report --id door --since today
    Example: edge_runtime report --id door --since yesterday --until yesterday --csv day.csv
    """
    from fedprompt.analytics.spreadsheet import report_as_csv
    from fedprompt.analytics.text import report_as_text

    if json and csv:
        raise FedPromptError("--json and --csv are two forms of one report. Give only one.")
    if csv and csv.expanduser().resolve() == gallery_path(device_id, state).resolve():
        raise FedPromptError(f"{csv} is the gallery, and would be overwritten. Give another file.")
    built = open_service(device_id, state).report(
        since, until, staff=not no_staff, timezone=timezone, visit_gap=visit_gap
    )
    if json:
        print_json(asdict(built))
    elif csv:
        _write(csv.expanduser(), report_as_csv(built))
    else:
        print(report_as_text(built))


def _write(path: Path, content: bytes) -> None:
    from fedprompt.core.files import write_atomically, writing

    if str(path) in ("-", "/dev/stdout"):
        sys.stdout.buffer.write(content)
    elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with writing(path):
            path.write_bytes(content)
    else:
        write_atomically(path.resolve(), content)
        print(f"Wrote {path}")
