"""Following one camera's tracklets into and out of its zones, and across its lines.

A `_Walker` takes a tracklet's feet step by step, a moment behind the video, so that each place is
the median of those before and after it. A crossing is held until the feet are clear of the line,
and a step back cancels it. Tracks break, so the walker of one that has ended is kept, and a track
that begins where it was heading goes on from there. Nothing is counted of a track that has yet to
move, as that may be a mannequin or a reflection.

All places are in the pixels of the camera's first frame, whatever size its frames have since.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from math import dist
from statistics import median
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np

from fedprompt.edge_runtime.video.association import TOLD_EVERY_S
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.feet import lacks_legs
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracklets import SAME_COLOURS, Observation, Tracklet, Tracklets
from fedprompt.geometry import shapes as geometry
from fedprompt.geometry.layout import Layout
from fedprompt.geometry.shapes import Point, Shape
from fedprompt.protocol.events import Crossed, Entered, Event, Exited
from fedprompt.protocol.tracks import Passage, PassageKind

# Boxes jitter, so someone who stands on an edge must not be counted over and over.
_MARGIN = 0.1  # of their height: this far from an edge, they are clearly on one side
_SMOOTHING_S = 0.3  # either side of a box
_ENTERS_AFTER_S = 0.2  # inside
_EXITS_AFTER_S = 3.0  # outside, but within the margin
_WAITS_FOR_ID_S = 1.5  # so that events name a person
_IGNORED_SHARE = 0.5
_INSET = 0.01  # pixels: feet that the picture cuts off are in a zone that reaches its edge

# Which lost track a new one goes on from. Distances are in heights.
_WALKS_UNSEEN_S = 5.0
_WAITS_UNSEEN_S = 600.0
_STAYS_UNSEEN_S = 10.0  # a break of up to this long is time in the zone
_NEAR = 0.5
_DRIFT_A_SECOND = 0.2
_SAME_HEIGHT = 0.7  # the shorter over the taller
_LOST_REMEMBERED = 64

Store: TypeAlias = Callable[[Tracklet, list[Passage]], None]
_Named: TypeAlias = tuple[str, Shape]  # so that one that is drawn anew is another


@dataclass
class _Stay:
    """A tracklet's time in a zone so far."""

    first: Observation
    last: Observation  # inside
    unseen_s: float = 0.0  # before the first, for which their broken track was there too
    is_reported: bool = False
    stored_s: float = 0.0  # how long it was when it was last stored

    @property
    def dwell_s(self) -> float:
        return self.last.seconds - self.first.seconds

    def as_passage(self, camera: str, zone: str) -> Passage:
        """Timed from its end, as the clock may have been set meanwhile."""
        end = self.last.time
        return Passage("stay", camera, zone, end - self.dwell_s - self.unseen_s, end)


@dataclass
class _Walker:
    """What is known of one tracklet."""

    last: Observation | None = None
    feet: Point | None = None  # at its last step, or at that of the track that it goes on from
    has_moved: bool = False  # or goes on from someone who had
    stays: dict[_Named, _Stay] = field(default_factory=dict)
    # The way and the moment of each crossing after which it is still near the line.
    crossings: dict[_Named, tuple[int, Observation]] = field(default_factory=dict)
    cleared: set[_Named] = field(default_factory=set)  # the lines that it has been clear of
    passages: list[Passage] = field(default_factory=list)  # not yet stored


class ZoneWatch:
    """Reports and stores the passages of one camera's tracklets."""

    def __init__(
        self,
        camera: str,
        tracklets: Tracklets,
        layout: Callable[[], Layout],
        emit: Callable[[Event], None],
        store: Store,
    ) -> None:
        self._camera = camera
        self._tracklets = tracklets
        self._current_layout = layout
        self._emit = emit
        self._store = store
        self._layout: Layout | None = None
        self._size = (1, 1)
        self._zones: list[_Named] = []  # in pixels, like the lines
        self._lines: list[_Named] = []
        self._walkers: dict[Tracklet, _Walker] = {}
        self._lost = deque[tuple[_Trail, _Walker]](maxlen=_LOST_REMEMBERED)
        self._judged = WeakSet[Observation]()  # they may be handed to another tracklet since

    def admit(self, frame: Frame, boxes: Boxes) -> Boxes:
        """Take up the layout as it is now. Give the boxes that are not to be ignored."""
        if self._layout is None:
            self._size = frame.size
        if (layout := self._current_layout()) is not self._layout:
            self._lay_out(layout)
        if not layout.ignore or not len(boxes.scores):
            return boxes
        corners = boxes.corners / (*frame.size, *frame.size)
        shares = geometry.shares_covered(corners, list(layout.ignore.values()))
        return boxes.only(shares <= _IGNORED_SHARE)

    def follow(self, seconds: float) -> None:
        """Take the steps of the open tracklets, as far as they can be known at this moment."""
        for gone in [own for own in self._walkers if not own.history]:
            self.see_off(gone)  # it has given all of its boxes to another
        for tracklet in self._tracklets.open:
            if self._can_follow(tracklet):
                self._catch_up(tracklet, seconds - _SMOOTHING_S)
                if tracklet.is_stored:
                    self._note_open_stays(tracklet)
                    self._store_passages(tracklet)

    def see_off(self, tracklet: Tracklet) -> None:
        """Take its last steps, end its stays, and remember where it was lost."""
        if tracklet.is_confirmed and tracklet.history:
            self._catch_up(tracklet, tracklet.last.seconds)
        if walker := self._walkers.get(tracklet):
            # Someone who only stood on a line has not crossed it, whichever side they ended on.
            for line in [own for own in walker.crossings if own in walker.cleared]:
                self._cross(tracklet, line)
            for zone in list(walker.stays):
                self._exit(tracklet, zone)
            self._store_passages(tracklet)
            del self._walkers[tracklet]
            if tracklet.history and walker.feet:
                self._lost.append((_Trail.of(tracklet), walker))

    def _lay_out(self, layout: Layout) -> None:
        zones = list(_in_pixels(layout.zones, self._size))
        lines = list(_in_pixels(layout.lines, self._size))
        if (zones, lines) != (self._zones, self._lines):
            self._lost.clear()
            for tracklet, walker in self._walkers.items():
                if tracklet.history:  # the shapes that it had hold up to this frame
                    self._catch_up(tracklet, tracklet.last.seconds)
                for line in [own for own in walker.crossings if own not in lines]:
                    self._cross(tracklet, line)
                for zone in [own for own in walker.stays if own not in zones]:
                    self._exit(tracklet, zone)
        self._layout, self._zones, self._lines = layout, zones, lines

    def _can_follow(self, tracklet: Tracklet) -> bool:
        """A new one waits for its person, and to see whether one lost nearby comes back."""
        if tracklet in self._walkers:
            return True
        has_waited = tracklet.is_confirmed and tracklet.age_s >= _WAITS_FOR_ID_S
        if not (tracklet.sighting or has_waited):
            return False
        hidden = (own for own in self._walkers if own.last.seconds < tracklet.history[0].seconds)
        return all(_Trail.of(own).misfit(tracklet) > 1 for own in hidden)

    def _catch_up(self, tracklet: Tracklet, until_s: float) -> None:
        walker = self._walkers.get(tracklet) or self._begin(tracklet)
        if walker.last and walker.last.frame > tracklet.last.frame:  # those were another's boxes
            walker.last = tracklet.last
            walker.feet = self._feet(tracklet, tracklet.last)
        walker.has_moved |= tracklet.has_moved
        is_visitor = tracklet.has_ended and not tracklet.is_scrap
        counts = walker.has_moved or is_visitor or not self._tracklets.has_seen_walkers
        if tracklet.is_fixture and not counts:
            self._take_back_stays(tracklet)
        steps = _between(walker.last, until_s, tracklet)
        if is_visitor and not steps:  # what it has done until now counts after all
            steps = [tracklet.last]
        for seen in steps:
            walker.last = seen
            if not (self._zones or self._lines):
                walker.feet = None
                continue
            feet = self._feet(tracklet, seen)
            if walker.feet is None or seen.stance.are_legs_revealed or seen in self._judged:
                walker.feet = feet
            if counts:  # or its steps wait, to be taken as one
                for line in self._lines:
                    self._step_at_line(tracklet, line, walker.feet, feet, seen)
                walker.feet = feet
                self._judged.add(seen)
            for zone in self._zones:
                self._step_in_zone(tracklet, zone, feet, seen, counts)

    def _begin(self, tracklet: Tracklet) -> _Walker:
        """Start its walker, from where the lost one that it fits best had got to."""
        walker = self._walkers[tracklet] = _Walker()
        misfits = [trail.misfit(tracklet) for trail, _ in self._lost]
        if min(misfits, default=np.inf) > 1:
            return walker
        trail, earlier = self._lost[best := int(np.argmin(misfits))]
        del self._lost[best]
        first = tracklet.history[0]
        walker.has_moved = earlier.has_moved and trail.has_colours_of(tracklet)
        if not trail.differs_by_legs(first):
            walker.feet, walker.crossings = earlier.feet, earlier.crossings
        unseen_s = first.seconds - trail.last.seconds
        if earlier.has_moved and earlier.feet and unseen_s <= _STAYS_UNSEEN_S:
            ends = earlier.feet, self._feet(tracklet, first)
            for zone in self._zones:
                if all(geometry.contains(zone[1], end) for end in ends):
                    walker.stays[zone] = _Stay(first, first, unseen_s)
        return walker

    def _step_at_line(
        self, tracklet: Tracklet, line: _Named, before: Point, feet: Point, seen: Observation
    ) -> None:
        walker = self._walkers[tracklet]
        if way := geometry.crossing(line[1], before, feet):
            earlier_way, _ = walker.crossings.pop(line, (0, seen))
            if way != -earlier_way:
                walker.crossings[line] = way, seen
        is_news = line in walker.crossings or line not in walker.cleared
        if is_news and geometry.distance(line[1], feet) > _MARGIN * seen.stance.height:
            walker.cleared.add(line)
            if line in walker.crossings:
                self._cross(tracklet, line)

    def _step_in_zone(
        self, tracklet: Tracklet, zone: _Named, feet: Point, seen: Observation, counts: bool
    ) -> None:
        name, polygon = zone
        stays = self._walkers[tracklet].stays
        if geometry.contains(polygon, feet):
            stay = stays.setdefault(zone, _Stay(seen, seen))
            stay.last = seen
            if counts and stay.dwell_s >= _ENTERS_AFTER_S and not stay.is_reported:
                stay.is_reported = True
                self._emit(Entered(**self._keys(tracklet, stay.first), zone=name))
        elif zone in stays:
            away = min(geometry.distance(edge, feet) for edge in geometry.edges(polygon))
            away_s = seen.seconds - stays[zone].last.seconds
            if away > _MARGIN * seen.stance.height or away_s >= _EXITS_AFTER_S:
                self._exit(tracklet, zone)

    def _cross(self, tracklet: Tracklet, line: _Named) -> None:
        walker = self._walkers[tracklet]
        way, seen = walker.crossings.pop(line)
        kind: PassageKind = "in" if way > 0 else "out"
        walker.passages.append(Passage(kind, self._camera, line[0], seen.time, seen.time))
        self._emit(Crossed(**self._keys(tracklet, seen), line=line[0], direction=kind))

    def _exit(self, tracklet: Tracklet, zone: _Named) -> None:
        walker = self._walkers[tracklet]
        stay = walker.stays.pop(zone)
        if stay.is_reported:
            walker.passages.append(stay.as_passage(self._camera, zone[0]))
            keys = self._keys(tracklet, stay.last)
            self._emit(Exited(**keys, zone=zone[0], dwell_s=stay.dwell_s))

    def _take_back_stays(self, tracklet: Tracklet) -> None:
        """A fixture is taken for a person until the camera has seen what walking looks like."""
        walker = self._walkers[tracklet]
        for (name, _), stay in walker.stays.items():
            if stay.is_reported:
                keys = self._keys(tracklet, stay.last)
                self._emit(Exited(**keys, zone=name, dwell_s=stay.dwell_s))
            if stay.stored_s:  # a stay of no length replaces it
                moment = stay.first.time + _ENTERS_AFTER_S
                walker.passages.append(Passage("stay", self._camera, name, moment, moment))
            stay.is_reported, stay.stored_s = False, 0.0

    def _note_open_stays(self, tracklet: Tracklet) -> None:
        """Have a long stay stored as it goes on, so that a kill costs little of it."""
        walker = self._walkers[tracklet]
        for (name, _), stay in walker.stays.items():
            if stay.is_reported and stay.dwell_s - stay.stored_s >= TOLD_EVERY_S:
                stay.stored_s = stay.dwell_s
                walker.passages.append(stay.as_passage(self._camera, name))

    def _store_passages(self, tracklet: Tracklet) -> None:
        walker = self._walkers[tracklet]
        if passages := walker.passages:
            walker.passages = []
            self._store(tracklet, passages)

    def _keys(self, tracklet: Tracklet, seen: Observation) -> dict[str, Any]:
        return {"camera": self._camera, "time": seen.time, "track": tracklet.snapshot(seen)}

    def _feet(self, tracklet: Tracklet, seen: Observation) -> Point:
        """The median over as many boxes before as after, which leaves a steady walk as it is."""
        around = [o for o in tracklet.history if abs(o.seconds - seen.seconds) <= _SMOOTHING_S]
        at = around.index(seen)
        reach = min(at, len(around) - 1 - at)
        xs, ys = zip(*(o.stance.feet for o in around[at - reach : at + reach + 1]), strict=True)
        return median(xs), min(median(ys), self._size[1] - _INSET)


@dataclass(frozen=True)
class _Trail:
    """Where a tracklet was lost, and where it was heading."""

    last: Observation
    velocity: np.ndarray  # of its feet, in pixels a second
    colours: np.ndarray

    @classmethod
    def of(cls, tracklet: Tracklet) -> "_Trail":
        return cls(tracklet.last, tracklet.velocity(), (tracklet.cropped or tracklet.last).colours)

    def misfit(self, newcomer: Tracklet) -> float:
        """How far from this trail a tracklet began. At up to 1, it may be the same person."""
        first = newcomer.history[0]
        unseen_s = first.seconds - self.last.seconds
        if not 0 < unseen_s <= _WAITS_UNSEEN_S:
            return np.inf
        then, now = self.last.stance, first.stance
        height = max(then.height, now.height)
        if self.differs_by_legs(first):
            away = abs(now.feet[0] - then.feet[0])
        elif min(then.height, now.height) >= _SAME_HEIGHT * height:
            away = dist(then.feet, now.feet)
        else:
            return np.inf
        if unseen_s > _WALKS_UNSEEN_S:
            return away / (_NEAR * height) if self.has_colours_of(newcomer) else np.inf
        heading = then.feet + self.velocity * unseen_s
        off_course = dist(heading, now.feet) / (_NEAR + _DRIFT_A_SECOND * unseen_s)
        return min(away / _NEAR, off_course) / height

    def has_colours_of(self, newcomer: Tracklet) -> bool:
        return bool(self.colours @ (newcomer.cropped or newcomer.last).colours >= SAME_COLOURS)

    def differs_by_legs(self, first: Observation) -> bool:
        """Whether the legs were hidden at one end of the break, so that the feet seem to jump."""
        then, now = self.last.stance.whole, first.stance.whole
        return lacks_legs(now, then) or lacks_legs(then, now)


def _in_pixels(shapes: Mapping[str, Shape], size: tuple[int, int]) -> Iterator[_Named]:
    for name, points in shapes.items():
        yield name, tuple((x * size[0], y * size[1]) for x, y in points)


def _between(last: Observation | None, until_s: float, tracklet: Tracklet) -> list[Observation]:
    newer = takewhile(lambda seen: not last or seen.frame > last.frame, reversed(tracklet.history))
    return [seen for seen in newer if seen.seconds <= until_s][::-1]
