"""A site's recent past as a list of choices: each track against each person seen before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.identity.sightings import Stored


@dataclass(frozen=True, kw_only=True, eq=False)
class Choices:
    """Aligned arrays, with an entry for each track and each person whom it could have been."""

    track: np.ndarray
    last_track: np.ndarray  # of that person until then
    size: np.ndarray  # how many tracks they had
    similarity: np.ndarray  # the mean with those
    within: np.ndarray  # the share of those that the same camera saw
    gap_s: np.ndarray  # since the last of them

    def at(self, rows: np.ndarray) -> "Choices":
        return Choices(**{name: values[rows] for name, values in vars(self).items()})


def replay(tracks: Sequence[Stored], views: np.ndarray, similarities: np.ndarray) -> Choices:
    """The tracks are in order of their starts. `views` numbers theirs."""
    starts = np.array([track.start for track in tracks])
    ends = np.array([track.end for track in tracks])
    people = np.array([track.person.number for track in tracks])
    recordings = np.array([track.recording or 0 for track in tracks])

    columns = np.argsort(people, kind="stable").astype(np.int16)
    first_columns = np.unique(people[columns], return_index=True)[1]
    is_earlier = columns < np.arange(len(tracks))[:, None]  # (tracks, tracks by person)
    is_within = is_earlier & (views[:, None] == views[columns])
    is_beside = is_within & (starts[:, None] <= ends[columns])
    is_beside &= recordings[:, None] == recordings[columns]

    def by_person(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, first_columns, axis=1, dtype=np.float32)

    sizes = by_person(is_earlier)
    track, person = np.nonzero((sizes > 0) & (by_person(is_beside) == 0))
    size = sizes[track, person]
    last_track = columns[first_columns[person] + size.astype(int) - 1]
    return Choices(
        track=track,
        last_track=last_track,
        size=size,
        similarity=by_person(similarities[:, columns] * is_earlier)[track, person] / size,
        within=by_person(is_within)[track, person] / size,
        gap_s=starts[track] - ends[last_track],
    )
