"""What a gallery stores. A sighting is one track, or one enrolment, with a few crops."""

import json
import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.gallery.connection import Connection
from fedprompt.edge_runtime.gallery.limits import (
    DEFAULT_RETENTION_S,
    MAX_HEARD_ERASURES,
    MAX_SIGHTINGS,
    SIGHTINGS_PER_CAMERA,
)

_AMONG = "IN (SELECT value FROM json_each(?))"
_JPEG = "CAST(ifnull(jpeg, '') AS BLOB)"  # bytes, even from a damaged row
_PAGE = 2000  # rows read at once, so that other threads get their turn


class NoSuchPersonError(FedPromptError):
    pass


@dataclass(frozen=True)
class Person:
    number: int  # in this gallery, and never used again
    fleet_id: str  # the same on devices that share sightings
    name: str | None


@dataclass(frozen=True)
class Stored:
    key: int
    person: Person
    device: str | None  # None for this one
    camera: str | None  # None for an enrolment
    seen_at: float

    @property
    def view(self) -> str | None:
        return self.camera if self.device is None else f"{self.device}/{self.camera}"


class Database(Connection):
    def setting(self, name: str) -> str | bytes | float | None:
        return self.one("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: str | bytes | float | None) -> None:
        self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)

    @property
    def retention_s(self) -> float:
        return float(self.setting("retention_s") or DEFAULT_RETENTION_S)

    def person(self, fleet_id: str | None = None) -> Person:
        """The one with this id, who is added if need be."""
        fleet_id = fleet_id or _new_fleet_id()
        if not self.one("SELECT 1 FROM people WHERE fleet_id = ?", fleet_id):
            self.run("INSERT INTO people (fleet_id) VALUES (?)", fleet_id)
        return Person(*self.run("SELECT * FROM people WHERE fleet_id = ?", fleet_id)[0])

    def numbered(self, number: int) -> Person:
        if 0 < number < 2**63 and (
            rows := self.run("SELECT * FROM people WHERE number = ?", number)
        ):
            return Person(*rows[0])
        raise NoSuchPersonError(f"The gallery has no person {number}. List it to see the numbers.")

    def named(self, name: str) -> Person | None:
        rows = self.run("SELECT * FROM people WHERE name = ?", name)
        return Person(*rows[0]) if rows else None

    def rename(self, person: Person, name: str) -> Person:
        self.run("UPDATE people SET name = ? WHERE number = ?", name, person.number)
        return self.numbered(person.number)

    def people(self) -> list[tuple[Person, int, float | None]]:
        """With how many sightings each has, and the time of the last."""
        rows = self.run(
            "SELECT people.*, count(key), max(seen_at) FROM people "
            "LEFT JOIN sightings ON person = number GROUP BY number"
        )
        return [(Person(*row[:3]), row[3], row[4]) for row in rows]

    def add(self, seen: Stored, jpegs: Sequence[bytes] = (), beside: Collection[int] = ()) -> None:
        key, place = seen.key, (seen.person.number, seen.device, seen.camera)
        self.run("INSERT INTO sightings VALUES (?, ?, ?, ?, ?)", key, *place, seen.seen_at)
        for jpeg in jpegs:
            self.run("INSERT INTO crops VALUES (?, ?)", key, jpeg)
        self.run(
            f"INSERT INTO together SELECT ?, key FROM sightings WHERE key {_AMONG}",
            *(key, _listed(beside)),
        )
        if seen.camera is not None:
            self.run(
                "DELETE FROM sightings WHERE key IN (SELECT key FROM sightings WHERE person = ? "
                "AND +device IS ? AND camera = ? ORDER BY seen_at DESC LIMIT -1 OFFSET ?)",
                *(*place, SIGHTINGS_PER_CAMERA),
            )

    def sightings(self, keys: Iterable[int]) -> dict[int, Stored]:
        """Those of them that still exist."""
        rows = self.run(
            "SELECT key, people.*, device, camera, seen_at FROM sightings "
            f"JOIN people ON person = number WHERE key {_AMONG}",
            _listed(keys),
        )
        return {row[0]: Stored(row[0], Person(*row[1:4]), *row[4:]) for row in rows}

    def newest(self, device: str | None, limit: int) -> list[int]:
        """Keys of what one device's cameras saw."""
        return self._keys(
            "SELECT key FROM sightings WHERE device IS ? AND camera IS NOT NULL "
            "ORDER BY seen_at DESC LIMIT ?",
            *(device, limit),
        )

    def peers(self) -> list[str]:
        return [row[0] for row in self.run("SELECT DISTINCT device FROM sightings") if row[0]]

    def crops(self, key: int) -> list[bytes]:
        rows = self.run(f"SELECT {_JPEG} FROM crops WHERE sighting = ? ORDER BY rowid", key)
        return [row[0] for row in rows]

    def delete_crop(self, key: int, jpeg: bytes) -> None:
        self.run(f"DELETE FROM crops WHERE sighting = ? AND {_JPEG} = ?", key, jpeg)

    def crop_count(self, key: int) -> int:
        return self.one("SELECT count(*) FROM crops WHERE sighting = ?", key)

    def pairs_seen_together(self, limit: int) -> list[tuple[int, int]]:
        return self.run("SELECT * FROM together ORDER BY rowid DESC LIMIT ?", limit)

    def put_vector(self, key: int, prompts: str, vector: np.ndarray) -> None:
        """Nothing happens if the sighting has been deleted since."""
        self.run(
            "INSERT OR REPLACE INTO vectors SELECT key, ?, ? FROM sightings WHERE key = ?",
            *(prompts, vector.astype("<f2").tobytes(), key),
        )

    def vectors(self, keys: Sequence[int], prompts: str) -> Iterable[tuple[Stored, np.ndarray]]:
        """Of those sightings that have one from these prompts, in order."""
        for start in range(0, len(keys), _PAGE):
            page = keys[start : start + _PAGE]
            with self.lock:
                stored = self.sightings(page)
                query = (
                    f"SELECT sighting, vector FROM vectors WHERE sighting {_AMONG} AND prompts = ?"
                )
                found = dict(self.run(query, _listed(page), prompts))
            for key in page:
                if key in found and key in stored:
                    yield stored[key], np.frombuffer(found[key], "<f2").astype(np.float32)

    def with_vectors(self, prompts: str) -> list[int]:
        return self._keys("SELECT sighting FROM vectors WHERE prompts = ?", prompts)

    def without_vectors(self, prompts: str) -> list[int]:
        """Of those that have crops."""
        return self._keys(
            "SELECT key FROM sightings WHERE EXISTS "
            "(SELECT 1 FROM crops WHERE sighting = key) AND NOT EXISTS "
            "(SELECT 1 FROM vectors WHERE sighting = key AND prompts = ?)",
            prompts,
        )

    def drop_damaged_vectors(self, width: int) -> None:
        """They are then made again from their crops."""
        self.run(
            "DELETE FROM vectors WHERE typeof(vector) != 'blob' OR length(vector) != ?", 2 * width
        )

    def keep_vectors(self, key: int, prompts: Sequence[str]) -> None:
        query = f"DELETE FROM vectors WHERE sighting = ? AND prompts NOT {_AMONG}"
        self.run(query, key, json.dumps(prompts))

    def drop_old_vectors(self, old: str, new: str) -> None:
        """Another device's may be ahead of ours, and cannot be made again here."""
        self.run(
            "DELETE FROM vectors WHERE prompts = ? OR (prompts != ? AND sighting IN "
            "(SELECT key FROM sightings WHERE device IS NULL))",
            *(old, new),
        )

    def forget(self, number: int) -> None:
        """Their fleet id is kept for good, since another device may be away for any time."""
        with self.transaction():
            fleet_id = self.numbered(number).fleet_id
            self.run("DELETE FROM people WHERE number = ?", number)
            self.run("INSERT OR REPLACE INTO forgotten VALUES (?, ?, 1)", fleet_id, time.time())

    def forgotten(self, limit: int = -1) -> list[str]:
        """Fleet ids that were forgotten here or elsewhere, the newest first."""
        query = "SELECT fleet_id FROM forgotten ORDER BY rowid DESC LIMIT ?"
        return [row[0] for row in self.run(query, limit)]

    def last_forgotten_row(self) -> int:
        """It grows with each erasure, whatever the clock does."""
        return self.one("SELECT max(rowid) FROM forgotten") or 0

    def forgotten_here(self, *, after: int, through: int) -> list[str]:
        query = "SELECT fleet_id FROM forgotten WHERE is_ours AND rowid > ? AND rowid <= ?"
        return [row[0] for row in self.run(query, after, through)]

    def is_forgotten(self, fleet_id: str) -> bool:
        return bool(self.one("SELECT 1 FROM forgotten WHERE fleet_id = ?", fleet_id))

    def follow_forgetting(self, fleet_ids: Iterable[str]) -> bool:
        """Apply other devices' erasures, and return whether anyone here was among them.

        Someone who is enrolled here stays, under a new fleet id. An unknown id is recorded too,
        as its sightings may be yet to come.
        """
        listed = json.dumps(list(fleet_ids))
        with self.transaction():
            query = "INSERT OR IGNORE INTO forgotten SELECT value, ?, 0 FROM json_each(?)"
            self.run(query, time.time(), listed)
            if self.one("SELECT changes()"):
                self.run(
                    "DELETE FROM forgotten WHERE rowid IN (SELECT rowid FROM forgotten "
                    "WHERE NOT is_ours ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                    MAX_HEARD_ERASURES,
                )
            numbers = self._keys(f"SELECT number FROM people WHERE fleet_id {_AMONG}", listed)
            for number in numbers:
                self.run("DELETE FROM sightings WHERE person = ? AND camera IS NOT NULL", number)
                self.run("DELETE FROM people WHERE number = ? AND name IS NULL", number)
                self.run("UPDATE people SET fleet_id = ? WHERE number = ?", _new_fleet_id(), number)
        return bool(numbers)

    def delete(self, keys: Iterable[int]) -> None:
        self.run(f"DELETE FROM sightings WHERE key {_AMONG}", _listed(keys))

    def expire(self, *, trusts_clock: bool = False) -> None:
        now = time.time()
        with self.transaction():
            if trusts_clock:  # then it was set back, and these would outlive their retention
                self.run("UPDATE sightings SET seen_at = ?1 WHERE seen_at > ?1", now)
            self.run(
                "DELETE FROM sightings WHERE seen_at < ? AND camera IS NOT NULL",
                now - self.retention_s,
            )
            if self.one("SELECT count(*) FROM sightings") > MAX_SIGHTINGS:
                self.run(
                    "DELETE FROM sightings WHERE key IN (SELECT key FROM sightings "
                    "WHERE camera IS NOT NULL ORDER BY seen_at DESC LIMIT -1 OFFSET ?)",
                    MAX_SIGHTINGS,
                )
            self.run("DELETE FROM people WHERE number NOT IN (SELECT person FROM sightings)")

    def _keys(self, query: str, *values: object) -> list[int]:
        return [row[0] for row in self.run(query, *values)]


def new_key() -> int:
    """Random, so that it is unique among devices too."""
    return secrets.randbits(62)


def _new_fleet_id() -> str:
    return secrets.token_hex(8)


def _listed(keys: Iterable[int]) -> str:
    return json.dumps([int(key) for key in keys])
