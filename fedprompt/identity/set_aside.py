"""A gallery's file that another has replaced. It shows people, so retention and `forget` apply."""

import logging
import os
from pathlib import Path
from typing import Literal, get_args

from fedprompt.core.files import flush_to_disk, writing
from fedprompt.identity.database import Database

log = logging.getLogger(__name__)

Reason = Literal["damaged", "replaced"]

OLDEST = "set_aside_oldest"  # a setting: the `stored_at` of its oldest sighting


def set_aside(path: Path, replacement: Path, reason: Reason) -> Path:
    """Return where the file now is. A power cut leaves one of the two at `path`."""
    aside = path.with_name(f"{path.name}.{reason}")
    with writing(path):
        flush_to_disk(replacement)
        aside.unlink(missing_ok=True)
        if path.exists():
            try:
                os.link(path, aside)
            except OSError:  # FAT has no links
                path.replace(aside)
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # it is the old file's
        replacement.replace(path)
        flush_to_disk(path.parent)
    return aside


def oldest_track(database: Database) -> float:
    """The value for `OLDEST`."""
    query = "SELECT stored_at FROM sightings WHERE +camera IS NOT NULL ORDER BY stored_at LIMIT 1"
    return database.one(query) or database.clock.now()


def drop_set_aside(database: Database) -> None:
    for reason in get_args(Reason):
        if (aside := database.path.with_name(f"{database.path.name}.{reason}")).exists():
            with writing(aside):
                aside.unlink(missing_ok=True)
            log.info("Deleted %s, as someone in it has expired or is forgotten", aside)


def expire_set_aside(database: Database, stored_before: float) -> None:
    oldest = database.setting(OLDEST)
    if not isinstance(oldest, float) or oldest < stored_before:
        drop_set_aside(database)
