"""Reading and writing a gallery's people, sightings, crops and vectors."""

import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from fedprompt.identity.limits import DEFAULT_RETENTION_S, LARGEST_NUMBER, SIGHTINGS_PER_CAMERA
from fedprompt.identity.matching.sightings import SightingRecord, new_fleet_id
from fedprompt.identity.results import NoSuchPersonError
from fedprompt.identity.store.clock import RetentionClock
from fedprompt.identity.store.connection import AMONG, Connection, listed
from fedprompt.protocol.tracks import SURE, Person

_JPEG = "CAST(ifnull(jpeg, '') AS BLOB)"  # bytes, even from a damaged row
_QUEUE = "INSERT OR IGNORE INTO pending (person) SELECT"
_PERSON = "number, fleet_id, name"
_COLUMNS = "device, camera, stored_at, start_at, end_at, recording, is_confirmed, moves, crops_seen"
_REGROUPED_REMEMBERED = 10_000
_PAGE = 1000  # rows read at once, so that other threads get their turn


class Database(Connection):
    """A gallery's file. A query's `+column` keeps SQLite from using an index on that column."""

    def __init__(
        self,
        path: Path,
        *,
        is_scratch: bool = False,
        is_backup: bool = False,
        version: int | None = None,
    ) -> None:
        super().__init__(path, is_scratch=is_scratch, is_backup=is_backup, version=version)
        self.shortfall: str | None = None  # why it keeps less than its retention period
        # For a report, which reads in pages: what keeps expiry from tallying meanwhile, and the
        # numbers of those who have gained or lost sightings since it began.
        self.tallying = threading.Lock()
        self.regrouped = deque[int](maxlen=_REGROUPED_REMEMBERED)

    @cached_property
    def clock(self) -> RetentionClock:
        """What `stored_at` is measured by."""
        return RetentionClock(self)

    def reopen(self) -> None:
        with self.lock:
            super().reopen()
            self.clock = RetentionClock(self)

    @property
    def retention_s(self) -> float:
        return float(self.setting("retention_s") or DEFAULT_RETENTION_S)

    def get_or_create_person(self, fleet_id: str | None = None) -> Person:
        """Give the person who has this id. Without one, they are always new."""
        fleet_id = fleet_id or new_fleet_id()
        if not self.one("SELECT 1 FROM people WHERE fleet_id = ?", fleet_id):
            self.run("INSERT INTO people (fleet_id) VALUES (?)", fleet_id)
        return Person(*self.run(f"SELECT {_PERSON} FROM people WHERE fleet_id = ?", fleet_id)[0])

    def numbered(self, number: int) -> Person:
        """Give whom a number leads to. It may be one that a merge has retired."""
        query = (
            f"SELECT {_PERSON} FROM people WHERE number = "
            "ifnull((SELECT person FROM aliases WHERE number = ?1), ?1)"
        )
        if 0 < number <= LARGEST_NUMBER and (rows := self.run(query, number)):
            return Person(*rows[0])
        raise NoSuchPersonError(f"The gallery has no person {number}. List it to see the ids.")

    def named(self, name: str) -> Person | None:
        """Find who has this name. Any kind of space will do, as nobody sees which was typed."""
        if rows := self.run(f"SELECT {_PERSON} FROM people WHERE name = ?", name):
            return Person(*rows[0])
        words = name.split()
        others = self.with_names() if len(words) > 1 else []
        return next((one for one in others if str(one.name).split() == words), None)

    def with_names(self) -> list[Person]:
        return [Person(*row) for row in self.run(f"SELECT {_PERSON} FROM people WHERE name > ''")]

    def rename(self, person: Person, name: str | None) -> Person:
        self.run("UPDATE people SET name = ? WHERE number = ?", name, person.number)
        return self.numbered(person.number)

    def confirm(self, person: Person) -> None:
        """Mark the sightings that they have now as theirs for good.

        Of someone who has a name already, those that have not earned it stay in doubt.
        """
        self.run(
            "UPDATE sightings SET is_confirmed = 1 WHERE person = ?1 AND (?2 IS NULL OR key IN "
            "(SELECT sighting FROM namings WHERE person = ?1 AND probability >= ?3))",
            *(person.number, person.name, SURE),
        )

    def confirm_sightings(self, keys: Iterable[int], is_confirmed: bool = True) -> None:
        query = f"UPDATE sightings SET is_confirmed = ? WHERE key {AMONG}"
        self.run(query, is_confirmed, listed(keys))

    def count_a_move(self, keys: Iterable[int]) -> None:
        self.run(f"UPDATE sightings SET moves = moves + 1 WHERE key {AMONG}", listed(keys))

    def queue(self, *people: Person) -> None:
        """Have them reviewed, as there is news of them."""
        numbers = listed(person.number for person in people)
        self.run(f"{_QUEUE} number FROM people WHERE number {AMONG}", numbers)

    def queue_everyone(self) -> None:
        self.run(f"{_QUEUE} number FROM people")

    def queue_seen_since(self, stored_at: float) -> None:
        self.run(f"{_QUEUE} person FROM sightings WHERE stored_at >= ?", stored_at)

    def next_in_queue(self) -> int | None:
        return self.one("SELECT person FROM pending ORDER BY turn LIMIT 1")

    def unqueue(self, number: int | None) -> None:
        self.run("DELETE FROM pending WHERE person = ?", number)

    def count(self, table: Literal["people", "sightings", "pending"]) -> int:
        return self.one(f"SELECT count(*) FROM {table}")

    def set_staff(self, person: Person, is_staff: bool) -> None:
        self.run("UPDATE people SET is_staff = ? WHERE number = ?", is_staff, person.number)

    def everyone(self) -> list[Person]:
        return [Person(*row) for row in self.run(f"SELECT {_PERSON} FROM people ORDER BY number")]

    def people(self) -> list[tuple[Person, int, float | None]]:
        """List everyone, with how many sightings each has, and the time of the last."""
        rows = self.run(
            f"SELECT {_PERSON}, count(key), max(end_at) FROM people "
            "LEFT JOIN sightings ON person = number GROUP BY number"
        )
        return [(Person(*row[:3]), row[3], row[4]) for row in rows]

    def add(self, seen: SightingRecord, jpegs: Sequence[bytes] = ()) -> None:
        self.run(
            f"INSERT INTO sightings (key, person, {_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?,?)",
            *(seen.key, seen.person.number, seen.device, seen.camera, seen.stored_at),
            *(seen.start, seen.end, seen.recording, seen.is_confirmed, seen.moves, seen.crops_seen),
        )
        for jpeg in jpegs:
            self.run("INSERT INTO crops VALUES (?, ?)", seen.key, jpeg)
        if seen.camera is not None and seen.device is None:
            self.thin_out(seen.person, seen.camera)

    def set_end(self, key: int, end: float, stored_at: float) -> None:
        query = "UPDATE sightings SET end_at = max(start_at, ?), stored_at = ? WHERE key = ?"
        self.run(query, end, stored_at, key)

    def set_times(self, key: int, start: float, end: float, recording: int | None) -> None:
        self.run(
            "UPDATE sightings SET start_at = ?, end_at = ?, recording = ?, stored_at = ? "
            "WHERE key = ?",
            *(start, end, recording, self.clock.now(), key),
        )

    def set_scrap(self, key: int, is_scrap: bool) -> None:
        self.run("UPDATE sightings SET is_scrap = ? WHERE key = ?", is_scrap, key)

    def set_crops_seen(self, key: int, count: int) -> None:
        self.run("UPDATE sightings SET crops_seen = ? WHERE key = ?", count, key)

    def replace_crops(self, key: int, jpegs: Sequence[bytes]) -> None:
        """Give a sighting other crops. The vectors of the old ones go too.

        A track keeps most of its crops from one update to the next. Those stay where they are, as
        a crop that is written again costs the disk five times its size.
        """
        self.run("UPDATE sightings SET stored_at = ? WHERE key = ?", self.clock.now(), key)
        self.keep_vectors(key, ())
        missing = deque(jpegs)
        for row, jpeg in self.run(
            "SELECT rowid, jpeg FROM crops WHERE sighting = ? ORDER BY 1", key
        ):
            if missing and jpeg == missing[0]:
                missing.popleft()
            else:
                self.run("DELETE FROM crops WHERE rowid = ?", row)
        for jpeg in missing:
            self.run("INSERT INTO crops VALUES (?, ?)", key, jpeg)

    def where(self, condition: str, *values: object) -> list[SightingRecord]:
        """The sightings that a piece of SQL selects."""
        rows = self.run(
            f"SELECT key, {_PERSON}, {_COLUMNS} FROM sightings "
            f"CROSS JOIN people ON person = number WHERE {condition}",
            *values,
        )
        return [SightingRecord(row[0], Person(*row[1:4]), *row[4:]) for row in rows]

    def sightings(self, keys: Iterable[int]) -> dict[int, SightingRecord]:
        """Those of them that still exist."""
        return {seen.key: seen for seen in self.where(f"key {AMONG}", listed(keys))}

    def sightings_of(
        self, person: Person, *, limit: int = -1, offset: int = 0
    ) -> list[SightingRecord]:
        """Theirs from any device, the newest first."""
        query = "person = ? ORDER BY start_at DESC, key LIMIT ? OFFSET ?"
        return self.where(query, person.number, limit, offset)

    def kept_of(self, person: Person) -> list[SightingRecord]:
        """Theirs that are more than history, the earliest first."""
        return self.where("person = ? AND is_kept = 1 ORDER BY start_at", person.number)

    def has_history(self, person: Person) -> bool:
        """Say whether any of their sightings has lost its vector."""
        query = "SELECT 1 FROM sightings WHERE person = ? AND is_kept = 0 LIMIT 1"
        return bool(self.one(query, person.number))

    def newest_tracks(self, limit: int, *, with_history: bool = False) -> list[SightingRecord]:
        """Those of every device that were stored last."""
        kept = "" if with_history else "is_kept AND "
        return self.where(f"{kept}+camera IS NOT NULL ORDER BY stored_at DESC LIMIT ?", limit)

    def keys_around(self, before: float, after: float, limit: int) -> list[int]:
        """Keys of the kept sightings that began just before one time, and just after another."""
        query = (
            "SELECT key FROM sightings WHERE is_kept AND start_at {} ? ORDER BY start_at {} LIMIT ?"
        )
        earlier = self.column(query.format("<=", "DESC"), before, limit)
        return earlier + self.column(query.format(">", "ASC"), after, limit)

    def keys_stored_since(self, stored_at: float) -> list[int]:
        return self.column("SELECT key FROM sightings WHERE stored_at >= ?", stored_at)

    def kept(self, keys: Iterable[int]) -> dict[int, SightingRecord]:
        """Those of them that are more than history."""
        return {seen.key: seen for seen in self.where(f"key {AMONG} AND +is_kept", listed(keys))}

    def newest(self, device: str | None, limit: int) -> list[int]:
        """Keys of what one device's cameras saw, but for tracks that await a site's word."""
        return self.column(
            "SELECT key FROM sightings WHERE device IS ? AND +camera IS NOT NULL AND is_kept "
            "AND at_site IS NOT 0 ORDER BY stored_at DESC LIMIT ?",
            *(device, limit),
        )

    def crops(self, key: int) -> list[bytes]:
        return self.column(f"SELECT {_JPEG} FROM crops WHERE sighting = ? ORDER BY rowid", key)

    def delete_crop(self, key: int, jpeg: bytes) -> None:
        self.run(f"DELETE FROM crops WHERE sighting = ? AND {_JPEG} = ?", key, jpeg)

    def crop_count(self, key: int) -> int:
        return self.one("SELECT count(*) FROM crops WHERE sighting = ?", key)

    def put_vector(self, key: int, prompts: str, vector: np.ndarray) -> None:
        """Store a sighting's vector, unless it has been deleted since, or become history."""
        self.run(
            "INSERT OR REPLACE INTO vectors "
            "SELECT key, ?, ? FROM sightings WHERE key = ? AND is_kept",
            *(prompts, vector.astype("<f2").tobytes(), key),
        )

    def vectors(
        self, keys: Sequence[int], prompts: str
    ) -> Iterable[tuple[SightingRecord, np.ndarray]]:
        """Give the sightings that have a vector from these prompts, in order, with it."""
        query = f"SELECT sighting, vector FROM vectors WHERE sighting {AMONG} AND prompts = ?"
        for page in pages(keys):
            with self.lock:
                stored = self.sightings(page)
                found = dict(self.run(query, listed(page), prompts))
            for key in page:
                if key in found and key in stored:
                    yield stored[key], np.frombuffer(found[key], "<f2").astype(np.float32)

    def with_vectors(self, prompts: str) -> list[int]:
        return self.column("SELECT sighting FROM vectors WHERE prompts = ?", prompts)

    def embedded(self, prompts: str) -> list[tuple[int, str | None]]:
        """List the keys and views of those with a vector from these prompts, the newest first."""
        return self.run(
            "SELECT key, ifnull(device || '/', '') || camera FROM vectors "
            "CROSS JOIN sightings ON key = sighting WHERE prompts = ? ORDER BY stored_at DESC",
            prompts,
        )

    def without_vectors(self, prompts: str) -> list[int]:
        """Keys of those that have crops and lack that vector: enrolments, then the newest."""
        return self.column(
            "SELECT key FROM sightings WHERE is_kept AND held_by IS NULL AND NOT EXISTS "
            "(SELECT 1 FROM vectors WHERE sighting = key AND prompts = ?) AND EXISTS "
            "(SELECT 1 FROM crops WHERE sighting = key) "
            "ORDER BY camera IS NOT NULL, stored_at DESC",
            prompts,
        )

    def drop_damaged_vectors(self, width: int) -> None:
        """Delete vectors of another size. They are then made again from their crops."""
        query = "SELECT rowid FROM vectors WHERE typeof(vector) != 'blob' OR length(vector) != ?"
        for page in pages(self.column(query, 2 * width)):
            with self.transaction(is_urgent=True):
                self.run(f"DELETE FROM vectors WHERE rowid {AMONG}", listed(page))

    def keep_vectors(self, key: int, prompts: Collection[str]) -> None:
        query = f"DELETE FROM vectors WHERE sighting = ? AND prompts NOT {AMONG}"
        self.run(query, key, listed(prompts))

    def drop_vectors(self, *, but: Collection[str]) -> bool:
        """Delete a page of the vectors from all prompts but some. Return whether there were any."""
        with self.transaction(is_urgent=True):
            self.run(
                "DELETE FROM vectors WHERE rowid IN "
                f"(SELECT rowid FROM vectors WHERE prompts NOT {AMONG} LIMIT ?)",
                *(listed(but), _PAGE // 2),
            )
            return bool(self.one("SELECT changes()"))

    def delete(self, keys: Iterable[int]) -> None:
        self.run(f"DELETE FROM sightings WHERE key {AMONG}", listed(keys))

    def make_history(self, keys: Collection[int]) -> None:
        """Take their crops and vectors away."""
        for table in ("crops", "vectors"):
            self.run(f"DELETE FROM {table} WHERE sighting {AMONG}", listed(keys))
        self.run(f"UPDATE sightings SET is_kept = 0 WHERE key {AMONG}", listed(keys))

    def thin_out(self, person: Person, camera: str) -> None:
        """Leave crops and vectors to only their newest sightings on a camera."""
        older = self.column(
            "SELECT key FROM sightings WHERE person = ? AND is_kept = 1 AND +device IS NULL "
            "AND +camera = ? ORDER BY stored_at DESC LIMIT -1 OFFSET ?",
            *(person.number, camera, SIGHTINGS_PER_CAMERA),
        )
        if older:
            self.make_history(older)


def pages(keys: Sequence[int]) -> Iterator[Sequence[int]]:
    return (keys[start : start + _PAGE] for start in range(0, len(keys), _PAGE))
