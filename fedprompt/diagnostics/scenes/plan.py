"""Who passes which camera, and when. No picture is opened here."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.crops import Crop, Crops, Dataset, by_person

DEFAULT_CAMERAS = 3  # where the crops do not name several
MAX_CAMERAS = 32
MAX_CROPS_PER_PASS = 8

_ROUTE_LENGTH_SHARES = (0.15, 0.4, 0.3, 0.15)  # of people who visit 1, 2, 3 and 4 cameras
_IN_VIEW_S = (5.0, 12.0)
_STAY_SHARE = 0.4  # of a lifelike scene's passes
_STAY_S = (15.0, 40.0)
_BETWEEN_SPOTS_S = 4.0
_OVERLAPPING = ("cam1", "cam2")  # in a lifelike scene, they face each other over one floor
_AWAY_S = (20.0, 90.0)  # before someone comes back
_SHORTEST_WALK_S = 3.0
_SITE_WIDTH_S = 30.0  # cameras stand in a square that takes this long to cross
_PACE_SPREAD = 0.15  # the standard deviation of a walking time's logarithm
_LAYOUTS_WITH_DISTRACTORS = ("Market-1501", "GRID")  # their person 0 is many strangers

View: TypeAlias = str | None  # a camera of the data, whose crops a camera of the scene shows
Spot: TypeAlias = tuple[float, float]  # how far to the right, and how near, from 0 to 1


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One person crossing one camera's picture."""

    person: str
    camera: str
    start: float  # seconds after the scene began
    end: float
    crops: tuple[Crop, ...]  # no other pass has any of them
    spots: tuple[Spot, ...] = ()  # reached at even times; without any, it is a straight walk


def plan_scene(
    source: Dataset | Crops,
    *,
    people: int | None = None,
    cameras: int | None = None,
    seed: int = 0,
    arrival_gap_s: float = 6.0,
    return_share: float = 0.25,
    is_lifelike: bool = False,
) -> list[Pass]:
    """Passes in the order of their starts. Of a data set, only held-out people take part.

    By default everyone does, and there is a camera for each of the data's. People arrive
    `arrival_gap_s` apart on average. Someone comes back only if they have a crop to spare.
    In a lifelike scene, two views overlap, and many people stay and wander among each other.
    """
    crops = held_out_crops(source) if isinstance(source, Dataset) else source
    crops = sorted(set(crops), key=lambda crop: (crop.path, crop.box or ()))
    views = _views_of_cameras(crops, cameras)
    shown = set(views.values())
    crops_of = by_person(crop for crop in crops if crop.camera in shown)
    if people is not None and not 1 <= people <= len(crops_of):
        raise FedPromptError(
            f"A scene of {people} people cannot be made from the {len(crops_of)} that are held "
            "out and seen by its cameras. Lower --people, or raise --holdout."
        )
    site = _Site(views, walking_times(len(views), seed), is_lifelike)
    rng = seeded_rng(seed, "passes")
    passes: list[Pass] = []
    arrival = 0.0
    for person in rng.permutation(list(crops_of))[:people]:
        comes_back = rng.random() < return_share
        passes += site.visit(crops_of[person], arrival, comes_back, rng)
        arrival += rng.exponential(arrival_gap_s)
    return sorted(passes, key=lambda each: each.start)


def check_cameras(count: int) -> None:
    if not 1 <= count <= MAX_CAMERAS:
        raise FedPromptError(f"A scene cannot have {count} cameras. Give 1 to {MAX_CAMERAS}.")


def walking_times(cameras: int, seed: int) -> dict[tuple[str, str], float]:
    """The median seconds from leaving one camera to entering another, in that seed's scenes."""
    spots = seeded_rng(seed, "site").uniform(0, _SITE_WIDTH_S, (cameras, 2))
    named = zip(_camera_names(cameras), spots, strict=True)
    return {
        (one, other): _SHORTEST_WALK_S + float(np.linalg.norm(here - there))
        for (one, here), (other, there) in itertools.permutations(named, 2)
    }


@dataclass(frozen=True)
class _Site:
    """The cameras, what each shows, and the walks between them."""

    views: dict[str, View]
    walk_s: dict[tuple[str, str], float]
    is_lifelike: bool

    def visit(
        self, crops: Crops, arrival: float, comes_back: bool, rng: np.random.Generator
    ) -> Iterator[Pass]:
        """The passes of the one person whose crops these are."""
        route = self._route(Counter(crop.camera for crop in crops), comes_back, rng)
        dealt = iter(_deal(crops, [self.views[camera] for place in route for camera in place]))
        end = arrival
        for step, place in enumerate(route):
            start = end
            if step and place[0] not in route[step - 1]:
                start += self.walk_s[route[step - 1][0], place[0]] * rng.lognormal(0, _PACE_SPREAD)
            if any(place[0] in earlier for earlier in route[:step]):
                start += rng.uniform(*_AWAY_S)
            stays = self.is_lifelike and rng.random() < _STAY_SHARE
            end = start + rng.uniform(*(_STAY_S if stays else _IN_VIEW_S))
            spots = _wander(end - start, rng) if self.is_lifelike else np.empty((0, 2))
            for camera in place:
                own = next(dealt)
                seen = tuple(map(tuple, 1 - spots if camera == _OVERLAPPING[1] else spots))
                person = own[0].person
                yield Pass(
                    person=person, camera=camera, start=start, end=end, crops=own, spots=seen
                )

    def _route(
        self, spare: Counter[View], comes_back: bool, rng: np.random.Generator
    ) -> list[list[str]]:
        """The cameras that see each place on it. A near place is likelier than a far one."""
        route: list[list[str]] = []
        for _ in range(1 + rng.choice(len(_ROUTE_LENGTH_SHARES), p=_ROUTE_LENGTH_SHARES)):
            passed = set(itertools.chain(*route))
            choices = [
                name for name, view in self.views.items() if spare[view] and name not in passed
            ]
            if not choices:
                break
            weights = np.array(
                [self.walk_s[route[-1][0], to] ** -2 if route else 1 for to in choices]
            )
            chosen = choices[rng.choice(len(choices), p=weights / weights.sum())]
            route.append(self._take_crops(chosen, spare))
        if comes_back and spare[self.views[route[0][0]]]:
            route.append(self._take_crops(route[0][0], spare))
        return route

    def _take_crops(self, camera: str, spare: Counter[View]) -> list[str]:
        """This camera, and any that overlaps it, as each pass takes a spare crop of its view."""
        overlapping = _OVERLAPPING if self.is_lifelike and camera in _OVERLAPPING else ()
        place = []
        for name in dict.fromkeys([camera, *overlapping]):
            if name in self.views and spare[self.views[name]]:
                spare[self.views[name]] -= 1
                place.append(name)
        return place


def _wander(seconds: float, rng: np.random.Generator) -> np.ndarray:
    """From one side to the other, by way of the middle of the floor, where people meet."""
    spots = rng.beta(3, 3, (2 + int(seconds / _BETWEEN_SPOTS_S), 2))
    spots[[0, -1], 0] = rng.permutation(2)
    for stands in np.flatnonzero(rng.random(len(spots) - 3) < 0.5):
        spots[stands + 2] = spots[stands + 1]
    return spots


def held_out_crops(dataset: Dataset) -> Crops:
    has_distractors = dataset.layout.startswith(_LAYOUTS_WITH_DISTRACTORS)
    return [crop for crop in dataset.test if not (has_distractors and crop.person == "0")]


def _camera_names(count: int) -> list[str]:
    return [f"cam{number}" for number in range(1, count + 1)]


def _views_of_cameras(crops: Crops, cameras: int | None) -> dict[str, View]:
    """With too many views, those that saw most people. With too few, cameras share them."""
    if not crops:
        raise FedPromptError(
            "There are no held-out crops to make a scene of. Raise --holdout, or add a test part."
        )
    people_in = Counter(view for view, _ in dict.fromkeys((c.camera, c.person) for c in crops))
    if cameras is None:
        cameras = min(len(people_in), MAX_CAMERAS) if len(people_in) > 1 else DEFAULT_CAMERAS
    check_cameras(cameras)
    views = sorted((view for view, _ in people_in.most_common(cameras)), key=str)
    return dict(zip(_camera_names(cameras), itertools.cycle(views)))


def _deal(crops: Crops, views: list[View]) -> list[tuple[Crop, ...]]:
    """Crops for each pass. Neighbouring files are often neighbouring frames, so stay together."""
    runs: dict[View, list[tuple[Crop, ...]]] = defaultdict(list)
    for view, passes in Counter(views).items():
        own = [crop for crop in crops if crop.camera == view]
        for run in np.array_split(np.arange(len(own)), passes):
            runs[view].append(tuple(own[index] for index in run[:MAX_CROPS_PER_PASS]))
    return [runs[view].pop(0) for view in views]
