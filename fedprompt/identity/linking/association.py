"""Giving each track a person at once, and revising that as evidence arrives."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fedprompt.core.errors import StorageError
from fedprompt.identity.linking.index import EmbeddingIndex
from fedprompt.identity.linking.neighbourhood import Neighbours
from fedprompt.identity.matching.appearance import Scale
from fedprompt.identity.matching.evidence import Neighbourhood
from fedprompt.identity.matching.fitting import SiteModel, fit
from fedprompt.identity.matching.proposals import Proposal, proposals
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.cannot_link import clashes, may_be_one, people_with
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.doubts import CloseCall, replace_close_calls
from fedprompt.identity.store.regrouping import can_merge, can_move, merge, move
from fedprompt.protocol.tracks import Person, Revision

_TRACKS_LEARNT_FROM = 1500  # the newest
_REFIT_AFTER = 1 / 8  # of those
_YOUNG_UP_TO = 4 * _TRACKS_LEARNT_FROM  # sightings
_MAX_SWEEPS = 4  # in a row
_LEAST_DOUBT = math.log(1 / 19)  # the gain of a change that is worth a user's look
_SPREADS_OF_STRANGERS = 2.2
_HIGHEST_REACH = 0.95


class Association:
    """Gathers what `matching` weighs, and stores the outcome. Hold the database's lock."""

    def __init__(self, database: Database, index: Callable[[], EmbeddingIndex]) -> None:
        self._database = database
        self._index = index
        self._fitted: tuple[EmbeddingIndex, SiteModel] | None = None
        self._refit_at = 0
        self._sweeps_left = 0
        self._has_regrouped = False  # since the last sweep began

    def model(self, index: EmbeddingIndex) -> SiteModel:
        """Give what has been learnt of the site. It is fitted again as the file changes."""
        if not self._fitted or self._fitted[0] is not index or index.changes >= self._refit_at:
            newest = self._database.newest_tracks(_TRACKS_LEARNT_FROM)
            tracks = sorted((t for t in newest if t.key in index.table), key=lambda t: t.start)
            vectors = index.table.get(track.key for track in tracks)
            people = self._database.count("people")
            self._fitted = index, fit(tracks, vectors, index.strangers, people)
            self._refit_at = index.changes + 1 + int(_REFIT_AFTER * len(tracks))
        return self._fitted[1]

    def scale(self) -> Scale:
        index = self._index()
        reach = _SPREADS_OF_STRANGERS * self.model(index).looks.strangers_spread
        return Scale(index.means, index.strangers.cosine, min(reach, _HIGHEST_REACH))

    def match(
        self, index: EmbeddingIndex, track: SightingRecord, vector: np.ndarray, excluded: set[int]
    ) -> tuple[Person, float] | None:
        """Who a new track is, and its similarity with their closest sighting. None if new."""
        excluded = excluded | people_with(self._database, track)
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

    def queue_everyone_if_grown(self, factor: float) -> None:
        """A young gallery decided its first people on little evidence.

        Regrouping them changes what is learnt of the site, so it sweeps until they stay put.
        """
        size = len(self._index())
        reviewed_at = float(self._database.setting("reviewed_at_size") or 0)
        if size > _YOUNG_UP_TO:
            return
        if reviewed_at * factor < size:
            self._sweeps_left = _MAX_SWEEPS
        elif not (
            self._sweeps_left and self._has_regrouped and not self._database.count("pending")
        ):
            return
        with self._database.transaction():
            self._database.queue_everyone()
            self._database.set("reviewed_at_size", size)
        self._fitted = None
        self._sweeps_left -= 1
        self._has_regrouped = False

    def review(self, limit: int) -> list[Revision]:
        """Review so many of the people who have waited longest."""
        database = self._database
        revisions = []
        number = None
        try:
            with database.transaction():
                for _ in range(limit):
                    if number := database.next_in_queue():
                        database.unqueue(number)
                        revisions += self._review(database.numbered(number))
        except StorageError:
            raise
        except Exception:  # or one person would hold up all others, for good
            database.unqueue(number)
            raise
        self._has_regrouped |= bool(revisions)
        if not (self._has_regrouped or database.count("pending")):
            self._sweeps_left = 0
        return revisions

    def part_clashes(self, track: SightingRecord) -> list[Revision]:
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
            database.confirm_sightings([leaving.key], False)
            revisions += move(database, [leaving], person := database.get_or_create_person())
            database.queue(person)
        return revisions

    def _neighbours(self, index: EmbeddingIndex) -> Neighbours:
        return Neighbours(self._database, index, self.model(index))

    def _review(self, person: Person) -> list[Revision]:
        index = self._index()
        neighbours = self._neighbours(index)
        if not (tracks := neighbours.tracks_of(person)):
            return []
        vectors = index.table.get(track.key for track in tracks)
        weighed = proposals(neighbours.around(tracks, vectors, {person.number}))
        for proposal in weighed:
            if proposal.gain > 0 and (revisions := self._carry_out(person, proposal)) is not None:
                return revisions
        replace_close_calls(self._database, person.number, self._close_calls(person, weighed))
        return []

    def _close_calls(self, person: Person, declined: list[Proposal]) -> Iterator[CloseCall]:
        """Pick those that a user should settle: merges, and the likeliest split."""
        close = [one for one in declined if one.gain > _LEAST_DOUBT]
        for one in close:
            if one.to and one.part is None and may_be_one(self._database, person, one.to):
                first, second = sorted((person.number, one.to.number))
                yield CloseCall(first, second, [], one.gain)
        if leaving := [one for one in close if one.part and not one.to]:
            best = max(leaving, key=lambda one: one.gain)
            part = sorted(seen.key for seen in best.part or ())
            yield CloseCall(person.number, person.number, part, best.gain)

    def _carry_out(self, person: Person, proposal: Proposal) -> list[Revision] | None:
        """Make a change, and give its revisions, or None if it is not allowed."""
        database = self._database
        if proposal.part is None:
            if not (proposal.to and can_merge(database, person, proposal.to)):
                return None
            merged, revisions = merge(database, person, proposal.to)
            database.queue(merged)
            return revisions
        if proposal.to and not can_move(database, proposal.part, proposal.to):
            return None
        taker = proposal.to or database.get_or_create_person()
        database.count_a_move(seen.key for seen in proposal.part)
        revisions = move(database, proposal.part, taker)
        database.queue(person, taker)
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
