"""The people whom one camera is following."""

import itertools
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.video.boxes import Boxes, shares_inside
from fedprompt.edge_runtime.video.feet import RECENT_S, Stance, stance_of
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.protocol.events import Track
from fedprompt.protocol.tracks import (
    CROPS_PER_SIGHTING,
    FIRST_CROPS,
    WELL_SEEN,
    EmbeddedCrop,
    Embedding,
    Sighting,
)

MAX_COVERED = 0.2  # the share of a box that may lie in another, for it to show one person
SAME_COLOURS = 0.7  # a cosine, between two boxes of one person

_ENDS_AFTER_S = 3.0  # unseen
_MIN_BOXES = 3  # a shorter track is likely a false detection
_HISTORY = 256  # boxes
_COASTS_ON_S = 0.5  # of its motion, between detections
_HEADING_S = 1.0  # over which a velocity is taken
# How likely a place for a slip each is, on the scale of the share that is covered.
_DOUBT_IF_HIDDEN = 1.0
_DOUBT_IF_RECOLOURED = 0.5
_RECENT_TRACKS = 100  # that show how many crops are usual on a camera
_PASSES_BEYOND = 1.5  # heights from where it began
# A mannequin, a poster or a reflection stays this long within so many heights.
_FIXTURE_AFTER_S = 7.0
_FIXTURE_WITHIN = 0.2
_WORTH_OF_A_SHIFT = (1, 0.5)  # across and down, as a box's height flickers most
_SETTLED_AFTER_S = 0.3


@dataclass(eq=False)
class Observation:
    """One box in one frame."""

    frame: int
    seconds: float  # since the source began
    time: float  # since 1970
    box: np.ndarray  # in its frame's pixels
    place: np.ndarray  # the same in those of the camera's first frame, to compare with other boxes
    score: float
    covered: float  # the largest share of it that lies in another
    colours: np.ndarray
    stance: Stance = field(init=False)  # from the tracklet that has it

    @property
    def scale(self) -> np.ndarray:
        """From `place` to `box`, across and down."""
        return self.box[2:] / self.place[2:]


@dataclass(frozen=True, eq=False)
class PoorCrop:
    """A view of someone who is partly hidden, kept in case no good one comes."""

    pixels: np.ndarray
    seen: Observation


class Album:
    """A track's appearance: the sum of its crops' vectors, and a few crops from first to newest."""

    def __init__(self) -> None:
        self.crops: list[EmbeddedCrop] = []
        self.has_changed = False  # since it was stored
        self.stored_at_age_s = 0.0
        self.count = 0  # of all its crops
        self._seconds: list[float] = []
        self._sum = np.zeros(0)
        self._summed = 0  # crops, since the prompts last changed

    @property
    def embedding(self) -> Embedding | None:
        """That of all its crops. Just after new prompts, the few that it keeps say more."""
        if self._summed < len(self.crops):
            return None
        return Embedding(unit(self._sum), self.crops[-1].prompts, self._summed)

    def add(self, crop: EmbeddedCrop, seconds: float) -> None:
        is_comparable = bool(self.crops) and self.crops[-1].prompts == crop.prompts
        self._sum = self._sum + crop.vector if is_comparable else crop.vector
        self._summed = self._summed + 1 if is_comparable else 1
        self.count += 1
        self.crops.append(crop)
        self._seconds.append(seconds)
        if len(self.crops) > CROPS_PER_SIGHTING:
            gaps_without = np.subtract(self._seconds[2:], self._seconds[:-2])
            least_missed = 1 + int(gaps_without.argmin())
            del self.crops[least_missed], self._seconds[least_missed]
        self.has_changed = True

    def mark_stored(self, age_s: float) -> None:
        self.has_changed = False
        self.stored_at_age_s = age_s


@dataclass(eq=False)
class Tracklet:
    """One person's stay in view. It may pass from one of the tracker's tracks to another."""

    number: int
    since: float  # the seconds of its first box
    start: float  # the same, since 1970
    made_at: float  # later than that, if it was cut from another
    history: deque[Observation] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    crops: list[EmbeddedCrop] = field(default_factory=list)  # the newest
    album: Album = field(default_factory=Album)
    cropped: Observation | None = None
    poor_crop: PoorCrop | None = None
    doubt: float = 0.0  # that it has stayed on one person since its last crop
    doubted: Observation | None = None  # where it would most likely have slipped
    key: int | None = None  # under which the identity service has been asked about it
    camera: str | None = None  # likewise
    sighting: Sighting | None = None  # its answer
    is_deferred: bool = False  # stored, while its site is out of reach
    is_forgotten: bool = False  # then nothing more of it is stored
    told_end: float = 0.0  # how long the service knows it to have lasted
    has_ended: bool = False
    origin: np.ndarray | None = None  # the centre of its box, once that has settled
    travel: float = 0.0  # the furthest that it has been from there, in heights
    is_fixture: bool = False
    is_scrap: bool = False
    has_had_last_try: bool = False  # at getting a person

    @property
    def last(self) -> Observation:
        return self.history[-1]

    @property
    def age_s(self) -> float:
        return self.last.seconds - self.made_at

    @property
    def is_confirmed(self) -> bool:
        return len(self.history) >= _MIN_BOXES or self.key is not None

    @property
    def has_moved(self) -> bool:
        return self.travel > _FIXTURE_WITHIN

    @property
    def awaits_person(self) -> bool:
        return self.key is not None and self.sighting is None and not self.is_deferred

    @property
    def is_stored(self) -> bool:
        return self.sighting.is_stored if self.sighting else self.is_deferred

    def overlaps(self, other: "Tracklet") -> bool:
        return self.start <= other.last.time and other.start <= self.last.time

    def recent(self, seconds: float) -> list[Observation]:
        """Its boxes from that long before its last."""
        since = self.last.seconds - seconds if self.history else 0
        newest = itertools.takewhile(lambda seen: seen.seconds >= since, reversed(self.history))
        return list(newest)[::-1]

    def velocity(self) -> np.ndarray:
        """Of its feet when it was last seen, in pixels a second."""
        first, last = self.recent(_HEADING_S)[0], self.last
        shift = np.subtract(last.stance.feet, first.stance.feet)
        return shift / max(last.seconds - first.seconds, _HEADING_S / 2)

    def append(self, seen: Observation) -> None:
        seen.stance = stance_of(seen.place, [own.stance for own in self.recent(RECENT_S)])
        self.history.append(seen)

    def add_box(self, seen: Observation, was_hidden: bool = False) -> None:
        if self.cropped:
            doubt = _DOUBT_IF_HIDDEN if was_hidden else seen.covered
            if seen.colours @ self.last.colours < SAME_COLOURS:
                doubt = max(doubt, _DOUBT_IF_RECOLOURED)
            if doubt > max(self.doubt, MAX_COVERED):
                self.doubt = doubt
                self.doubted = seen
        self.append(seen)
        centre = np.subtract(seen.stance.feet, (0, seen.stance.height / 2))
        if self.origin is None or seen.seconds - self.since < _SETTLED_AFTER_S:
            self.origin = centre
        shift = (abs(centre - self.origin) * _WORTH_OF_A_SHIFT).max()
        self.travel = max(self.travel, shift / seen.stance.height)

    def add_crop(self, crop: EmbeddedCrop, seen: Observation) -> None:
        self.crops = [*self.crops, crop][-FIRST_CROPS:]
        self.album.add(crop, seen.seconds)
        self.cropped = seen
        self.poor_crop = None
        self.doubt = 0.0
        self.doubted = None

    def forget(self) -> None:
        """What was erased from the gallery must not be stored again."""
        self.key = self.sighting = None
        self.is_deferred = False
        self.crops = []
        self.album = Album()
        self.poor_crop = None

    def give_up(self, start: Observation) -> list[Observation]:
        """Its boxes from there on. One that was reported keeps a box, to be seen off with."""
        kept = 0 if self.key is None else 1
        given = [seen for seen in list(self.history)[kept:] if seen.frame >= start.frame]
        for _ in given:
            self.history.pop()
        self.doubt = 0.0
        self.doubted = None
        return given

    def snapshot_in(self, frame: Frame) -> Track:
        """In the frame of its last box, or in a later one, to which it has walked on."""
        track, last = self.snapshot(), self.last
        if last.frame == frame.number:
            return track
        first = self.recent(_COASTS_ON_S)[0]
        shift = (last.place - first.place).reshape(2, 2).mean(0) * last.scale
        shift *= (frame.seconds - last.seconds) / max(
            last.seconds - first.seconds, _COASTS_ON_S / 2
        )
        box = (last.box + np.tile(shift, 2)).clip(0, frame.size * 2)
        box = box if (box[2:] > box[:2]).all() else last.box
        return replace(track, frame=frame.number, seconds=frame.seconds, box=tuple(box.tolist()))

    def snapshot(self, seen: Observation | None = None) -> Track:
        """At that box, or else its last."""
        seen = seen or self.last
        return Track(
            number=self.number,
            key=self.key,
            frame=seen.frame,
            seconds=seen.seconds,
            since=self.since,
            box=tuple(seen.box.tolist()),
            person=self.sighting.person if self.sighting else None,
            similarity=self.sighting.similarity if self.sighting else None,
            probability=self.sighting.probability if self.sighting else None,
            possibly=self.sighting.possibly if self.sighting else None,
            is_scrap=self.is_scrap,
        )


@dataclass(frozen=True)
class Handover:
    """The boxes of one tracklet, from a frame on, were another's."""

    giver: int
    start: Observation
    taker: Track


class Tracklets:
    """Keeps a tracklet for each of the tracker's tracks, and for a while those that lost theirs."""

    def __init__(self) -> None:
        self.open: list[Tracklet] = []
        self.ended: list[Tracklet] = []  # until they have been reported
        self.handovers: list[Handover] = []  # likewise
        self.has_seen_walkers = False
        self._by_track: dict[int, Tracklet] = {}
        self._present_tracks: list[int] = []
        self._numbers = itertools.count(1)
        self._recent_crop_counts = deque[int](maxlen=_RECENT_TRACKS)

    @property
    def present(self) -> list[Tracklet]:
        """Those in the newest frame."""
        return [self._by_track[track] for track in self._present_tracks]

    def update(
        self,
        frame: Frame,
        boxes: Boxes,
        places: np.ndarray,
        colours: np.ndarray,
        rows: Mapping[int, int],
    ) -> None:
        """Add a frame's boxes. `rows` says which each track has."""
        unbroken = {self._by_track[track] for track in self._present_tracks if track in rows}
        for tracklet in list(self.open):
            if tracklet not in unbroken and frame.seconds - tracklet.last.seconds > _ENDS_AFTER_S:
                self._end(tracklet)
        shares = shares_inside(boxes.corners[list(rows.values())]).max(1, initial=0)
        for (track, row), covered in zip(rows.items(), shares.tolist(), strict=True):
            seen = Observation(
                frame=frame.number,
                seconds=frame.seconds,
                time=frame.time,
                box=boxes.corners[row],
                place=places[row],
                score=boxes.scores[row],
                covered=covered,
                colours=colours[row],
            )
            tracklet = self._by_track.get(track) or self._begin(seen, seen)
            self._by_track[track] = tracklet
            tracklet.add_box(seen, was_hidden=tracklet not in unbroken)
        self._present_tracks = list(rows)

    def hand_over(self, giver: Tracklet, taker: Tracklet | None, start: Observation) -> Tracklet:
        """Give a track, with its boxes from `start` on, to a lost tracklet or else a new one."""
        given = giver.give_up(start)
        taker = taker or self._begin(given[0], given[-1])
        for seen in given:
            taker.append(seen)
        self._by_track = {
            track: taker if own is giver else own
            for track, own in self._by_track.items()
            if own is not taker
        }
        if not giver.history:  # it was the taker all along
            self.open.remove(giver)
        self.handovers.append(Handover(giver.number, given[0], taker.snapshot()))
        return taker

    def mark_scraps(self) -> None:
        """Note which are too brief, or too still, to be visitors. The camera sets the standard.

        A brief one has under half the crops of its median track, or, if it went nowhere, under a
        quarter of a long one's. So one that sees most for a second, or nobody walk, has few scraps.
        """
        if not (tracklets := [own for own in self.open + self.ended if own.crops]):
            return
        counts = [*self._recent_crop_counts, *(own.album.count for own in self.open if own.crops)]
        counts.sort()
        median, long = counts[(len(counts) - 1) // 2], counts[len(counts) * 9 // 10]
        self.has_seen_walkers |= any(own.has_moved for own in tracklets)
        for own in tracklets:
            enough = median / 2 if own.travel > _PASSES_BEYOND else max(median / 2, long / 4)
            is_brief = own.album.count < min(WELL_SEEN, enough)
            has_stayed = own.last.seconds - own.since >= _FIXTURE_AFTER_S
            own.is_fixture = has_stayed and not own.has_moved and self.has_seen_walkers
            own.is_scrap = bool(is_brief or own.is_fixture)

    def end_all(self) -> None:
        self._present_tracks = []
        for tracklet in list(self.open):
            self._end(tracklet)

    def _begin(self, first: Observation, newest: Observation) -> Tracklet:
        self.open.append(Tracklet(next(self._numbers), first.seconds, first.time, newest.seconds))
        return self.open[-1]

    def _end(self, tracklet: Tracklet) -> None:
        tracklet.has_ended = True
        self.open.remove(tracklet)
        self.ended.append(tracklet)
        if tracklet.crops:
            self._recent_crop_counts.append(tracklet.album.count)
        self._by_track = {t: own for t, own in self._by_track.items() if own is not tracklet}
