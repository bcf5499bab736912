"""Grouping a few people's tracks afresh, which is how every revision comes about.

Tracks come one by one, so an early guess can block a later, better one, and no single move mends
that. A review therefore starts over: each track is alone, and the two groups with the best margin
are joined, again and again, while any margin is positive. Sure links come first, and the sums
that they make decide the doubtful ones. Present links get a bonus, so that ids stay put.

Each person has anchors: the tracks that their number stays with. These start under one label, and
keep it even if they look different, as a user may have vouched for several outfits. A label with
the anchors of two people is a merge, and one with none is someone new.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fedprompt.identity.matching.evidence import Evidence, Groups, Rows
from fedprompt.identity.matching.sightings import MOST_OF_A_TRACK
from fedprompt.protocol.tracks import WELL_SEEN

_INERTIA = 1.5  # in log odds, between groups that are one person now and groups that are not
_INERTIA_AGAINST = 0.2  # the share of it that a new link pays; a present one gains the rest
_MAX_MOVES = 6  # of one sighting, should two reviews disagree for good


class Clustering:
    """Gives each track a label. `may_join` has the last word on two labels' rows."""

    def __init__(
        self, evidence: Evidence, anchors: Iterable[Rows], may_join: Callable[[Rows, Rows], bool]
    ) -> None:
        self.labels = np.arange(len(evidence.tracks))
        self.joins: list[tuple[float, Rows, Rows]] = []  # each with its margin, in order
        self._evidence = evidence
        self._may_join = may_join
        self._anchors: dict[int, Rows] = {}  # each with all of its person's
        for rows in anchors:
            self.labels[rows] = rows[0]
            self._anchors |= dict.fromkeys(rows, rows)
        self._agglomerate()
        self._evict_doubles()

    def rows_with(self, row: int) -> Rows:
        """List those that have its label."""
        return np.flatnonzero(self.labels == self.labels[row]).tolist()

    def _agglomerate(self) -> None:
        rows = np.arange(len(self.labels))
        groups = Groups(self._evidence, rows[:, None].tolist())
        margins = _with_inertia(groups, rows)
        np.fill_diagonal(margins, -np.inf)
        is_gone = np.zeros(len(rows), bool)
        while margins.flat[best := int(margins.argmax())] > 0:
            group, other = divmod(best, len(rows))
            if not self._unite(group, other, margins.flat[best]):
                margins[group, other] = margins[other, group] = -np.inf
                continue
            groups.join(group, other)
            is_gone[other] = True
            anew = np.where(is_gone | (rows == group), -np.inf, _with_inertia(groups, group))
            margins[group] = margins[:, group] = anew
            margins[other] = margins[:, other] = -np.inf

    def _unite(self, row: int, other: int, margin: float) -> bool:
        """Give two rows' labels one label, and return whether that is allowed."""
        if self.labels[row] == self.labels[other]:
            return True
        ours, theirs = self.rows_with(row), self.rows_with(other)
        if self._evidence.were_together(ours, theirs) or not self._may_join(ours, theirs):
            return False
        self.labels[theirs] = self.labels[row]
        self.joins.append((margin, ours, theirs))
        return True

    def _evict_doubles(self) -> None:
        """Two large groups forgive a short track that was beside one of theirs throughout.

        It is a double box or a lookalike. It must not keep them in two, but it leaves.
        """
        evidence, evicted = self._evidence, []
        for row in np.argsort(evidence.seconds, kind="stable").tolist():
            together_s = evidence.together_s[row, self.rows_with(row)].sum()
            if together_s > MOST_OF_A_TRACK * evidence.seconds[row] and self._may_leave(row):
                self.labels[row] = len(self.labels) + row
                evicted.append(row)
        for row in reversed(evicted):
            firsts = sorted(np.unique(self.labels, return_index=True)[1].tolist())
            others = [self.rows_with(first) for first in firsts]
            margins = _with_inertia(Groups(evidence, [[row], *others]), 0)[1:]
            for best in np.argsort(-margins):
                if row in others[best]:
                    continue
                if margins[best] <= 0 or self._unite(others[best][0], row, margins[best]):
                    break

    def _may_leave(self, row: int) -> bool:
        """An anchor may only call off a merge, and only if it is its person's one anchor."""
        if row not in self._anchors:
            return True
        others = [other for other in self.rows_with(row) if other in self._anchors and other != row]
        return self._anchors[row] == [row] and bool(others)


def anchors_of(evidence: Evidence, rows: Sequence[int], has_history: bool) -> Rows:
    """Pick the tracks that one person's number stays with. Their rows are in order of time.

    Those are what a user vouched for, or else the first track that shows them well. Once that is
    history, the most typical stands in.
    """
    tracks = {row: evidence.tracks[row] for row in rows}
    fixed = [
        row for row, track in tracks.items() if track.is_confirmed or track.moves >= _MAX_MOVES
    ]
    if any(track.is_confirmed for track in tracks.values()):
        return fixed
    if has_history:
        weights = evidence.weights[rows]
        founder = rows[int((evidence.cosines[rows][:, rows] @ weights).argmax())]
    else:
        enough = min(WELL_SEEN, max(track.crops_seen for track in tracks.values()))
        founder = next(row for row, track in tracks.items() if track.crops_seen >= enough)
    return sorted({founder, *fixed})


def _with_inertia(groups: Groups, group: int | np.ndarray) -> np.ndarray:
    return groups.margins(group) + _INERTIA * (groups.linked_now(group) - _INERTIA_AGAINST)
