"""`edge_runtime report`"""

import sys
from dataclasses import asdict
from pathlib import Path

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
        "TIME", "Such as 2026-03-01, '2026-03-01 08:00', today, yesterday or 7d."
    ),
    until: str | None = flag("TIME", "Likewise. A day is included to its end."),
    no_staff: bool = switch("--no-staff", "Leave out people who are marked as staff."),
    timezone: str | None = options.TIMEZONE,
    visit_gap: str | None = options.VISIT_GAP,
    json: bool = options.JSON,
    csv: Path | None = flag("FILE", "Write it for a spreadsheet. - is stdout."),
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
    if csv:
        check_replaceable(csv.expanduser().resolve())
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
