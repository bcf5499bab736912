"""`edge_runtime gallery`"""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli import gallery_backups, gallery_people, options
from fedprompt.cli.app import print_json
from fedprompt.cli.gallery_access import gallery_path, open_database, when
from fedprompt.core.errors import DamagedError, FedPromptError
from fedprompt.core.tables import aligned
from fedprompt.protocol.mqtt.topics import checked_name

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery.gallery import Gallery
    from fedprompt.identity.links import Link
    from fedprompt.identity.searching import Match

app = typer.Typer(
    no_args_is_help=True,
    help="The people whom a device knows. These work while it runs.\n\n"
    "Example: edge_runtime gallery search --id door someone.jpg",
)

Pictures = Annotated[list[Path], typer.Argument(help="Crops of one person: files or folders.")]

app.add_typer(gallery_people.app)


@app.callback()
def _name_the_user(context: typer.Context) -> None:
    from fedprompt.identity import audit

    context.with_resource(audit.acting("command", audit.system_user()))


@app.command("list")
def list_people(
    device_id: options.DeviceId = None, state: options.OwnState = None, json: options.Json = False
) -> None:
    """List everyone in the gallery.

    Example: edge_runtime gallery list --id door
    """
    people = open_database(device_id, state).people()
    if json:
        rows = [asdict(one) | {"sightings": count, "seen_at": at} for one, count, at in people]
        print_json({"people": rows})
    else:
        table = [[str(p.number), p.name or "", str(count), when(at)] for p, count, at in people]
        print(aligned([["person", "name", "sightings", "last seen"], *table]))


@app.command()
def links(
    device_id: options.DeviceId = None, state: options.OwnState = None, json: options.Json = False
) -> None:
    """List the ways that people take between cameras, with their walking times.

    Example: edge_runtime gallery links --id door
    """
    from fedprompt.identity.links import links_of

    found = links_of(open_database(device_id, state))
    if json:
        print_json({"links": list(map(asdict, found))})
    elif found:
        print(aligned([["from", "to", "walks", "usually", "8 in 10 take"], *map(_link_row, found)]))
    else:
        print("No links yet. One shows after a few people have walked from a camera to another.")


@app.command()
def enrol(
    name: Annotated[str, typer.Argument(help="What to call them.")],
    pictures: Pictures,
    person: Annotated[
        int | None, typer.Option(metavar="N", help="Give the name to this person of the gallery.")
    ] = None,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
    engine: options.Engine = "auto",
) -> None:
    """Keep pictures of someone under a name, until they are forgotten.

    Example: edge_runtime gallery enrol --id door Ana ana-1.jpg ana-2.jpg
    """
    from fedprompt.core.images import expand_images

    files = expand_images(pictures)
    gallery = _gallery(bundle, gallery_path(device_id, state, must_exist=False), engine)
    enrolled = gallery.enrol(name, files, person=person)
    print(f"{enrolled.name} is person {enrolled.number}")


@app.command()
def search(
    pictures: Pictures,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="The source that they came from, if any.")
    ] = None,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
    engine: options.Engine = "auto",
    json: options.Json = False,
) -> None:
    """Say whom pictures show.

    Example: edge_runtime gallery search --id door someone.jpg
    """
    from fedprompt.core.images import expand_images
    from fedprompt.identity.camera_map import checked_camera

    files = expand_images(pictures)
    gallery = _gallery(bundle, gallery_path(device_id, state), engine)
    found = gallery.search(files, camera=checked_camera(gallery._database, camera))
    if json:
        print_json(asdict(found))
        return
    answer = f"Person {found.match.person.number}" if found.match else "Unknown"
    print(f"{answer}, at a threshold of {found.threshold:.2f}")
    rows = list(map(_row, found.candidates))
    headings = ["person", "name", "similarity", "probability", "device", "camera", "seen"]
    if rows:
        print(aligned([headings, *rows]))


@app.command()
def forget(
    person: Annotated[int | None, typer.Argument(help="Their number in the gallery.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Or their name.")
    ] = None,
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
) -> None:
    """Erase a person's name, crops and vectors.

    Example: edge_runtime gallery forget --id door --name Ana
    """
    if (person is None) == (name is None):
        raise FedPromptError("Say whom to forget: give a number, or --name, but not both.")
    database = open_database(device_id, state)
    if name is not None:
        if not (named := database.named(checked_name(name, "name"))):
            raise FedPromptError(f"Nobody is named {name!r}. List the gallery to see the names.")
        person = named.number
    from fedprompt.identity import erasing

    number = database.numbered(person or 0).number
    erasing.forget(database, number)
    print(
        f"Person {number} is forgotten" + ("" if number == person else f", who was also {person}")
    )


@app.command()
def calibrate(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Labelled crops of your cameras.")],
    false_matches: Annotated[
        float,
        typer.Option(min=0, max=50, metavar="PERCENT", help="Of strangers, taken for someone."),
    ] = 5,
    people: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many the gallery usually holds.")
    ] = 50,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    prompts: options.Prompts = None,
    holdout: options.Holdout = 0.5,
    split_seed: options.SplitSeed = 0,
    engine: options.Engine = "auto",
    json: options.Json = False,
) -> None:
    """Measure false matches and misses on held-out people, and find a threshold.

    Example: edge_runtime gallery calibrate --data crops --false-matches 1
    """
    from fedprompt.data.layouts import read_dataset
    from fedprompt.data.splits import Split
    from fedprompt.edge_runtime import Embedder
    from fedprompt.edge_runtime.gallery.calibration import Trials
    from fedprompt.identity.limits import DEFAULT_THRESHOLD

    dataset = read_dataset(data, Split(holdout=holdout, seed=split_seed))
    trials = Trials(Embedder(bundle, prompts, engine=engine), dataset, people)
    found = {
        "default": trials.at(DEFAULT_THRESHOLD),
        "calibrated": trials.for_false_matches(false_matches),
    }
    if json:
        print_json(
            {name: asdict(rates) for name, rates in found.items()} | {"people": trials.people}
        )
        return
    rows = [
        [name, f"{rates.threshold:.3f}", f"{rates.false_matches:.1f}%", f"{rates.misses:.1f}%"]
        for name, rates in found.items()
    ]
    print(aligned([[f"among {trials.people}", "threshold", "false matches", "misses"], *rows]))
    print(f"To use it: edge_runtime run --threshold {found['calibrated'].threshold:.3f}")


app.command()(gallery_backups.backup)
app.command()(gallery_backups.restore)


def _gallery(bundle: Path, path: Path, engine: str) -> Gallery:
    from fedprompt.edge_runtime import Embedder, Gallery
    from fedprompt.edge_runtime.gallery.provenance import check_bundle
    from fedprompt.identity.database import Database

    embedder = Embedder(bundle, engine=engine)
    if path.exists():  # a slip in --bundle must not move it
        with suppress(DamagedError), closing(Database(path)) as database:
            check_bundle(database, embedder.bundle)
    return Gallery(embedder, path)


def _row(match: Match) -> list[str]:
    who, where = match.person, [match.device or "", match.camera or ""]
    return [
        str(who.number),
        who.name or "",
        f"{match.similarity:.2f}",
        f"{match.probability:.0%}",
        *where,
        when(match.seen_at),
    ]


def _link_row(link: Link) -> list[str]:
    times = [f"{link.seconds:.0f} s", f"{link.quick_s:.0f} to {link.slow_s:.0f} s"]
    return [link.source, link.target, str(link.walks), *times]
