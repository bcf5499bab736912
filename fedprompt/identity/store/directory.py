"""Listing a gallery's people and cameras. It reads the sightings' indexes, and few rows."""

import hashlib
import json
import re
import time
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Any, Literal

from fedprompt.core.errors import StorageError
from fedprompt.identity.results import ChangedError, Filter, NoSuchPersonError, Order, Page, Summary
from fedprompt.identity.store import audit
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import SURE, Person

_VIEW = "ifnull(device || '/', '') || camera"  # `Stored.view`, in SQL
_LAST_SEEN = (
    "(SELECT max(end_at) FROM sightings "
    "WHERE person = number AND is_kept = {} AND +camera IS NOT NULL)"
)
_ORDERS: dict[Order, str] = {
    # History is older than what is kept, so it is read only of those who have nothing else.
    "recent": f"ifnull({_LAST_SEEN.format(1)}, {_LAST_SEEN.format(0)}) DESC, number DESC",
    "name": "name IS NULL, name COLLATE NOCASE, number",
    "sightings": "(SELECT count(*) FROM sightings WHERE person = number) DESC, number",
    "number": "number",
}
# It hops from camera to camera in their index, which is in order of the end.
_SEEN_SINCE = (
    "WITH RECURSIVE cameras(name) AS (SELECT min(camera) FROM sightings UNION ALL "
    "SELECT (SELECT min(camera) FROM sightings WHERE camera > name) FROM cameras "
    "WHERE name IS NOT NULL) "
    "SELECT person FROM cameras CROSS JOIN sightings ON camera = name AND end_at >= ?"
)
_MOST_TO_WALK_BACK = 1000  # people; for later pages it is as quick to sort everyone
_TRACKS_EACH = 16  # that are read at most, to find them


def page_of(
    database: Database, wanted: Filter, order: Order = "recent", *, limit: int, offset: int = 0
) -> Page:
    with database.lock:
        condition, values = _condition(database, wanted)
        where = "" if condition == "TRUE" else f"WHERE {condition}"  # which counts at a glance
        total = database.one(f"SELECT count(*) FROM people {where}", *values)
        if order == "recent" and (since := _arrival(database, offset + limit, condition, values)):
            condition, values = f"number IN ({_SEEN_SINCE}) AND {condition}", [since, *values]
        query = f"SELECT number FROM people WHERE {condition} ORDER BY {_ORDERS[order]} LIMIT ?, ?"
        numbers = database.column(query, *values, offset, limit)
    people = []
    for number in numbers:
        with database.lock, suppress(NoSuchPersonError):  # tracks get their turn in between
            if (person := database.numbered(number)).number == number:
                people.append(summary_of(database, person))
    return Page(total, people)


def summary_of(database: Database, person: Person) -> Summary:
    views = database.run(
        f"SELECT {_VIEW} AS view, count(*), min(start_at), max(end_at) FROM sightings "
        "WHERE person = ? GROUP BY view ORDER BY 3",
        person.number,
    )
    tracks = [row for row in views if row[0] is not None]
    portrait = database.one(
        "SELECT key FROM sightings WHERE person = ?1 AND is_kept = 1 "
        "AND EXISTS (SELECT 1 FROM crops WHERE sighting = key) "
        "AND (?2 IS NULL OR is_confirmed OR EXISTS (SELECT 1 FROM namings "
        "WHERE sighting = key AND namings.person = ?1 AND probability >= ?3)) "
        "ORDER BY start_at DESC LIMIT 1",
        *(person.number, person.name, SURE),
    )
    query = "SELECT is_staff FROM people WHERE number = ?"
    is_staff = bool(database.one(query, person.number))
    return Summary(
        number=person.number,
        fleet_id=person.fleet_id,
        name=person.name,
        is_staff=is_staff,
        sighting_count=sum(row[1] for row in views),
        first_seen=min((row[2] for row in tracks), default=None),
        last_seen=max((row[3] for row in tracks), default=None),
        cameras=[row[0] for row in tracks],
        portrait=portrait,
        version=_version(database, person),
    )


def unchanged(database: Database, number: int, version: str | None = None) -> Person:
    """Give the person to act on, or raise `ChangedError`. Hold the lock until that is done.

    A number that a merge has retired is always refused, as its caller may not know who stayed.
    """
    person = database.numbered(number)
    if person.number != number:
        raise ChangedError(
            f"Person {number} has been merged into person {person.number}, so nothing was done. "
            f"Check that person {person.number} is whom you mean, and try again."
        )
    if version is not None:
        seen_until = re.match(r"-?\d{1,18}", version)
        if not seen_until or version != _version(database, person, int(seen_until[0])):
            raise ChangedError(
                f"Person {number} has changed since you looked, so nothing was done. "
                "Check that they are still whom you mean, and try again."
            )
    return person


def expiry_of(database: Database, person: Person) -> float | None:
    """Say when their last sighting expires, in seconds since 1970. An enrolment never does."""
    query = "SELECT max(stored_at), max(camera IS NULL) FROM sightings WHERE person = ?"
    ((stored_at, is_enrolled),) = database.run(query, person.number)
    if is_enrolled or stored_at is None:
        return None
    return round(time.time() - database.clock.now() + stored_at + database.retention_s)


def _version(database: Database, person: Person, seen_until_ms: int | None = None) -> str:
    """Digest their name, their mark and their sightings, without those that began after a time.

    The version starts with that time, which is by default that of the gallery's newest sighting.
    """
    rows = database.run(
        "WITH horizon(ms) AS (SELECT coalesce(?2, CAST(1000 * newest AS INTEGER) + 1, 0) "
        "FROM (SELECT max(start_at) AS newest FROM sightings WHERE is_kept)) "
        "SELECT ms, is_staff, key FROM horizon, people LEFT JOIN sightings ON person = number "
        "AND (+start_at * 1000 <= ms OR is_confirmed) WHERE number = ?1 ORDER BY +key",
        *(person.number, seen_until_ms),
    )
    digest = hashlib.sha256(json.dumps([person.name, rows]).encode())
    return f"{rows[0][0]}.{digest.hexdigest()[:16]}"


def has_camera(database: Database, name: str) -> bool:
    query = "SELECT 1 FROM sightings WHERE camera = ? AND +device IS NULL LIMIT 1"
    return bool(database.one(query, name))


def note_cameras(database: Database, names: list[str]) -> None:
    """Store a device's own cameras, so that they are known before anyone has passed them."""
    with suppress(StorageError):
        database.set("cameras", listed(sorted(names)))


def note_shapes(
    database: Database, camera: str, zones: list[str], lines: list[str], version: str
) -> None:
    """Store the names of a camera's zones and lines, so that reports list those that nobody used.

    Another `version` than the last goes into the audit log.
    """
    with database.transaction(is_urgent=True):
        shapes = _stored_shapes(database)
        if camera in shapes and shapes[camera]["version"] != version:
            audit.record(database, "shapes", None, camera=camera)
        shapes[camera] = {"zones": zones, "lines": lines, "version": version}
        database.set("shapes", json.dumps(shapes))


def noted_cameras(database: Database) -> list[str]:
    return json.loads(str(database.setting("cameras") or "[]"))


def noted_shapes(database: Database, kind: Literal["zones", "lines"]) -> list[tuple[str, str]]:
    """List the camera and the name of each that is in force."""
    shapes = _stored_shapes(database)
    cameras = shapes.keys() & noted_cameras(database)
    return [(camera, name) for camera in cameras for name in shapes[camera][kind]]


def _stored_shapes(database: Database) -> dict[str, dict[str, Any]]:
    return json.loads(str(database.setting("shapes") or "{}"))


def sightings_by_view(database: Database) -> Counter[str]:
    """Count each camera's. That reads only indexes, and other devices' few sightings."""
    with database.lock:
        configured = noted_cameras(database)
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


def _arrival(database: Database, count: int, condition: str, values: list[object]) -> float | None:
    """Find a recent time since which so many such people have come. Others then need no sorting."""
    if not 0 < count <= _MOST_TO_WALK_BACK:
        return None
    return database.one(
        "SELECT newest FROM (SELECT person AS seen, max(start_at) AS newest FROM "
        "(SELECT person, start_at FROM sightings WHERE is_kept AND +camera IS NOT NULL "
        "ORDER BY start_at DESC LIMIT ?) GROUP BY person) CROSS JOIN people ON number = seen "
        f"WHERE {condition} ORDER BY newest DESC LIMIT 1 OFFSET ?",
        *(_TRACKS_EACH * count, *values, count - 1),
    )


def _condition(database: Database, wanted: Filter) -> tuple[str, list[object]]:
    text = (wanted.text or "").strip()
    of_person = _given(
        {
            f"number {AMONG}": listed(_answering_to(database, text)) if text else None,
            "(name IS NOT NULL) = ?": wanted.named,
            "is_staff = ?": wanted.staff,
        }
    )
    of_track = _given(
        {
            f"{_VIEW} = ?": wanted.camera or None,
            "+end_at >= ?": wanted.since,
            "+start_at < ?": wanted.until,
        }
    )
    conditions = ["TRUE", *of_person]
    if of_track:
        conditions.append(
            "EXISTS (SELECT 1 FROM sightings WHERE person = number AND +camera IS NOT NULL "
            f"AND {' AND '.join(of_track)})"
        )
    return " AND ".join(conditions), [*of_person.values(), *of_track.values()]


def _given(conditions: dict[str, object]) -> dict[str, object]:
    return {condition: value for condition, value in conditions.items() if value is not None}


def _answering_to(database: Database, text: str) -> list[int]:
    part = _folded(text)
    numbers = [person.number for person in database.with_names() if part in _folded(person.name)]
    if numbered := re.fullmatch(r"(?:person)?#?(\d{1,19})", part):
        with suppress(NoSuchPersonError):
            numbers.append(database.numbered(int(numbered[1])).number)
    return numbers


def _folded(text: str | None) -> str:
    """Without case, accents, or the kinds of spaces and joiners, which people type variously."""
    letters = unicodedata.normalize("NFKD", text or "").casefold()
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf", "Zs"))
