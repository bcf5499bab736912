"""Events that wait for their receivers.

They name people, so they lie in the gallery's file, where one transaction forgets a person whole.
An event is its sighting's, and so that of whoever has the sighting by then.
"""

import json
from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fedprompt.identity.store.connection import AMONG, listed
from fedprompt.identity.store.database import Database
from fedprompt.protocol.event_records import without_names

MAX_WAITING = 100_000
MAX_UNSTORED = 10_000  # that wait in memory while the disk is full

LASTING = -1  # in place of a sighting: the event of an erasure, which neither expires nor gives way

_PASSING = f"sighting IS NOT {LASTING}"
_COLUMNS = "turn, stored_at, fleet_id, sighting, body"
_DELETED_AT_ONCE = 1000  # which fits the gallery's reserve


class Queued(NamedTuple):
    """One event in the outbox."""

    turn: int
    stored_at: float
    fleet_id: str | None
    sighting: int | None
    body: str


class Outbox:
    """One queue, in which each receiver has its place. Safe from any thread.

    A receiver that is new gets all that still waits, so mending a URL loses nothing. One that has
    taken events before, and is left out of a run, keeps its place until its next event expires.
    """

    def __init__(self, database: Database, receivers: Collection[str]) -> None:
        self.dropped = 0  # for lack of room, before every receiver had them
        self._database = database
        stored = dict(database.run("SELECT receiver, turn FROM delivered"))
        self._delivered = {receiver: stored.get(receiver, 0) for receiver in receivers}
        self._absent = {
            name: turn for name, turn in stored.items() if turn and name not in receivers
        }
        self._saved = stored
        self._last_turn = max([database.one("SELECT max(turn) FROM outbox") or 0, *stored.values()])
        self._unstored = deque[Queued](maxlen=MAX_UNSTORED)

    def add(self, body: str, fleet_id: str | None, sighting: int | None) -> None:
        """It is in memory only, until `store`."""
        with self._database.lock:
            self._last_turn += 1
            self.dropped += len(self._unstored) == MAX_UNSTORED
            now = self._database.clock.now()
            self._unstored.append(Queued(self._last_turn, now, fleet_id, sighting, body))

    def store(self) -> None:
        """After an error, the events are still delivered from memory, and can be stored later."""
        database = self._database
        with database.lock:
            with database.transaction():
                for queued in filter(None, map(self._vetted, self._unstored)):
                    database.run(f"REPLACE INTO outbox ({_COLUMNS}) VALUES (?,?,?,?,?)", *queued)
                limits = min(self._delivered.values()), self._last_turn - MAX_WAITING
                query = f"SELECT count(*) FROM outbox WHERE turn > ? AND turn <= ? AND {_PASSING}"
                dropped = database.one(query, *limits)
                database.run(f"DELETE FROM outbox WHERE turn <= ? AND {_PASSING}", limits[1])
            self.dropped += dropped
            self._unstored.clear()

    def next_for(self, receiver: str) -> Queued | None:
        return self.next_after(self._delivered[receiver])

    def next_after(self, turn: int) -> Queued | None:
        query = (
            f"SELECT {_COLUMNS} FROM outbox WHERE turn > ? "
            f"AND (stored_at >= ? OR NOT {_PASSING}) ORDER BY turn LIMIT 1"
        )
        with self._database.lock:
            if rows := self._database.run(query, turn, _cutoff(self._database)):
                return Queued(*rows[0])
            later = (queued for queued in self._unstored if queued.turn > turn)
            return next(filter(None, map(self._vetted, later)), None)

    def count_for(self, receiver: str) -> int:
        with self._database.lock:
            turn = self._delivered[receiver]
            stored = self._database.one("SELECT count(*) FROM outbox WHERE turn > ?", turn)
            return stored + sum(queued.turn > turn for queued in self._unstored)

    def mark_delivered(self, receiver: str, queued: Queued) -> None:
        """A kill before the next `save_progress` has it sent again."""
        with self._database.lock:
            self._delivered[receiver] = queued.turn

    def save_progress(self) -> None:
        """Note each receiver's place, and delete what all of them have."""
        database = self._database
        with database.lock:
            if self._delivered | self._absent == self._saved:
                return
            oldest = database.one(f"SELECT min(turn) FROM outbox WHERE {_PASSING}") or 0
            self._absent = {name: turn for name, turn in self._absent.items() if turn + 1 >= oldest}
            places = self._delivered | self._absent
            through = min(places.values())
            while self._unstored and self._unstored[0].turn <= through:
                self._unstored.popleft()
            _delete_where(database, "turn <= ?", through, may_wait=True)
            with database.transaction(is_urgent=True, may_wait=True):
                database.run("DELETE FROM delivered")
                for receiver, turn in places.items():
                    database.run("INSERT INTO delivered VALUES (?, ?)", receiver, turn)
            self._saved = places

    def _vetted(self, queued: Queued) -> Queued | None:
        """Do to one that is not yet stored what any erasure or expiry since would have done."""
        database = self._database
        is_erased = database.one("SELECT 1 FROM erased WHERE sighting = ?", queued.sighting)
        if is_erased or queued.stored_at < _cutoff(database):
            return None
        if not database.one("SELECT 1 FROM forgotten WHERE fleet_id = ?", queued.fleet_id):
            return queued
        if not database.one("SELECT 1 FROM sightings WHERE key = ?", queued.sighting):
            return None
        return queued._replace(body=without_names(queued.body))


def erase_events(
    database: Database, keys: Iterable[int], fleet_ids: Iterable[str], name: str | None
) -> int:
    """Delete the events of these sightings, and count them.

    A track that was once taken for that person keeps its events, without the name.
    """
    among = listed(fleet_ids)
    database.run(
        f"DELETE FROM outbox WHERE sighting {AMONG} OR (fleet_id {AMONG} "
        "AND NOT EXISTS (SELECT 1 FROM sightings WHERE key = sighting))",
        *(listed(keys), among),
    )
    count = database.one("SELECT changes()")
    named = [f'"{key}": {json.dumps(name)}' for key in ("name", "possibly")] if name else []
    # Only a name needs every event to be read.
    query = f"SELECT turn, body FROM outbox WHERE fleet_id {AMONG}" + " OR instr(body, ?)" * len(
        named
    )
    for turn, body in database.run(query, among, *named):
        database.run("UPDATE outbox SET body = ? WHERE turn = ?", without_names(body), turn)
    return count


def expire_events(database: Database) -> None:
    _delete_where(database, f"stored_at < ? AND {_PASSING}", _cutoff(database))


def _cutoff(database: Database) -> float:
    return database.clock.now() - database.retention_s


def _delete_where(
    database: Database, condition: str, value: float, *, may_wait: bool = False
) -> None:
    query = f"SELECT turn FROM outbox WHERE {condition} LIMIT {_DELETED_AT_ONCE}"
    while turns := database.column(query, value):
        with database.transaction(is_urgent=True, may_wait=may_wait):
            database.run(f"DELETE FROM outbox WHERE turn {AMONG}", listed(turns))
