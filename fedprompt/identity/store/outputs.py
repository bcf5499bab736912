"""The list of places, outside a gallery's file, to which something of its people was written."""

import os
from pathlib import Path

from fedprompt.identity.erasures import OutputKind
from fedprompt.identity.matching.sightings import new_fleet_id
from fedprompt.identity.store.database import Database

GALLERY_ID = "gallery_id"  # a setting, which tells its backups from those of other galleries


def gallery_id(database: Database) -> str:
    with database.lock:
        if database.setting(GALLERY_ID) is None:
            database.set(GALLERY_ID, new_fleet_id())
        return str(database.setting(GALLERY_ID))


def note(database: Database, kind: OutputKind, place: str) -> None:
    with database.transaction(is_urgent=True):
        gallery_id(database)
        database.run("INSERT OR IGNORE INTO outputs VALUES (?, ?)", kind, os.fsencode(place))


def noted(database: Database) -> list[tuple[OutputKind, str]]:
    rows = database.run("SELECT kind, place FROM outputs ORDER BY rowid")
    return [(kind, os.fsdecode(place)) for kind, place in rows]


def backups(database: Database) -> list[Path]:
    return [Path(place) for kind, place in noted(database) if kind == "backup"]
