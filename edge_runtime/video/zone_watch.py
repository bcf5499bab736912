"""Following one camera's tracklets into and out of its zones, and across its lines."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeAlias
from weakref import WeakSet

from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.tracklets import Observation, Tracklet
from fedprompt.geometry import shapes as geometry
from fedprompt.geometry.layout import Layout
from fedprompt.geometry.shapes import Point, Shape
from fedprompt.protocol.events import Crossed, Entered, Event, Exited
from fedprompt.protocol.tracks import Passage, PassageKind

# Boxes jitter, so someone who stands on an edge must not be counted over and over.
_MARGIN = 0.1  # of their box's height: this far from an edge, they are clearly on one side
_ENTERS_AFTER_S = 0.2  # inside
_EXITS_AFTER_S = 3.0  # outside, but within the margin
_WAITS_FOR_ID_S = 1.5  # so that events name a person
_IGNORED_SHARE = 0.5
_INSET = 0.01  # pixels: feet that the picture cuts off are in a zone that reaches its edge

Store: TypeAlias = Callable[[Tracklet, list[Passage]], None]
_Named: TypeAlias = tuple[str, Shape]  # so that one that is drawn anew is another


@dataclass
class _Stay:
    """A tracklet's time in a zone so far."""

    first: Observation
    last: Observation  # inside
    is_reported: bool = False


@dataclass
class _Walker:
    """What is known of one tracklet."""

    last: Observation | None = None
    stays: dict[_Named, _Stay] = field(default_factory=dict)
    # The way and the moment of each crossing after which it is still near the line.
    crossings: dict[_Named, tuple[int, Observation]] = field(default_factory=dict)
    passages: list[Passage] = field(default_factory=list)  # not yet stored


class ZoneWatch:
    """Reports and stores passages. Someone is where their feet are: mid-bottom of their box."""

    def __init__(
        self, camera: str, layout: Callable[[], Layout], emit: Callable[[Event], None], store: Store
    ) -> None:
        self._camera = camera
        self._current_layout = layout
        self._emit = emit
        self._store = store
        self._layout = Layout()
        self._size = (1, 1)
        self._zones: list[_Named] = []  # in pixels, like the lines
        self._lines: list[_Named] = []
        self._walkers: dict[Tracklet, _Walker] = {}
        self._judged = WeakSet[Observation]()  # they may be handed to another tracklet since

    def admit(self, frame: Frame, boxes: Boxes) -> Boxes:
        """Take up the layout and size of this frame. Give the boxes that are not to be ignored."""
        layout = self._current_layout()
        if layout is not self._layout or frame.size != self._size:
            self._lay_out(layout, frame.size)
        if not layout.ignore or not len(boxes.scores):
            return boxes
        corners = boxes.corners / (*self._size, *self._size)
        shares = geometry.shares_covered(corners, list(layout.ignore.values()))
        return boxes.only(shares <= _IGNORED_SHARE)

    def follow(self, tracklets: list[Tracklet], ended: list[Tracklet]) -> None:
        """Take all that are open, and those that have ended and are yet to be seen off."""
        for gone in [own for own in self._walkers if own not in tracklets and own not in ended]:
            self.see_off(gone)  # it has given all of its boxes to another
        for tracklet in tracklets:
            if tracklet.sighting or (tracklet.is_confirmed and tracklet.age_s >= _WAITS_FOR_ID_S):
                self._catch_up(tracklet)
                if tracklet.sighting:
                    self._store_passages(tracklet)

    def see_off(self, tracklet: Tracklet) -> None:
        if tracklet.is_confirmed and tracklet.history:
            self._catch_up(tracklet)
        if walker := self._walkers.get(tracklet):
            for line in list(walker.crossings):
                self._cross(tracklet, line)
            for zone in list(walker.stays):
                self._exit(tracklet, zone)
            self._store_passages(tracklet)
            del self._walkers[tracklet]

    def _lay_out(self, layout: Layout, size: tuple[int, int]) -> None:
        self._layout = layout
        self._size = size
        self._zones = list(_in_pixels(layout.zones, size))
        self._lines = list(_in_pixels(layout.lines, size))
        for tracklet, walker in self._walkers.items():
            for line in [own for own in walker.crossings if own not in self._lines]:
                self._cross(tracklet, line)
            for zone in [own for own in walker.stays if own not in self._zones]:
                self._exit(tracklet, zone)

    def _catch_up(self, tracklet: Tracklet) -> None:
        walker = self._walkers.setdefault(tracklet, _Walker())
        if walker.last and walker.last.frame > tracklet.last.frame:  # those were another's boxes
            walker.last = tracklet.last
        for seen in _after(walker.last, tracklet):
            if walker.last and seen not in self._judged:
                for line in self._lines:
                    self._step_at_line(tracklet, line, walker.last, seen)
            for zone in self._zones:
                self._step_in_zone(tracklet, zone, seen)
            self._judged.add(seen)
            walker.last = seen

    def _step_at_line(
        self, tracklet: Tracklet, line: _Named, before: Observation, seen: Observation
    ) -> None:
        crossings = self._walkers[tracklet].crossings
        feet = self._feet(seen)
        if way := geometry.crossing(line[1], self._feet(before), feet):
            earlier_way, _ = crossings.pop(line, (0, seen))
            if way != -earlier_way:
                crossings[line] = way, seen
        if line in crossings and geometry.distance(line[1], feet) > _margin(seen):
            self._cross(tracklet, line)

    def _step_in_zone(self, tracklet: Tracklet, zone: _Named, seen: Observation) -> None:
        name, polygon = zone
        stays = self._walkers[tracklet].stays
        feet = self._feet(seen)
        if geometry.contains(polygon, feet):
            stay = stays.setdefault(zone, _Stay(seen, seen))
            stay.last = seen
            if not stay.is_reported and seen.seconds - stay.first.seconds >= _ENTERS_AFTER_S:
                stay.is_reported = True
                self._emit(Entered(**self._keys(tracklet, stay.first), zone=name))
        elif zone in stays:
            away = min(geometry.distance(edge, feet) for edge in geometry.edges(polygon))
            away_s = seen.seconds - stays[zone].last.seconds
            if away > _margin(seen) or away_s >= _EXITS_AFTER_S:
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
            dwell_s = stay.last.seconds - stay.first.seconds
            start = stay.last.time - dwell_s  # the clock may have been set meanwhile
            walker.passages.append(Passage("stay", self._camera, zone[0], start, stay.last.time))
            self._emit(Exited(**self._keys(tracklet, stay.last), zone=zone[0], dwell_s=dwell_s))

    def _store_passages(self, tracklet: Tracklet) -> None:
        walker = self._walkers[tracklet]
        if passages := walker.passages:
            walker.passages = []
            self._store(tracklet, passages)

    def _keys(self, tracklet: Tracklet, seen: Observation) -> dict[str, Any]:
        return {"camera": self._camera, "time": seen.time, "track": tracklet.snapshot(seen)}

    def _feet(self, seen: Observation) -> Point:
        left, _, right, bottom = seen.box.tolist()
        return (left + right) / 2, min(bottom, self._size[1] - _INSET)


def _in_pixels(shapes: Mapping[str, Shape], size: tuple[int, int]) -> Iterator[_Named]:
    for name, points in shapes.items():
        yield name, tuple((x * size[0], y * size[1]) for x, y in points)


def _after(last: Observation | None, tracklet: Tracklet) -> list[Observation]:
    newer = takewhile(lambda seen: not last or seen.frame > last.frame, reversed(tracklet.history))
    return list(newer)[::-1]


def _margin(seen: Observation) -> float:
    return _MARGIN * float(seen.box[3] - seen.box[1])
