"""Reading and writing a gallery's people, sightings, crops and vectors."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.clock import RetentionClock
from fedprompt.identity.connection import AMONG, Connection, listed
from fedprompt.identity.limits import DEFAULT_RETENTION_S, LARGEST_NUMBER, SIGHTINGS_PER_CAMERA
from fedprompt.identity.sightings import Stored, new_fleet_id
from fedprompt.protocol.tracks import Person

_JPEG = "CAST(ifnull(jpeg, '') AS BLOB)"  # bytes, even from a damaged row
_PERSON = "number, fleet_id, name"
_COLUMNS = "device, camera, stored_at, start_at, end_at, recording, is_confirmed, moves"
_PAGE = 1000  # rows read at once, so that other threads get their turn

Embedded = tuple[int, int, str | None]  # a sighting's key, its person's number, and its view


class NotFoundError(FedPromptError):
    """What was asked for is not in the gallery, or no longer."""


class NoSuchPersonError(NotFoundError):
    """The number was never given out, or its person has expired or been forgotten."""


class Database(Connection):
    """A gallery's file."""

    @cached_property
    def clock(self) -> RetentionClock:
        """What `stored_at` is measured by."""
        return RetentionClock(self)

    @property
    def retention_s(self) -> float:
        return float(self.setting("retention_s") or DEFAULT_RETENTION_S)

    def person(self, fleet_id: str | None = None) -> Person:
        """The one with this id, who is added if need be."""
        fleet_id = fleet_id or new_fleet_id()
        if not self.one("SELECT 1 FROM people WHERE fleet_id = ?", fleet_id):
            self.run("INSERT INTO people (fleet_id) VALUES (?)", fleet_id)
        return Person(*self.run(f"SELECT {_PERSON} FROM people WHERE fleet_id = ?", fleet_id)[0])

    def numbered(self, number: int) -> Person:
        """The number may be one that a merge has retired."""
        query = (
            f"SELECT {_PERSON} FROM people WHERE number = "
            "ifnull((SELECT person FROM aliases WHERE number = ?1), ?1)"
        )
        if 0 < number <= LARGEST_NUMBER and (rows := self.run(query, number)):
            return Person(*rows[0])
        raise NoSuchPersonError(f"The gallery has no person {number}. List it to see the numbers.")

    def named(self, name: str) -> Person | None:
        """A no-break space is as good as a plain one, since nobody can see which was typed."""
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
        """The sightings that they have now stay theirs."""
        query = "UPDATE sightings SET is_confirmed = 1 WHERE person = ? AND +device IS NULL"
        self.run(query, person.number)

    def confirm_sightings(self, keys: Iterable[int]) -> None:
        self.run(f"UPDATE sightings SET is_confirmed = 1 WHERE key {AMONG}", listed(keys))

    def queue(self, *people: Person) -> None:
        """For a review, as there is news of them. A gallery with a threshold has no reviews."""
        if not self.setting("threshold"):
            self.run(
                "INSERT OR IGNORE INTO pending (person) SELECT number FROM people "
                f"WHERE number {AMONG}",
                listed(person.number for person in people),
            )

    def queue_seen_since(self, stored_at: float) -> None:
        if not self.setting("threshold"):
            query = "INSERT OR IGNORE INTO pending (person) SELECT person FROM sightings"
            self.run(f"{query} WHERE stored_at >= ?", stored_at)

    def people(self) -> list[tuple[Person, int, float | None]]:
        """With how many sightings each has, and the time of the last."""
        rows = self.run(
            f"SELECT {_PERSON}, count(key), max(end_at) FROM people "
            "LEFT JOIN sightings ON person = number GROUP BY number"
        )
        return [(Person(*row[:3]), row[3], row[4]) for row in rows]

    def add(self, seen: Stored, jpegs: Sequence[bytes] = ()) -> None:
        self.run(
            f"INSERT INTO sightings (key, person, {_COLUMNS}) VALUES (?,?,?,?,?,?,?,?,?,?)",
            *(seen.key, seen.person.number, seen.device, seen.camera, seen.stored_at),
            *(seen.start, seen.end, seen.recording, seen.is_confirmed, seen.moves),
        )
        for jpeg in jpegs:
            self.run("INSERT INTO crops VALUES (?, ?)", seen.key, jpeg)
        if seen.camera is not None and seen.device is None:
            self._thin_out(seen.person, seen.camera)

    def set_end(self, key: int, end: float, stored_at: float) -> None:
        query = "UPDATE sightings SET end_at = max(start_at, ?), stored_at = ? WHERE key = ?"
        self.run(query, end, stored_at, key)

    def replace_crops(
        self, key: int, jpegs: Sequence[bytes], stored_at: float, keeping: Collection[str] = ()
    ) -> None:
        """The vectors of the old ones go too, but for those from the prompts in `keeping`."""
        self.run("UPDATE sightings SET stored_at = ? WHERE key = ?", stored_at, key)
        self.run("DELETE FROM crops WHERE sighting = ?", key)
        self.keep_vectors(key, keeping)
        for jpeg in jpegs:
            self.run("INSERT INTO crops VALUES (?, ?)", key, jpeg)

    def where(self, condition: str, *values: object) -> list[Stored]:
        """The sightings that a piece of SQL selects."""
        rows = self.run(
            f"SELECT key, {_PERSON}, {_COLUMNS} FROM sightings "
            f"CROSS JOIN people ON person = number WHERE {condition}",
            *values,
        )
        return [Stored(row[0], Person(*row[1:4]), *row[4:]) for row in rows]

    def sightings(self, keys: Iterable[int]) -> dict[int, Stored]:
        """Those of them that still exist."""
        return {seen.key: seen for seen in self.where(f"key {AMONG}", listed(keys))}

    def own_sightings(self, person: Person) -> list[Stored]:
        """Without those of other devices."""
        return self.where("person = ? AND +device IS NULL", person.number)

    def kept(self, keys: Iterable[int]) -> dict[int, Stored]:
        """Those of them that are more than history."""
        return {seen.key: seen for seen in self.where(f"key {AMONG} AND +is_kept", listed(keys))}

    def newest(self, device: str | None, limit: int) -> list[int]:
        """Keys of what one device's cameras saw."""
        return self.column(
            "SELECT key FROM sightings WHERE device IS ? AND +camera IS NOT NULL AND is_kept "
            "ORDER BY stored_at DESC LIMIT ?",
            *(device, limit),
        )

    def newest_with_states(self, limit: int) -> dict[int, tuple[str, float]]:
        """This device's, each with what tells whether it has changed."""
        rows = self.run(
            "SELECT key, fleet_id, stored_at FROM sightings CROSS JOIN people ON person = number "
            "WHERE device IS NULL AND +camera IS NOT NULL AND is_kept "
            "ORDER BY stored_at DESC LIMIT ?",
            limit,
        )
        return {key: (fleet_id, stored_at) for key, fleet_id, stored_at in rows}

    def peers(self) -> list[str]:
        return list(filter(None, self.column("SELECT DISTINCT device FROM sightings")))

    def crops(self, key: int) -> list[bytes]:
        return self.column(f"SELECT {_JPEG} FROM crops WHERE sighting = ? ORDER BY rowid", key)

    def delete_crop(self, key: int, jpeg: bytes) -> None:
        self.run(f"DELETE FROM crops WHERE sighting = ? AND {_JPEG} = ?", key, jpeg)

    def crop_count(self, key: int) -> int:
        return self.one("SELECT count(*) FROM crops WHERE sighting = ?", key)

    def put_vector(self, key: int, prompts: str, vector: np.ndarray) -> None:
        """Nothing happens if the sighting has been deleted since, or become history."""
        self.run(
            "INSERT OR REPLACE INTO vectors "
            "SELECT key, ?, ? FROM sightings WHERE key = ? AND is_kept",
            *(prompts, vector.astype("<f2").tobytes(), key),
        )

    def vectors(self, keys: Sequence[int], prompts: str) -> Iterable[tuple[Stored, np.ndarray]]:
        """Of those sightings that have one from these prompts, in order."""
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

    def having_vectors(self, keys: Iterable[int], prompts: str) -> set[int]:
        query = f"SELECT sighting FROM vectors WHERE sighting {AMONG} AND prompts = ?"
        return set(self.column(query, listed(keys), prompts))

    def embedded(self, prompts: str) -> list[Embedded]:
        """The sightings that have a vector from these prompts, the newest first."""
        return self.run(
            "SELECT key, person, ifnull(device || '/', '') || camera FROM vectors "
            "CROSS JOIN sightings ON key = sighting WHERE prompts = ? ORDER BY stored_at DESC",
            prompts,
        )

    def without_vectors(self, prompts: str) -> tuple[list[int], list[int]]:
        """Enrolments and tracks that have crops, the newest first."""
        rows = self.run(
            "SELECT key, camera IS NULL FROM sightings WHERE is_kept AND NOT EXISTS "
            "(SELECT 1 FROM vectors WHERE sighting = key AND prompts = ?) AND EXISTS "
            "(SELECT 1 FROM crops WHERE sighting = key) ORDER BY stored_at DESC",
            prompts,
        )
        enrolments = [key for key, is_enrolment in rows if is_enrolment]
        return enrolments, [key for key, is_enrolment in rows if not is_enrolment]

    def drop_damaged_vectors(self, width: int) -> None:
        """They are then made again from their crops."""
        query = "SELECT rowid FROM vectors WHERE typeof(vector) != 'blob' OR length(vector) != ?"
        for page in pages(self.column(query, 2 * width)):
            with self.transaction(is_urgent=True):
                self.run(f"DELETE FROM vectors WHERE rowid {AMONG}", listed(page))

    def keep_vectors(self, key: int, prompts: Collection[str]) -> None:
        query = f"DELETE FROM vectors WHERE sighting = ? AND prompts NOT {AMONG}"
        self.run(query, key, listed(prompts))

    def drop_old_vectors(self, used: Iterable[str], retired: Iterable[str], limit: int) -> int:
        """Return how many. Another device's go only if `retired`, as they may be ahead of ours."""
        self.run(
            "DELETE FROM vectors WHERE rowid IN (SELECT vectors.rowid FROM vectors "
            f"CROSS JOIN sightings ON key = sighting WHERE prompts NOT {AMONG} "
            f"AND (device IS NULL OR prompts {AMONG}) LIMIT ?)",
            *(listed(used), listed(retired), limit),
        )
        return self.one("SELECT changes()")

    def delete(self, keys: Iterable[int]) -> None:
        self.run(f"DELETE FROM sightings WHERE key {AMONG}", listed(keys))

    def make_history(self, keys: Collection[int]) -> None:
        """They lose their crops and vectors."""
        for table in ("crops", "vectors"):
            self.run(f"DELETE FROM {table} WHERE sighting {AMONG}", listed(keys))
        self.run(f"UPDATE sightings SET is_kept = 0 WHERE key {AMONG}", listed(keys))

    def _thin_out(self, person: Person, camera: str) -> None:
        older = self.column(
            "SELECT key FROM sightings WHERE person = ? AND is_kept = 1 AND +device IS NULL "
            "AND +camera = ? ORDER BY stored_at DESC LIMIT -1 OFFSET ?",
            *(person.number, camera, SIGHTINGS_PER_CAMERA),
        )
        if older:
            self.make_history(older)


def pages(keys: Sequence[int]) -> Iterator[Sequence[int]]:
    return (keys[start : start + _PAGE] for start in range(0, len(keys), _PAGE))
