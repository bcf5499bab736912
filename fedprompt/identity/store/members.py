"""A site's gallery: its devices, what they have sent, and what they have yet to be told.

A device's sighting is `held_by` that device. Its rows of `crops` only count those that lie there.
Triggers put each sighting whose person changes at the end of `untold`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fedprompt.identity.store import namings, passages
from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import drop_if_unseen, notices_after
from fedprompt.protocol.sync import MAX_TOLD, Brought, ErasureOrder, Parcel, SentTrack, Told
from fedprompt.protocol.tracks import Passage, Person

T = TypeVar("T", bound=tuple[Any, ...])

_ERASURES_AT_ONCE = 16
_ADD = (
    "ON CONFLICT DO UPDATE SET count = count + excluded.count, seconds = seconds + excluded.seconds"
)


@dataclass
class Member:
    """One device's state folder. A box that replaces another under the same id is another."""

    number: int
    name: str
    gallery: str
    heard_through: int  # the last turn of its spool
    erased_through: int  # the last erasure that it has confirmed
    in_step_at: float  # when the site last had all that it had counted
    heard_at: float  # in seconds since 1970
    status: str  # as JSON

    def camera(self, name: str) -> str:
        """Give the site's name for one of its cameras."""
        return f"{self.name}/{name}" if name else ""


def everyone(database: Database) -> list[Member]:
    return [Member(*row) for row in database.run("SELECT * FROM members ORDER BY name, number")]


def admit(database: Database, name: str, gallery: str) -> Member:
    """It owes no receipt for earlier erasures, as it was told of nobody."""
    database.run(
        "INSERT OR IGNORE INTO members SELECT NULL, ?, ?, 0, ifnull(max(turn), 0), 0, 0, '' "
        "FROM erasures",
        *(name, gallery),
    )
    query = "SELECT * FROM members WHERE name = ? AND gallery = ?"
    return Member(*database.run(query, name, gallery)[0])


def save(database: Database, member: Member) -> None:
    database.run(
        "UPDATE members SET heard_through = ?4, erased_through = ?5, in_step_at = ?6, "
        "heard_at = ?7, status = ?8 WHERE number = ?1",
        *vars(member).values(),
    )


def retire(database: Database, member: Member) -> None:
    """Its sightings stay, without their crops."""
    held = "SELECT key FROM sightings WHERE held_by = ?"
    database.run(f"DELETE FROM crops WHERE sighting IN ({held})", member.number)
    database.run("UPDATE sightings SET held_by = NULL WHERE held_by = ?", member.number)
    database.run("DELETE FROM untold WHERE member = ?", member.number)
    database.run("DELETE FROM members WHERE number = ?", member.number)


def carry_over(current: Database, backup: Database) -> None:
    """Devices that have joined since a backup still owe their receipts, and send all again."""
    for member in everyone(current):
        values = vars(replace(member, heard_through=0, in_step_at=0)).values()
        backup.run("INSERT OR IGNORE INTO members VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values)


def enrolments_without(database: Database, prompts: str) -> list[int]:
    """Give the keys of those that the site itself holds, and that lack a vector."""
    return database.column(
        "SELECT key FROM sightings WHERE camera IS NULL AND held_by IS NULL AND NOT EXISTS "
        "(SELECT 1 FROM vectors WHERE sighting = key AND prompts = ?) "
        "AND EXISTS (SELECT 1 FROM crops WHERE sighting = key)",
        prompts,
    )


def last_erasure(database: Database) -> int:
    return database.one("SELECT max(turn) FROM erasures") or 0


def erasures_for(database: Database, member: Member) -> list[ErasureOrder]:
    query = "SELECT sighting FROM erased WHERE erasure = ?"
    return [
        ErasureOrder(turn=turn, notice=notice, keys=database.column(query, turn))
        for turn, notice in notices_after(
            database, member.erased_through, _ERASURES_AT_ONCE
        ).items()
    ]


def holder_of(database: Database, key: int) -> int | None:
    return database.one("SELECT held_by FROM sightings WHERE key = ?", key)


def tell(database: Database, member: Member, key: int) -> None:
    database.run("REPLACE INTO untold (member, sighting) VALUES (?, ?)", member.number, key)


def newest_news(database: Database) -> dict[int, int]:
    """Give, by member, the turn of the last that it has yet to acknowledge."""
    query = "SELECT number, (SELECT max(turn) FROM untold WHERE member = number) FROM members"
    return {number: turn for number, turn in database.run(query) if turn}


def untold(database: Database, member: Member) -> tuple[list[Told], int]:
    """Give the oldest news for it, and the turn of the last."""
    rows = database.run(
        "SELECT turn, sighting, similarity, is_confirmed, is_staff FROM untold "
        "LEFT JOIN sightings ON key = sighting LEFT JOIN people ON number = person "
        "WHERE member = ? ORDER BY turn LIMIT ?",
        *(member.number, MAX_TOLD),
    )
    told = []
    for _, key, similarity, is_confirmed, is_staff in rows:
        now = namings.current(database, key)
        sighting = replace(now, similarity=similarity) if now else None
        told.append(
            Told(
                key=key, sighting=sighting, is_staff=bool(is_staff), is_confirmed=bool(is_confirmed)
            )
        )
    return told, rows[-1][0] if rows else 0


def mark_told(database: Database, member: Member, through: int) -> None:
    database.run("DELETE FROM untold WHERE member = ? AND turn <= ?", member.number, through)


def set_similarity(database: Database, key: int, similarity: float | None) -> None:
    database.run("UPDATE sightings SET similarity = ? WHERE key = ?", similarity, key)


def store_details(database: Database, member: Member, track: SentTrack, shift_s: float) -> None:
    """Store whose a sighting's crops are, how many, and its passages."""
    key = track.key
    query = "UPDATE sightings SET held_by = ?1 WHERE key = ?2 AND held_by IS NOT ?1"
    database.run(query, member.number, key)
    if track.crops != database.crop_count(key):
        database.run("DELETE FROM crops WHERE sighting = ?", key)
        for _ in range(track.crops):
            database.run(
                "INSERT INTO crops SELECT key, NULL FROM sightings WHERE key = ? AND is_kept", key
            )
    database.run("DELETE FROM passages WHERE sighting = ?", key)
    for kind, name, start, end in track.passages:
        database.run(
            "INSERT INTO passages SELECT key, ?, ?, ?, ? FROM sightings "
            "WHERE key = ? AND NOT is_tallied",
            *(kind, name, start + shift_s, end + shift_s, key),
        )


def vector_of(database: Database, key: int, prompts: str) -> bytes | None:
    query = "SELECT vector FROM vectors WHERE sighting = ? AND prompts = ?"
    return database.one(query, key, prompts)


def person_for(database: Database, brought: Brought) -> Person:
    """Find or make whom a device took a sighting for. Two devices mean one person by one name."""
    query = (
        "SELECT number FROM people WHERE fleet_id = ?1 "
        "UNION ALL SELECT person FROM aliases WHERE fleet_id = ?1"
    )
    namesake = database.named(brought.name) if brought.name else None
    if number := database.one(query, brought.fleet_id):
        person = database.numbered(number)
    elif namesake:
        person = namesake
        query = "INSERT INTO aliases VALUES (NULL, ?, ?, NULL)"
        database.run(query, brought.fleet_id, person.number)
    else:
        person = database.get_or_create_person(brought.fleet_id)
    return take_marks(database, person, brought)


def take_marks(database: Database, person: Person, brought: Brought) -> Person:
    """Give them the name and the staff mark that a device knows, unless the site has others."""
    if brought.name and not (person.name or database.named(brought.name)):
        person = database.rename(person, brought.name)
    if brought.is_staff:
        database.set_staff(person, True)
    return person


def backdate(database: Database, key: int, age_s: float) -> None:
    """Retention counts from when a device stored it, and not from when it arrived."""
    query = "UPDATE sightings SET stored_at = ? WHERE key = ?"
    database.run(query, database.clock.now() - age_s, key)


def brought_enrolments(database: Database) -> dict[int, int]:
    """Give, by key, the holders of those whose pictures are still only on a device."""
    query = "SELECT key, held_by FROM sightings WHERE camera IS NULL AND held_by IS NOT NULL"
    return dict(database.run(query))


def take_over(database: Database, key: int, jpegs: Iterable[bytes]) -> None:
    """Hold an enrolment's pictures at the site, so that they outlast its device."""
    with database.transaction():
        database.run("DELETE FROM crops WHERE sighting = ?", key)
        for jpeg in jpegs:
            database.run("INSERT INTO crops SELECT key, ? FROM sightings WHERE key = ?", jpeg, key)
        database.run("UPDATE sightings SET held_by = NULL WHERE key = ?", key)


def mark_brought(database: Database, key: int, brought: Brought) -> None:
    query = "UPDATE sightings SET is_tallied = ?, came_before = ? WHERE key = ?"
    database.run(query, brought.is_tallied, brought.came_before, key)


def unpack(database: Database, member: Member, parcel: Parcel) -> list[int]:
    """Store a parcel, and give the keys of the sightings that it has withdrawn."""
    if parcel.rerun is not None:
        passages.drop_unmatched_of(database, parcel.rerun, f"{member.name}/")
    for kind, camera, name, start, end, footage in parcel.unmatched:
        passage = Passage(kind, member.camera(camera), name, start, end)
        passages.store_unmatched(database, [passage], footage)
    _add_tallies(database, member, parcel)
    query = f"SELECT key, person FROM sightings WHERE key {AMONG} AND +held_by = ?"
    withdrawn = dict(database.run(query, listed(parcel.withdrawn), member.number))
    database.delete(withdrawn)
    drop_if_unseen(database, withdrawn.values())
    database.queue(*(Person(number, "", None) for number in withdrawn.values()))
    return list(withdrawn)


def elsewhere(database: Database, member: int, people: Iterable[int]) -> list[int]:
    """Give the key of these people's newest kept sighting on each other device's camera."""
    return database.column(
        f"SELECT key, max(start_at) FROM sightings WHERE person {AMONG} AND is_kept = 1 "
        "AND +camera IS NOT NULL AND +held_by IS NOT ?2 AND person IN "
        "(SELECT person FROM sightings WHERE held_by = ?2) GROUP BY person, camera",
        *(listed(people), member),
    )


def _add_tallies(database: Database, member: Member, parcel: Parcel) -> None:
    """Nobody can be matched in these any more, so someone whom two devices saw counts twice.

    A device that was put back to a backup from before it joined brings the early hours again.
    """

    def new(rows: Iterable[T]) -> list[T]:
        return [row for row in rows if not member.in_step_at or row[0] >= member.in_step_at]

    for hour, is_staff, kind, camera, name, *rest in new(parcel.counts):
        place = member.camera(camera), member.camera(name) if kind == "route" else name
        query = f"INSERT INTO tallied_counts VALUES (?, ?, ?, ?, ?, ?, ?, ?) {_ADD}"
        database.run(query, hour, is_staff, kind, *place, *rest)
    for presence in new(parcel.presence):
        database.run(f"INSERT INTO tallied_presence VALUES (?, ?, ?, ?, ?, ?, ?) {_ADD}", *presence)
    for peak in new(parcel.peaks):
        database.run(
            "INSERT INTO tallied_peaks VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET "
            "with_staff = max(with_staff, excluded.with_staff), "
            "without_staff = max(without_staff, excluded.without_staff)",
            *peak,
        )
