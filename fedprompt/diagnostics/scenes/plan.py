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
_AWAY_S = (20.0, 90.0)  # before someone comes back
_SHORTEST_WALK_S = 3.0
_SITE_WIDTH_S = 30.0  # cameras stand in a square that takes this long to cross
_PACE_SPREAD = 0.15  # the standard deviation of a walking time's logarithm
_LAYOUTS_WITH_DISTRACTORS = ("Market-1501", "GRID")  # their person 0 is many strangers

View: TypeAlias = str | None  # a camera of the data, whose crops a camera of the scene shows


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One person crossing one camera's picture."""

    person: str
    camera: str
    start: float  # seconds after the scene began
    end: float
    crops: tuple[Crop, ...]  # no other pass has any of them


def plan_scene(
    source: Dataset | Crops,
    *,
    people: int | None = None,
    cameras: int | None = None,
    seed: int = 0,
    arrival_gap_s: float = 6.0,
    return_share: float = 0.25,
) -> list[Pass]:
    """Passes in the order of their starts. Of a data set, only held-out people take part.

    By default everyone does, and there is a camera for each of the data's. People arrive
    `arrival_gap_s` apart on average. Someone comes back only if they have a crop to spare.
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
    site = _Site(views, walking_times(len(views), seed))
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

    def visit(
        self, crops: Crops, arrival: float, comes_back: bool, rng: np.random.Generator
    ) -> Iterator[Pass]:
        """The passes of the one person whose crops these are."""
        route = self._route(Counter(crop.camera for crop in crops), comes_back, rng)
        dealt = _deal(crops, [self.views[camera] for camera in route])
        end = arrival
        for step, (camera, own) in enumerate(zip(route, dealt, strict=True)):
            start = end
            if step and camera != route[step - 1]:
                start += self.walk_s[route[step - 1], camera] * rng.lognormal(0, _PACE_SPREAD)
            if camera in route[:step]:
                start += rng.uniform(*_AWAY_S)
            end = start + rng.uniform(*_IN_VIEW_S)
            yield Pass(person=own[0].person, camera=camera, start=start, end=end, crops=own)

    def _route(self, spare: Counter[View], comes_back: bool, rng: np.random.Generator) -> list[str]:
        """Each pass takes a spare crop of its view. A near camera is likelier than a far one."""
        route: list[str] = []
        for _ in range(1 + rng.choice(len(_ROUTE_LENGTH_SHARES), p=_ROUTE_LENGTH_SHARES)):
            choices = [
                name for name, view in self.views.items() if spare[view] and name not in route
            ]
            if not choices:
                break
            weights = np.array([self.walk_s[route[-1], to] ** -2 if route else 1 for to in choices])
            route.append(choices[rng.choice(len(choices), p=weights / weights.sum())])
            spare[self.views[route[-1]]] -= 1
        if comes_back and spare[self.views[route[0]]]:
            route.append(route[0])
        return route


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
