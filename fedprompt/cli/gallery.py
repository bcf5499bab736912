"""`edge_runtime gallery`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import gallery_people, options
from fedprompt.cli.app import print_json
from fedprompt.cli.gallery_access import gallery_path, open_service, when
from fedprompt.cli.help_pages import App, Group
from fedprompt.cli.options import flag
from fedprompt.core.errors import FedPromptError
from fedprompt.core.tables import aligned
from fedprompt.protocol.mqtt.topics import checked_name

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery import Gallery
    from fedprompt.identity.found import Match
    from fedprompt.identity.results import Link
    from fedprompt.identity.roster import DeviceState


class _Commands(Group):
    """The commands of `edge_runtime gallery`, by task."""

    sections = {
        "Looking people up": "list show search links",
        "Naming and correcting people": "enrol rename confirm staff merge split",
        "Privacy": "forget audit devices",
        "Backups": "backup restore",
    }


app = App(
    "Look up, correct, forget and back up the people of a device or a site.\n\n"
    "Run these on its machine. All but restore work while it runs.",
    _Commands,
)

Crops = Annotated[list[Path], typer.Argument(help="Crops of one person: files or folders.")]

app.add_typer(gallery_people.app)


@app.callback()
def _name_the_user(context: typer.Context) -> None:
    from fedprompt.identity.actors import acting, system_user

    context.with_resource(acting("command", system_user()))


@app.command("list")
def list_people(
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    json: bool = options.JSON,
) -> None:
    """List everyone in the gallery.

    Example: edge_runtime gallery list --id door
    """
    people = open_service(device_id, state).people()
    if json:
        rows = [asdict(one) | {"sightings": count, "seen_at": at} for one, count, at in people]
        print_json({"people": rows})
    else:
        table = [[str(p.number), p.name or "", str(count), when(at)] for p, count, at in people]
        print(aligned([["person", "name", "sightings", "last seen"], *table]))


@app.command()
def links(
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    json: bool = options.JSON,
) -> None:
    """List the routes that people take between cameras, with their walking times.

    Example: edge_runtime gallery links --id door
    """
    found = open_service(device_id, state).links()
    if json:
        print_json({"links": list(map(asdict, found))})
    elif found:
        print(aligned([["from", "to", "walks", "usually", "8 in 10 take"], *map(_link_row, found)]))
    else:
        print("No routes yet. One shows after a few people have walked from a camera to another.")


@app.command()
def enrol(
    name: Annotated[str, typer.Argument(help="What to call them.")],
    crops: Crops,
    person: int | None = flag("N", "Confirm that they are this person, whom search may suggest."),
    bundle: Path = options.BUNDLE,
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    engine: str = options.ENGINE,
) -> None:
    """Add someone under a name, from crops of them. They are kept until they are forgotten.

    They become a new person, unless someone has that name, or --person is given.

    Example: edge_runtime gallery enrol --id door Ana ana-1.jpg ana-2.jpg
    """
    from fedprompt.core.images import expand_images

    files = expand_images(crops)
    gallery = _gallery(bundle, gallery_path(device_id, state, must_exist=False), engine)
    enrolled = gallery.enrol(name, files, person=person)
    print(f"{enrolled.name} is person {enrolled.number}")


@app.command()
def search(
    crops: Crops,
    camera: str | None = flag("NAME", "The camera that they came from, if any."),
    bundle: Path = options.BUNDLE,
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    engine: str = options.ENGINE,
    json: bool = options.JSON,
) -> None:
    """Find the person whom some crops show.

    Example: edge_runtime gallery search --id door someone.jpg
    """
    from fedprompt.core.images import expand_images

    files = expand_images(crops)
    gallery = _gallery(bundle, gallery_path(device_id, state), engine)
    found = gallery.search(files, camera=gallery.service.checked_camera(camera))
    if json:
        print_json(asdict(found))
        return
    if best := found.match or found.possible:
        who = ", ".join(filter(None, (f"Person {best.person.number}", best.person.name)))
        print(f"{'Found' if found.match else 'Possibly'}: {who}")
    else:
        print("Unknown")
    rows = list(map(_row, found.candidates))
    headings = ["person", "name", "similarity", "probability", "camera", "seen"]
    if rows:
        print(aligned([headings, *rows]))


@app.command()
def forget(
    person: Annotated[
        int | None, typer.Argument(help="Their id, which `gallery list` shows.")
    ] = None,
    name: str | None = flag("NAME", "Or their name.", name="--name"),
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
    json: bool = options.JSON,
) -> None:
    """Erase a person's name, crops and vectors, also from events files and backups.

    Example: edge_runtime gallery forget --id door --name Ana
    """
    if (person is None) == (name is None):
        raise FedPromptError("Say whom to forget: give an id, or --name, but not both.")
    service = open_service(device_id, state)
    if name is not None:
        if not (named := service.named(checked_name(name, "name"))):
            raise FedPromptError(f"Nobody is named {name!r}. List the gallery to see the names.")
        person = named.number

    erased = service.forget(person or 0)
    if json:
        print_json(asdict(erased))
        return
    print(f"Person {person} is forgotten")
    for heading, items in (
        ("Erased", erased.erased),
        ("Beyond reach", erased.beyond_reach),
        ("Yet to confirm, as `gallery devices` shows", erased.awaited),
    ):
        if items:
            print(f"{heading}:", *items, sep="\n- ")


@app.command()
def devices(
    retire: str | None = flag("ID", "Stop waiting for this device, which is gone for good."),
    state: Path = flag("DIR", "The site's --state.", ...),
    json: bool = options.JSON,
) -> None:
    """List a site's devices, and the erasures that each has yet to confirm.

    Example: edge_runtime gallery devices --state state/site-shop
    """
    service = open_service(None, state)
    if retire is not None:
        service.retire(checked_name(retire, "device id"))
    found = service.devices()
    if json:
        print_json({"devices": list(map(asdict, found))})
        return
    headings = ["device", "link", "last heard", "version", "engine", "erasures to confirm"]
    print(aligned([headings, *map(_device_row, found)]))
    for own in found:
        if own.problem:
            print(f"{own.name}: {own.problem}")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="The file to write. An earlier backup is replaced.")],
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Copy the gallery and the drawn shapes to one file, while the device runs.

    Example: edge_runtime gallery backup --id door door.sqlite
    """
    from fedprompt.edge_runtime.layouts import ZONES
    from fedprompt.identity.service import back_up, check_target

    service = open_service(device_id, state, may_have_joined=True)  # which upgrades the file
    path, target = gallery_path(device_id, state), file.expanduser().resolve()
    check_target(file.expanduser(), path)
    service.note_output("backup", str(target))  # so that what a kill leaves is cleared away
    people, sightings = back_up(path, target, beside=[ZONES])
    service.note_output("backup", str(target))  # for whoever was forgotten meanwhile
    print(f"{file} holds {people} people and {sightings} sightings")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="From `gallery backup`.")],
    device_id: str | None = options.DEVICE_ID,
    state: Path | None = options.OWN_STATE,
) -> None:
    """Put a backup in the place of a stopped device's gallery.

    Its drawn shapes come back too, unless the state folder still has its own.

    Example: edge_runtime gallery restore --id door door.sqlite
    """
    from fedprompt.core.files import exclusive_folder, is_held
    from fedprompt.edge_runtime.layouts import ZONES
    from fedprompt.identity import service
    from fedprompt.identity.access import Access

    path = gallery_path(device_id, state, must_exist=False)
    service.check_backup(file.expanduser(), path)
    if is_held(path.parent):
        raise FedPromptError(f"A device is running in {path.parent}. Stop it first.")
    with exclusive_folder(path.parent), Access(path).alone():
        people, sightings = service.restore(file.expanduser(), path, beside=[ZONES])
    print(f"{path} now holds {people} people and {sightings} sightings")


def _gallery(bundle: Path, path: Path, engine: str) -> Gallery:
    from fedprompt.edge_runtime import Embedder, Gallery
    from fedprompt.edge_runtime.crops.embedding import check_bundle
    from fedprompt.identity.access import Access

    embedder = Embedder(bundle, engine=engine)
    if path.exists():  # a slip in --bundle must not move it
        check_bundle(Access(path).service.matching(), path, embedder.bundle)
    return Gallery(embedder, path)


def _row(match: Match) -> list[str]:
    who = match.person
    return [
        str(who.number),
        who.name or "",
        f"{match.similarity:.2f}",
        f"{int(100 * match.probability)}%",  # rounded down, as 98% is a match
        match.camera or "",
        when(match.seen_at),
    ]


def _device_row(own: DeviceState) -> list[str]:
    link = "online" if own.connected else "offline"
    made_of = [own.version or "", own.engine or ""]
    return [own.name, link, when(own.last_heard), *made_of, str(own.awaited_erasures)]


def _link_row(link: Link) -> list[str]:
    times = [f"{link.seconds:.0f} s", f"{link.quick_s:.0f} to {link.slow_s:.0f} s"]
    return [link.source, link.target, str(link.walks), *times]
