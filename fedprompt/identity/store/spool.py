"""A device's gallery once it has joined a site: what the site has yet to hear, and has said.

The file goes on holding this device's sightings with their crops, but links nobody. Triggers put
each sighting that changes at the end of `spool`, and it is sent whole. So however long a device is
cut off, its spool has one entry for each.

People have the site's numbers. One whom the site has not confirmed has a negative number.
"""

import time
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from fedprompt.core import uptime
from fedprompt.identity.matching.sightings import SightingRecord, new_fleet_id
from fedprompt.identity.store import copies
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import drop_if_unseen
from fedprompt.protocol.sync import (
    MAX_PASSAGES,
    MAX_ROWS,
    MAX_TRACKS,
    Batch,
    Brought,
    Parcel,
    SentTrack,
)
from fedprompt.protocol.tracks import Person

# What `at_site` says of a sighting. One that is yet to be brought there has NULL, unless
# its file is run again meanwhile: then a camera awaits its person too.
AWAITING, ASSIGNED, BROUGHT_AND_AWAITING = range(3)

_CLOCK_WAS_SET_S = 300.0
_PARCEL = TypeAdapter(Parcel)
_TALLIES = {"counts": "tallied_counts", "presence": "tallied_presence", "peaks": "tallied_peaks"}


def start_over(database: Database) -> None:
    """Have everything sent, with whom it was taken for: on joining, or if the site has lost it."""
    with database.transaction():
        database.run("PRAGMA defer_foreign_keys = ON")
        database.run("DELETE FROM sightings WHERE device IS NOT NULL")  # their devices bring them
        for table in ("aliases", "apart", "doubts", "pending", "unannounced", "namings"):
            database.run(f"DELETE FROM {table}")
        lowest = min(database.one("SELECT min(number) FROM people") or 0, 0)
        database.run("UPDATE people SET number = ? - number WHERE number > 0", lowest)
        database.run("UPDATE sightings SET person = ? - person WHERE person > 0", lowest)
        database.run("UPDATE sightings SET at_site = NULL WHERE at_site = ?", ASSIGNED)
        database.run("REPLACE INTO spool (sighting) SELECT key FROM sightings ORDER BY end_at")


def send_vectors_again(database: Database, prompts: str) -> None:
    """A site takes only those of the prompts that it wants at the time."""
    with database.transaction():
        query = (
            "INSERT OR IGNORE INTO spool (sighting) SELECT sighting FROM vectors WHERE prompts = ?"
        )
        database.run(query, prompts)


def post(database: Database, parcel: Parcel) -> None:
    if database.site:
        database.run("INSERT INTO spool (parcel) VALUES (?)", _PARCEL.dump_json(parcel))


def next_batch(database: Database, shift_s: float) -> Batch:
    """Give the oldest entries. `shift_s` takes this machine's times to the site's."""
    with database.lock:
        entries = database.run("SELECT * FROM spool ORDER BY turn LIMIT ?", MAX_TRACKS)
        stored = database.sightings(key for _, key, _ in entries if key is not None)
        return Batch(
            through=entries[-1][0] if entries else 0,
            tracks=[
                _sent(database, stored[key], shift_s) for _, key, _ in entries if key in stored
            ],
            parcels={turn: _PARCEL.validate_json(own) for turn, _, own in entries if own},
            waiting=waiting(database),
            has_tallies=_has_tallies(database),
        )


def waiting(database: Database) -> int:
    return database.one("SELECT (SELECT count(*) FROM spool) + count(*) FROM unmatched_passages")


def acknowledge(database: Database, through: int) -> None:
    database.run("DELETE FROM spool WHERE turn <= ?", through)


def count_on_from(database: Database, turn: int) -> None:
    """After a restore, the site has had turns that this file has yet to give out."""
    if turn > (database.one("SELECT seq FROM sqlite_sequence WHERE name = 'spool'") or 0):
        with database.transaction(is_urgent=True):
            copies.count_on_from(database, [("spool", turn)])


def unsent(database: Database, keys: Sequence[int]) -> list[int]:
    """Pick those that the site has given no person."""
    query = f"SELECT key FROM sightings WHERE key {AMONG} AND at_site IS NOT ?"
    return database.column(query, listed(keys), ASSIGNED)


def pack(database: Database, shift_s: float) -> None:
    """Move a parcel's worth of unmatched passages and hourly counts into the spool."""
    if database.one("SELECT 1 FROM spool WHERE parcel IS NOT NULL"):
        return
    if not (database.one("SELECT 1 FROM unmatched_passages") or _has_tallies(database)):
        return
    with database.transaction(is_urgent=True):
        first = f"SELECT rowid FROM unmatched_passages LIMIT {MAX_ROWS}"
        rows: dict[str, Any] = {
            "unmatched": database.run(
                "SELECT kind, camera, name, start_at + ?1 * (footage IS NULL), "
                "end_at + ?1 * (footage IS NULL), footage FROM unmatched_passages "
                f"WHERE rowid IN ({first})",
                shift_s,
            )
        }
        database.run(f"DELETE FROM unmatched_passages WHERE rowid IN ({first})")
        for kind, table in _TALLIES.items():
            key = ", ".join(
                database.column("SELECT name FROM pragma_table_info(?) WHERE pk", table)
            )
            rows[kind] = database.run(f"SELECT * FROM {table} LIMIT {MAX_ROWS}")
            database.run(
                f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} LIMIT {MAX_ROWS})"
            )
        post(database, _PARCEL.validate_python(rows))


def keep_unsent_passages(database: Database, stored_before: float) -> None:
    """Before tracks expire that the site has never heard of, keep their crossings and stays."""
    database.run(
        "INSERT INTO unmatched_passages SELECT kind, camera, name, passages.start_at, "
        "passages.end_at, stored_at, NULL FROM sightings CROSS JOIN passages ON sighting = key "
        "WHERE stored_at < ? AND at_site IS NOT ?",
        *(stored_before, ASSIGNED),
    )
    query = "DELETE FROM passages WHERE sighting IN (SELECT key FROM sightings WHERE stored_at < ?)"
    database.run(query, stored_before)


def unconfirmed_person(database: Database) -> Person:
    number = min(database.one("SELECT min(number) FROM people") or 0, 0) - 1
    person = Person(number, new_fleet_id(), None)
    database.run("INSERT INTO people (number, fleet_id) VALUES (?, ?)", number, person.fleet_id)
    return person


def state_of(database: Database, key: int) -> int | None:
    return database.one("SELECT at_site FROM sightings WHERE key = ?", key)


def set_state(database: Database, key: int, state: int) -> None:
    database.run("UPDATE sightings SET at_site = ? WHERE key = ?", state, key)


def adopt(database: Database, person: Person, is_staff: bool) -> bool:
    """Store one of the site's people as they are there. Return whether their name has changed."""
    number, fleet_id, name = person.number, person.fleet_id, person.name
    before = database.run("SELECT fleet_id, name, is_staff FROM people WHERE number = ?", number)
    if before == [(fleet_id, name, is_staff)]:
        return False
    database.run("UPDATE people SET name = NULL WHERE name = ?", name)
    query = "SELECT number FROM people WHERE fleet_id = ? AND number != ?"
    if brought := database.one(query, fleet_id, number):
        database.run("UPDATE people SET fleet_id = ? WHERE number = ?", new_fleet_id(), brought)
    database.run(
        "INSERT INTO people (number, fleet_id, name, is_staff) VALUES (?1, ?2, ?3, ?4) "
        "ON CONFLICT (number) DO UPDATE SET fleet_id = ?2, name = ?3, is_staff = ?4",
        *(number, fleet_id, name, is_staff),
    )
    if brought:
        database.run("UPDATE sightings SET person = ? WHERE person = ?", number, brought)
        drop_if_unseen(database, [brought])
    return bool(before) and before[0][1] != name


def assign(database: Database, seen: SightingRecord, person: Person, is_confirmed: bool) -> None:
    database.run(
        "UPDATE sightings SET person = ?, is_confirmed = ?, at_site = ? WHERE key = ?",
        *(person.number, is_confirmed, ASSIGNED, seen.key),
    )
    drop_if_unseen(database, [seen.person.number])
    if seen.camera:
        database.thin_out(person, seen.camera)


def name_of(database: Database, fleet_id: str) -> str | None:
    return database.one("SELECT name FROM people WHERE fleet_id = ?", fleet_id)


def drop(database: Database, keys: Sequence[int]) -> None:
    people = database.column(f"SELECT person FROM sightings WHERE key {AMONG}", listed(keys))
    database.delete(keys)
    drop_if_unseen(database, people)


def _has_tallies(database: Database) -> bool:
    is_packed = "SELECT 1 FROM spool WHERE json_array_length(CAST(parcel AS TEXT), ?)"
    return any(
        database.one(f"SELECT 1 FROM {table} LIMIT 1")
        or database.one(f"{is_packed} AND parcel IS NOT NULL", f"$.{kind}")
        for kind, table in _TALLIES.items()
    )


def _sent(database: Database, seen: SightingRecord, shift_s: float) -> SentTrack:
    ((state, is_scrap, is_recorded, is_staff, is_tallied, came_before),) = database.run(
        "SELECT at_site, is_scrap, key IN (SELECT sighting FROM filmed), is_staff, is_tallied, "
        "came_before FROM sightings CROSS JOIN people ON person = number WHERE key = ?",
        seen.key,
    )
    age_s = database.clock.now() - seen.stored_at
    if is_recorded:
        shift_s = 0.0
    elif state == AWAITING and age_s < uptime.uptime_s():
        # Its age is by the uptime, which tells whether the clock was set while it waited.
        step_s = time.time() - age_s - seen.end
        shift_s += step_s if abs(step_s) > _CLOCK_WAS_SET_S else 0.0
    brought = Brought(
        fleet_id=seen.person.fleet_id,
        name=seen.person.name,
        is_staff=bool(is_staff),
        is_confirmed=bool(seen.is_confirmed),
        is_tallied=bool(is_tallied),
        came_before=bool(came_before),
    )
    return SentTrack(
        key=seen.key,
        camera=seen.camera,
        start=seen.start + shift_s,
        end=seen.end + shift_s,
        is_recorded=bool(is_recorded),
        recording=seen.recording,
        age_s=age_s,
        crops=database.crop_count(seen.key),
        crops_seen=seen.crops_seen,
        is_scrap=bool(is_scrap),
        vectors=dict(
            database.run(
                "SELECT prompts, vector FROM vectors WHERE sighting = ? "
                "AND typeof(vector) = 'blob' ORDER BY rowid DESC LIMIT 4",
                seen.key,
            )
        ),
        passages=database.run(
            "SELECT kind, name, start_at + ?1, end_at + ?1 FROM passages WHERE sighting = ?2 "
            "ORDER BY start_at DESC LIMIT ?3",
            *(shift_s, seen.key, MAX_PASSAGES),
        ),
        is_at_site=state == ASSIGNED,
        brought=brought if state in (None, BROUGHT_AND_AWAITING) or is_tallied else None,
    )
