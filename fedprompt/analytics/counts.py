"""What one visit adds to a report. Reports and tallies both count through here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import inf
from typing import Literal, NamedTuple, TypeAlias

from fedprompt.analytics.local_time import LocalTime
from fedprompt.analytics.visits import Visit
from fedprompt.protocol.tracks import Passage

SAME_STAY_S = 10.0  # that someone may be hidden, or lost by the tracker

# "reached" is a visit's first stay at a place. "began" and "ended" are its first and last camera.
Kind: TypeAlias = Literal["visit", "began", "ended", "stay", "reached", "route", "in", "out"]


class Count(NamedTuple):
    """Something that happened, once or more. It belongs to the period in which it began."""

    at: float
    kind: Kind
    camera: str = ""
    name: str = ""  # of a zone, a line, or a route's second camera
    seconds: float = 0.0  # of each
    times: int = 1


class Presence(NamedTuple):
    """The part of a visit, or of several alike, that lies in one hour."""

    at: float
    seconds: float  # of all together
    visits: int
    is_arrival: bool  # or else the visit was already going on
    is_return: bool
    next_start: float  # of the person's next visit


@dataclass(slots=True)
class _Stay:
    """An unbroken time on one camera, or in one of its zones."""

    start: float
    end: float
    camera: str
    zone: str
    is_tallied: bool
    away_s: float = 0.0  # in its breaks


def counts_of(visit: Visit) -> Iterator[Count]:
    """List what a visit adds, without what the tallies already have."""
    if visit.passages:
        yield from counts_of_passages(visit.passages)
    if visit.is_scrap:
        return
    on_cameras = _bridged(_Stay(p.start, p.end, p.camera, "", p.is_tallied) for p in visit.passes)
    if visit.tallied_until is None:
        yield Count(visit.start, "visit", seconds=visit.end - visit.start)
        yield Count(visit.start, "began", on_cameras[0].camera)
        yield Count(visit.start, "ended", max(on_cameras, key=lambda stay: stay.end).camera)
    yield from _counts_of_stays(on_cameras)
    for source, target in pairwise(on_cameras):
        if source.camera != target.camera and not target.is_tallied:
            yield Count(
                source.end, "route", source.camera, target.camera, target.start - source.end
            )


def counts_of_passages(passages: Iterable[Passage]) -> Iterator[Count]:
    """They are all of one visit."""
    in_zones = []
    for own in sorted(passages, key=lambda own: own.start):
        if own.kind == "stay":
            in_zones.append(_Stay(own.start, own.end, own.camera, own.name, is_tallied=False))
        else:
            yield Count(own.start, own.kind, own.camera, own.name)
    yield from _counts_of_stays(_bridged(in_zones))


def presence_of(
    visit: Visit, local: LocalTime, since: float = -inf, until: float = inf
) -> Iterator[Presence]:
    """Hour by hour within that time, without what the tallies already have."""
    if visit.is_scrap:
        return
    tallied_until = visit.tallied_until
    at = max(visit.start, since, -inf if tallied_until is None else tallied_until)
    is_arrival = tallied_until is None and at == visit.start
    if at >= until or (at >= visit.end and not is_arrival):  # an arrival may last no time at all
        return
    visits = 0 if at == tallied_until else 1  # the tallies have it in that hour
    end = min(visit.end, until)
    while True:
        hour_end = local.next_hour(local.hour(at))
        seconds = min(end, hour_end) - at
        yield Presence(at, seconds, visits, is_arrival, visit.is_return, visit.next_start)
        if hour_end >= end:
            return
        at = hour_end
        visits = 1
        is_arrival = False


def peaks_of(presence: Iterable[Presence], local: LocalTime) -> dict[float, int]:
    """The most visits at one moment, by hour. Each part must be of one visit."""
    changes = defaultdict[float, list[tuple[float, bool]]](list)
    for own in presence:
        changes[local.hour(own.at)] += (own.at, False), (own.at + own.seconds, True)
    return {
        hour: max(accumulate(-1 if leaves else 1 for _, leaves in sorted(own)))
        for hour, own in changes.items()
    }


def _bridged(pieces: Iterable[_Stay]) -> list[_Stay]:
    """Join those of one place that nearly touch. They come, and go, by their starts."""
    stays = []
    latest: dict[tuple[str, str], _Stay] = {}
    for piece in pieces:
        stay = latest.get((piece.camera, piece.zone))
        if stay and piece.start - stay.end <= SAME_STAY_S:
            if piece.zone:  # they were seen outside it, as a camera fills in for a broken track
                stay.away_s += max(piece.start - stay.end, 0)
            stay.end = max(stay.end, piece.end)
        else:
            latest[piece.camera, piece.zone] = piece
            stays.append(piece)
    return stays


def _counts_of_stays(stays: Iterable[_Stay]) -> Iterator[Count]:
    reached = set()
    for stay in stays:
        if not stay.is_tallied:
            seconds = stay.end - stay.start - stay.away_s
            yield Count(stay.start, "stay", stay.camera, stay.zone, seconds)
            if (stay.camera, stay.zone) not in reached:
                yield Count(stay.start, "reached", stay.camera, stay.zone)
        reached.add((stay.camera, stay.zone))
