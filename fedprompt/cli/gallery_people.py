"""The `edge_runtime gallery` commands that show people, correct them, and read the audit log."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.gallery_access import open_service, when
from fedprompt.cli.help_pages import App
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import FedPromptError
from fedprompt.core.tables import aligned

if TYPE_CHECKING:
    from fedprompt.identity.results import AuditEntry, Profile, ShownSighting
    from fedprompt.identity.service import IdentityService

app = App("")  # whose commands join those of `gallery`

Number = Annotated[int, typer.Argument(help="Their id, which `gallery list` shows.")]

_LARGEST = 2**63 - 1


@app.command()
def show(
    person: Number,
    crops: Path | None = flag("DIR", "Also save their crops there."),
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    json: bool = options.JSON,
) -> None:
    """Show a person's sightings, and their way across the cameras.

    Example: edge_runtime gallery show --id door 7 --crops person-7
    """
    from pydantic import TypeAdapter

    from fedprompt.identity.results import Profile

    service = open_service(device_id, state)
    profile = service.profile(person)
    if crops:
        _save_crops(service, profile, crops.expanduser())
    if json:
        print_json(TypeAdapter(Profile).dump_python(profile, mode="json"))
        return
    known_as = [f"Person {profile.number}", profile.name, "staff" if profile.is_staff else None]
    print(", ".join(filter(None, known_as)))
    if profile.way:
        print("Way:", " > ".join(stop.camera for stop in profile.way))
    headings = ["sighting", "camera", "from", "for", "crops", "confirmed"]
    print(aligned([headings, *map(_sighting_row, reversed(profile.sightings))]))


@app.command()
def rename(
    person: Number,
    name: Annotated[str | None, typer.Argument(help="What to call them.")] = None,
    remove: bool = switch("--remove", "Take their name away."),
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Name a person. Unlike enrol, this does not keep them beyond the retention period.

    Example: edge_runtime gallery rename --id door 7 Ana
    """
    if remove == (name is not None):
        raise FedPromptError("Give a name, or --remove, but not both.")
    renamed = open_service(device_id, state).change(person, {"name": name})
    print(f"Person {renamed.number} " + (f"is {renamed.name}" if renamed.name else "has no name"))


@app.command()
def confirm(
    person: Number,
    sightings: Annotated[list[int], typer.Argument(help="Their keys, which `gallery show` lists.")],
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Confirm sightings that are only possibly a named person's.

    Example: edge_runtime gallery confirm --id door 7 2871934406518820391
    """
    open_service(device_id, state).change(person, {"confirm": sightings})
    print(f"Confirmed as person {person}")


@app.command()
def staff(
    person: Number,
    remove: bool = switch("--remove", "Take the mark away."),
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Mark a person as staff, whom reports can leave out.

    Example: edge_runtime gallery staff --id door 7
    """
    marked = open_service(device_id, state).change(person, {"is_staff": not remove})
    print(f"Person {marked.number} is " + ("not staff" if remove else "staff"))


@app.command()
def merge(
    person: Number,
    into: Annotated[int, typer.Argument(help="Who stays, unless only the first has a name.")],
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Make two people one. Both ids then lead to them.

    Example: edge_runtime gallery merge --id door 12 7
    """
    merged = open_service(device_id, state).merge(person, into)
    print(f"People {person} and {into} are now person {merged.number}")


@app.command()
def split(
    person: Number,
    sightings: Annotated[list[int], typer.Argument(help="Their keys, which `gallery show` lists.")],
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Give some of a person's sightings to a new person.

    Example: edge_runtime gallery split --id door 7 2871934406518820391
    """
    new = open_service(device_id, state).split(person, sightings)
    print(f"Split from person {person}: person {new.number}")


@app.command()
def audit(
    limit: int = flag("N", "How many of the newest.", 100, min=1, max=_LARGEST),
    person: int | None = flag("N", "Only about this id.", min=1, max=_LARGEST),
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    json: bool = options.JSON,
) -> None:
    """List searches, corrections and erasures, the newest first.

    Example: edge_runtime gallery audit --id door --person 7
    """
    found = open_service(device_id, state).audit_log(limit=limit, person=person)
    if json:
        print_json({"entries": list(map(vars, found))})
    else:
        headings = ["time", "action", "person", "other", "camera", "via", "by"]
        print(aligned([headings, *map(_audit_row, found)]))


def _save_crops(service: IdentityService, profile: Profile, folder: Path) -> None:
    from fedprompt.core.files import write_atomically, writing

    keys = [seen.key for seen in profile.sightings]
    service.note_saved_crops(str(folder.resolve()), profile.fleet_id, keys)
    with writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    for seen in profile.sightings:
        for position, jpeg in enumerate(service.crops(seen.key)):
            write_atomically(folder / f"{seen.key}-{position}.jpg", jpeg)


def _sighting_row(seen: ShownSighting) -> list[str]:
    from fedprompt.protocol.tracks import SURE

    camera = "/".join(filter(None, (seen.device, seen.camera))) or "(enrolled)"
    length = f"{seen.end - seen.start:.0f} s" if seen.camera else ""
    confirmed = "yes" if seen.is_confirmed else ""
    if seen.probability is not None and seen.probability < SURE:
        confirmed = f"possibly them, {int(100 * seen.probability)}%"
    return [str(seen.key), camera, when(seen.start), length, str(seen.crops), confirmed]


def _audit_row(entry: AuditEntry) -> list[str]:
    people = [str(number or "") for number in (entry.person, entry.other)]
    by = entry.by or ""
    return [
        when(entry.time),
        entry.action,
        *people,
        entry.camera or "",
        entry.via,
        by if by.isprintable() else repr(by),
    ]
