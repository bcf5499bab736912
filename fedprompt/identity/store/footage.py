"""How far each video file has been counted, so that running it again counts nothing twice.

A run that was stopped goes on from its last quiet moment. One over a file that was finished
replaces what the earlier one stored. A track has the same key in every run, so it keeps its person
and any corrections. Those that the new run does not find are deleted at its end.
"""

import math
from collections.abc import Sequence

from fedprompt.identity.store import passages, spool
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import drop_if_unseen
from fedprompt.protocol.sync import Parcel
from fedprompt.protocol.tracks import Passage, TrackUpdate

# What a row of `filmed` is: since the last quiet moment, before it, or of an earlier run.
_RECENT, _DONE, _SUPERSEDED = range(3)


def begin(database: Database, footage: int, *, from_start: bool) -> float:
    """Say after how many seconds of a file a run is to begin."""
    now = database.clock.now()
    with database.transaction():
        database.run("INSERT OR IGNORE INTO footage VALUES (?, 0, 0, ?)", footage, now)
        database.run(
            "UPDATE footage SET tallied_s = max(tallied_s, done_s) "
            "WHERE number = ? AND stored_at < ?",
            *(footage, now - database.retention_s),
        )
        done_s = database.one("SELECT done_s FROM footage WHERE number = ?", footage)
        if from_start or done_s == math.inf:
            done_s = 0.0
            query = "UPDATE footage SET done_s = 0, stored_at = ? WHERE number = ?"
            database.run(query, now, footage)
            passages.drop_unmatched_of(database, footage)
            spool.post(database, Parcel(rerun=footage))
        database.run(
            "UPDATE filmed SET state = ? WHERE footage = ? AND (? OR state = ?)",
            *(_SUPERSEDED, footage, not done_s, _RECENT),
        )
    return done_s


def note_track(database: Database, track: TrackUpdate) -> None:
    """Record whose file a sighting is from. An earlier run's passages make way for this one's."""
    if track.footage is None:
        return
    is_new = not database.one("SELECT 1 FROM filmed WHERE sighting = ?", track.key)
    database.run("REPLACE INTO filmed VALUES (?, ?, ?)", track.key, track.footage, _RECENT)
    database.run("DELETE FROM passages WHERE sighting = ?", track.key)
    if is_new and _is_tallied(database, track.footage):
        database.run("UPDATE sightings SET is_tallied = 1 WHERE key = ?", track.key)


def note_progress(
    database: Database, footage: int, seconds: float, unmatched: Sequence[Passage]
) -> list[int]:
    """Store how far a run has come. At the end, delete what it has superseded, and give the keys.

    The passages of tracks that had no person come only now, as nothing else would tell them from
    those of an earlier run.
    """
    with database.transaction():
        if not _is_tallied(database, footage):
            passages.store_unmatched(database, unmatched, footage)
        query = "UPDATE filmed SET state = ? WHERE footage = ? AND state = ?"
        database.run(query, _DONE, footage, _RECENT)
        database.run("UPDATE footage SET done_s = ? WHERE number = ?", seconds, footage)
        if seconds < math.inf:
            return []
        query = "SELECT sighting FROM filmed WHERE footage = ? AND state = ?"
        superseded = database.sightings(database.column(query, footage, _SUPERSEDED))
        database.delete(superseded)
        drop_if_unseen(database, (seen.person.number for seen in superseded.values()))
        database.queue(*(seen.person for seen in superseded.values()))
        if superseded:
            spool.post(database, Parcel(withdrawn=list(superseded)))
        return list(superseded)


def _is_tallied(database: Database, footage: int) -> bool:
    """Whether the run is within a part that has expired, and so lives on in the hourly counts."""
    return bool(database.one("SELECT done_s < tallied_s FROM footage WHERE number = ?", footage))
