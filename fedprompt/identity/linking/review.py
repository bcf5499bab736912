"""One review: a person and their rivals are grouped afresh, within what the store allows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from fedprompt.core.vectors import unit
from fedprompt.identity.linking.naming import Naming
from fedprompt.identity.matching.clustering import Clustering, anchors_of
from fedprompt.identity.matching.evidence import Neighbourhood, Rows
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import cannot_link
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.doubts import CloseCall, replace_close_calls
from fedprompt.identity.store.regrouping import can_merge, merge, move, survivor_of
from fedprompt.protocol.tracks import SURE, Person, Revision

_LEAST_DOUBT = math.log(1 / 19)  # the gain of a change that is worth a user's look


class Review:
    """Use it once, in a transaction."""

    def __init__(
        self, database: Database, person: Person, around: Neighbourhood, naming: Naming
    ) -> None:
        self._naming = naming
        self._database = database
        self._person = person
        self._around = around
        self._tracks = around.evidence.tracks
        anchors = [
            anchors_of(around.evidence, rows, database.has_history(one))
            for one, rows in {person: around.own, **around.rivals}.items()
        ]
        self._anchors = {row for rows in anchors for row in rows}
        self._clustering = Clustering(around.evidence, anchors, self._may_join)

    def carry_out(self) -> list[Revision]:
        """Store the new groups. If the person's own is as it was, only note the close calls."""
        database, clustering = self._database, self._clustering
        if clustering.rows_with(0) == self._around.own:
            replace_close_calls(database, self._person.number, self._close_calls())
            return []
        groups = defaultdict[int, Rows](list)
        for row, label in enumerate(clustering.labels.tolist()):
            groups[label].append(row)
        revisions, merges = [], []
        for rows in groups.values():
            owners = self._owners(rows)
            keeper = survivor_of(database, owners) if owners else database.get_or_create_person()
            revisions += self._move_strays(rows, owners, keeper)
            merges.append((keeper, [owner for owner in owners if owner != keeper]))
        # Last, as a merge takes along whatever a person still has.
        for keeper, others in merges:
            for other in others:
                keeper, merged = merge(database, other, keeper, preferred=keeper)
                database.queue(keeper)
                revisions += merged
        return revisions

    def _owners(self, rows: Rows) -> list[Person]:
        """List the people whose anchors are among these rows."""
        return list(dict.fromkeys(self._tracks[row].person for row in rows if row in self._anchors))

    def _move_strays(self, rows: Rows, owners: list[Person], keeper: Person) -> list[Revision]:
        strays = defaultdict[Person, list[SightingRecord]](list)
        for seen in (self._tracks[row] for row in rows):
            if seen.person not in owners:
                strays[seen.person].append(seen)
        revisions = []
        for previous, sightings in strays.items():
            self._database.count_a_move(seen.key for seen in sightings)
            revisions += move(self._database, sightings, keeper)
            self._database.queue(previous, keeper)
        return revisions

    def _may_join(self, first: Rows, second: Rows) -> bool:
        """Check what the evidence lacks: users' and callers' words, and people's older tracks."""
        database = self._database
        ours, theirs = ([self._tracks[row] for row in rows] for rows in (first, second))
        if len({seen.person for seen in ours + theirs}) == 1:
            return True
        differing = cannot_link.said_to_differ(database, (seen.key for seen in ours))
        if any(seen.key in differing for seen in theirs):
            return False
        owners, other_owners = self._owners(first), self._owners(second)
        if cannot_link.is_ruled_out(database, ours + theirs, owners + other_owners):
            return False
        if self._takes_a_visitor(first, second) or self._takes_a_visitor(second, first):
            return False
        weighed = {seen.key for seen in self._tracks}
        for sightings, people in ((ours, other_owners), (theirs, owners)):
            if any(cannot_link.clashes(database, sightings, p.number, weighed) for p in people):
                return False
        return all(can_merge(database, *pair, weighed) for pair in product(owners, other_owners))

    def _takes_a_visitor(self, rows: Rows, others: Rows) -> bool:
        """Say whether an enrolment would take someone who was there before it, without being sure.

        Its user chose to make a new person, so it takes more than a link to say otherwise.
        """
        tracks, evidence = self._tracks, self._around.evidence
        enrolled = next((tracks[row].person for row in rows if tracks[row].camera is None), None)
        if not enrolled or all(tracks[row].person.number >= enrolled.number for row in others):
            return False
        vector = unit(evidence.weights[others] @ evidence.vectors[others])
        return self._naming.probability(enrolled, [tracks[row] for row in others], vector) < SURE

    def _close_calls(self) -> Iterator[CloseCall]:
        """Pick what a user should settle: merges that fell short, and the weakest own link."""
        around, number = self._around, self._person.number
        for rival, rows in around.rivals.items():
            gain = around.evidence.margin(around.own, rows)
            if gain > _LEAST_DOUBT and cannot_link.may_be_one(self._database, self._person, rival):
                yield CloseCall(min(number, rival.number), max(number, rival.number), [], gain)
        parts = [
            (-margin, part)
            for margin, *sides in self._clustering.joins
            for part in sides
            if part[0] in around.own and self._anchors.isdisjoint(part)
        ]
        if parts and (weakest := max(parts))[0] > _LEAST_DOUBT:
            keys = sorted(self._tracks[row].key for row in weakest[1])
            yield CloseCall(number, number, keys, weakest[0])
