"""Giving each track a person at once, and revising that as evidence arrives."""

from collections.abc import Callable, Collection

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.identity import doubts
from fedprompt.identity.connection import AMONG, listed
from fedprompt.identity.database import Database
from fedprompt.identity.fitting import SiteModel, fit
from fedprompt.identity.index import EmbeddingIndex
from fedprompt.identity.neighbourhood import Neighbourhood, Neighbours
from fedprompt.identity.proposals import Proposal, proposals
from fedprompt.identity.regrouping import can_merge, can_move, merge, move
from fedprompt.identity.searching import Found, search
from fedprompt.identity.sightings import Revision, Stored
from fedprompt.identity.together import clashes, people_with
from fedprompt.protocol.tracks import Person

_TRACKS_LEARNT_FROM = 1500  # the newest
_REFIT_AFTER = 1 / 8  # of those
_YOUNG_UP_TO = 4 * _TRACKS_LEARNT_FROM  # sightings
_MAX_SWEEPS = 4  # in a row
_QUEUE_EVERYONE = "INSERT OR IGNORE INTO pending (person) SELECT number FROM people"


class Association:
    """Decides by odds, unless the gallery has a threshold. Hold the database's lock throughout."""

    def __init__(self, database: Database, index: Callable[[], EmbeddingIndex]) -> None:
        self._database = database
        self._index = index
        self._fitted: tuple[EmbeddingIndex, SiteModel] | None = None
        self._refit_at = 0
        self._sweeps_left = 0
        self._has_regrouped = False  # since the last sweep began

    @property
    def threshold(self) -> float | None:
        stored = self._database.setting("threshold")
        return float(stored) if stored else None

    @property
    def pending(self) -> int:
        """How many people wait for a review."""
        return self._database.one("SELECT count(*) FROM pending")

    def model(self, index: EmbeddingIndex) -> SiteModel:
        """It is never stored, but learnt afresh from the file as that changes."""
        if not self._fitted or self._fitted[0] is not index or index.changes >= self._refit_at:
            query = "is_kept AND +camera IS NOT NULL ORDER BY stored_at DESC LIMIT ?"
            newest = self._database.where(query, _TRACKS_LEARNT_FROM)
            tracks = sorted((t for t in newest if t.key in index.table), key=lambda t: t.start)
            people = self._database.one("SELECT count(*) FROM people")
            self._fitted = index, fit(tracks, index, people)
            self._refit_at = index.changes + 1 + int(_REFIT_AFTER * len(tracks))
        return self._fitted[1]

    def search(
        self,
        index: EmbeddingIndex,
        vector: np.ndarray,
        camera: str | None,
        excluded: Collection[int] = (),
    ) -> Found:
        looks = self.model(index).looks
        vector = index.standardise(vector, camera)
        return search(self._database, index, looks, vector, self.threshold, excluded)

    def match(
        self, index: EmbeddingIndex, track: Stored, vector: np.ndarray, excluded: set[int]
    ) -> tuple[Person, float] | None:
        """Who a new track is, and its similarity with their closest sighting. None if new."""
        excluded = excluded | people_with(self._database, track)
        if self.threshold:
            found = self.search(index, vector, track.view, excluded).match
            return (found.person, found.similarity) if found else None
        vector = index.standardise(vector, track.view)
        around = self._neighbours(index).around([track], vector[None], excluded)
        evidence = around.evidence
        margins = {one: evidence.margin(around.own, rows) for one, rows in around.rivals.items()}
        likely = sorted((one for one in margins if margins[one] > 0), key=margins.__getitem__)
        if not likely:
            return None
        best = _agreed(likely[-1], likely, around)
        theirs = index.table.get(evidence.tracks[row].key for row in around.rivals[best])
        return best, index.similarity(min(float((theirs @ vector).max()), 1.0))

    def queue(self, *people: Person) -> None:
        """For a review, as there is news of them."""
        self._database.queue(*people)

    def queue_everyone_if_grown(self, factor: float) -> None:
        """A young gallery decided its first people on little evidence.

        Regrouping them changes what is learnt of the site, so it sweeps until they stay put.
        """
        size = len(self._index())
        reviewed_at = float(self._database.setting("reviewed_at_size") or 0)
        if self.threshold or size > _YOUNG_UP_TO:
            return
        if reviewed_at * factor < size:
            self._sweeps_left = _MAX_SWEEPS
        elif not (self._sweeps_left and self._has_regrouped and not self.pending):
            return
        with self._database.transaction():
            self._database.run(_QUEUE_EVERYONE)
            self._database.set("reviewed_at_size", size)
        self._fitted = None
        self._sweeps_left -= 1
        self._has_regrouped = False

    def review(self, limit: int) -> list[Revision]:
        """Of the people who have waited longest."""
        database = self._database
        revisions = []
        number = None
        try:
            with database.transaction():
                for _ in range(limit):
                    if number := database.one("SELECT person FROM pending ORDER BY turn LIMIT 1"):
                        database.run("DELETE FROM pending WHERE person = ?", number)
                        revisions += self._review(database.numbered(number))
        except StorageError:
            raise
        except Exception:  # or one person would hold up all others, for good
            database.run("DELETE FROM pending WHERE person = ?", number)
            raise
        self._has_regrouped |= bool(revisions)
        if not (self._has_regrouped or self.pending):
            self._sweeps_left = 0
        return revisions

    def part_clashes(self, track: Stored) -> list[Revision]:
        """A track that goes on may come to overlap another of its person's. The later leaves."""
        database = self._database
        others = database.sightings(clashes(database, [track], track.person.number)).values()
        if not others:
            return []
        stays = all(
            (not track.is_confirmed, track.start) <= (not other.is_confirmed, other.start)
            for other in others
        )
        revisions = []
        for leaving in others if stays else [track]:
            database.run("UPDATE sightings SET is_confirmed = 0 WHERE key = ?", leaving.key)
            revisions += move(database, [leaving], person := database.person())
            self.queue(person)
        return revisions

    def _neighbours(self, index: EmbeddingIndex) -> Neighbours:
        return Neighbours(self._database, index, self.model(index))

    def _review(self, person: Person) -> list[Revision]:
        index = self._index()
        neighbours = self._neighbours(index)
        if self.threshold or not (tracks := neighbours.tracks_of(person)):
            return []
        vectors = index.table.get(track.key for track in tracks)
        weighed = proposals(neighbours.around(tracks, vectors, {person.number}))
        for proposal in weighed:
            if proposal.gain > 0 and (revisions := self._carry_out(person, proposal)) is not None:
                return revisions
        doubts.note(self._database, person, weighed)
        return []

    def _carry_out(self, person: Person, proposal: Proposal) -> list[Revision] | None:
        """None if it is not allowed."""
        database = self._database
        if proposal.part is None:
            if not (proposal.to and can_merge(database, person, proposal.to)):
                return None
            merged, revisions = merge(database, person, proposal.to)
            self.queue(merged)
            return revisions
        keys = [seen.key for seen in proposal.part]
        if proposal.to and not can_move(database, proposal.part, proposal.to):
            return None
        taker = proposal.to or database.person()
        database.run(f"UPDATE sightings SET moves = moves + 1 WHERE key {AMONG}", listed(keys))
        revisions = move(database, proposal.part, taker)
        self.queue(person, taker)
        return revisions


def _agreed(best: Person, likely: list[Person], around: Neighbourhood) -> Person:
    """If devices gave one person two ids before they met, the smaller is the one that will stay."""
    evidence, rows = around.evidence, around.rivals
    doubles = [
        other
        for other in likely
        if other.fleet_id < best.fleet_id
        and any(evidence.tracks[row].device for row in rows[best] + rows[other])
        and evidence.margin(rows[best], rows[other]) > 0
    ]
    return best if best.name else min(doubles, key=lambda other: other.fleet_id, default=best)
