"""The cameras that a gallery knows, and the map that people's walks draw of them."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.connection import listed
from fedprompt.identity.database import Database
from fedprompt.identity.links import Link, links_of

_NAMED_IN_A_MESSAGE = 12


class UnknownCameraError(FedPromptError):
    """The name is none of a device's sources, and no sighting has it."""


@dataclass(frozen=True)
class MappedCamera:
    """A place on the map."""

    name: str  # another device's is DEVICE/CAMERA
    sightings: int


@dataclass(frozen=True)
class CameraMap:
    """Every camera, linked or not."""

    cameras: list[MappedCamera]
    links: list[Link]


def map_of(database: Database) -> CameraMap:
    cameras = [MappedCamera(*own) for own in sorted(_sightings_by_view(database).items())]
    return CameraMap(cameras, links_of(database))


def note_cameras(database: Database, names: Iterable[str]) -> None:
    if (text := listed(sorted(names))) != database.setting("cameras"):
        database.set("cameras", text)


def checked_camera(database: Database, typed: str | None) -> str | None:
    """A gallery that knows no camera at all takes any name, which then changes nothing."""
    name = unicodedata.normalize("NFC", typed or "").strip()
    query = "SELECT 1 FROM sightings WHERE camera = ? AND +device IS NULL LIMIT 1"
    if not name or (name.isprintable() and database.one(query, name)):
        return name or None
    known = _sightings_by_view(database)
    if known and name not in known:
        names = ", ".join(map(repr, sorted(known)[:_NAMED_IN_A_MESSAGE]))
        raise UnknownCameraError(
            f"The gallery knows no camera {name[:80]!r}. Leave it out, or give one such as {names}."
        )
    return name


def _sightings_by_view(database: Database) -> Counter[str]:
    """Counted in indexes, and other devices' few sightings apart."""
    with database.lock:
        configured = json.loads(str(database.setting("cameras") or "[]"))
        everyones = database.run(
            "SELECT camera, count(*) FROM sightings WHERE camera IS NOT NULL GROUP BY camera"
        )
        others = database.run(
            "SELECT device, camera, count(*) FROM sightings WHERE device > '' GROUP BY 1, 2"
        )
    counts = Counter(dict(everyones))
    for device, camera, count in others:
        counts[camera] -= count
        counts[f"{device}/{camera}"] += count
    return Counter(dict.fromkeys(configured, 0) | +counts)
