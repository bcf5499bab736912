"""Measure how often a name or a search's match is wrong, and how often one is missed.

Searches: people are enrolled from one picture each, and are looked for with a picture from another
camera. As many searches are for strangers. Tracks: a crowd passes the cameras. A tenth of it is
enrolled beforehand from one picture, as are as many who never come, and a user names another tenth
when they first appear. Only held-out people are searched for, enrolled or named, but training
people fill up a large gallery.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.identity import market_passes
from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.scenes.plan import Pass, plan_scene
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import as_jpegs, from_jpeg
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.tracks import BARE, SURE, Alert, Answer, Embedding, TrackUpdate

_SEARCHES = 2000  # at the least, over as many galleries as that takes
_NAMED_ONE_IN = 10
_BANDS = (0.1, 0.3, 0.5, 0.7, 0.9, SURE, 1.001)

Claims = list[tuple[float, bool]]  # each a probability, and whether the likeliest person was right


@dataclass(frozen=True, eq=False)
class Track:
    """A pass, with a vector for each of its crops."""

    person: str
    camera: str
    start: float
    end: float
    vectors: np.ndarray

    def picture(self) -> Embedding:
        return Embedding(self.vectors[0], BARE, 1)


People = dict[str, list[Track]]  # in order of arrival


def people_of(embedder: Embedder, passes: list[Pass], known: dict[str, np.ndarray]) -> People:
    """Embed their crops, but for those whose vectors are `known`, which it adds to."""
    crops = {str(crop.path): crop for one in passes for crop in one.crops}
    missing = [path for path in crops if path not in known]
    size = embedder.bundle.architecture.size
    images = (from_jpeg(as_jpegs(crops[path].open(), size)[0]) for path in missing)
    known.update(zip(missing, embedder(images), strict=True))
    people = defaultdict(list)
    for one in sorted(passes, key=lambda one: one.start):
        vectors = np.stack([known[str(crop.path)] for crop in one.crops])
        people[one.person].append(Track(one.person, one.camera, one.start, one.end, vectors))
    return people


@contextmanager
def new_service(embedder: Embedder) -> Iterator[IdentityService]:
    with tempfile.TemporaryDirectory() as folder:
        yield Gallery(embedder, Path(folder, "gallery")).service


def searches(embedder: Embedder, people: People, others: People, size: int) -> tuple[list, Claims]:
    """Give a row of the table, and the claims behind it."""
    pairs = [
        (name, tracks[0], elsewhere[-1])
        for name, tracks in people.items()
        if (elsewhere := [track for track in tracks if track.camera != tracks[0].camera])
    ]
    rng = np.random.default_rng(0)
    known = min(size, len(pairs) // 2)
    fillers = [(name, tracks[0]) for name, tracks in others.items()][: size - known]
    claims: Claims = []
    while len(claims) < _SEARCHES:
        chosen = [pairs[row] for row in rng.permutation(len(pairs))[: 2 * known]]
        with new_service(embedder) as service:
            for name, track, *_ in (*chosen[:known], *fillers):
                service.enrol(name, track.picture(), [], None)
            for name, _, query in chosen:
                best = service.search([query.picture()], None, 1)[0].candidates[0]
                claims.append((best.probability, best.person.name == name))
    sure = [is_right for probability, is_right in claims if probability >= SURE]
    possible = sum(is_right for probability, is_right in claims if _BANDS[0] <= probability < SURE)
    wanted = len(claims) // 2
    shares = [_share(wanted - sum(sure), wanted), _share(possible, wanted)]
    return [known + len(fillers), len(claims), len(sure), sure.count(False), *shares], claims


def tracks(embedder: Embedder, people: People, others: People, size: int) -> tuple[list, Claims]:
    """Give a row of the table, and the claims behind it. The people are split into crowds."""
    everyone = sorted((*people.values(), *others.values()), key=lambda own: own[0].start)
    if size < len(people):
        everyone = list(people.values())
    size = min(size, len(everyone) * _NAMED_ONE_IN // (_NAMED_ONE_IN + 1))
    step = size + size // _NAMED_ONE_IN
    counts, claims = Counter[str](), []
    for first in range(0, len(everyone) - step + 1, step):
        crowd = everyone[first : first + step]
        with new_service(embedder) as service:
            claims += _pass_by(
                service, crowd, [own for own in crowd if own[0].person in people], counts
            )
    sure = [is_right for probability, is_right in claims if probability >= SURE]
    possible = sum(is_right for probability, is_right in claims if probability < SURE)
    wanted = counts["wanted"]
    shares = [_share(wanted - sum(sure), wanted), _share(possible, wanted)]
    live = [f"{counts[f'wrong {kind}']} of {counts[kind]}" for kind in ("names", "alerts")]
    return [size, wanted, len(sure), sure.count(False), *shares, *live], claims


def _pass_by(
    service: IdentityService,
    crowd: Sequence[list[Track]],
    held_out: Sequence[list[Track]],
    counts: Counter[str],
) -> Claims:
    """Replay a crowd. Count what is announced on the way, and give the claims that it ends with."""
    each = len(crowd) // (_NAMED_ONE_IN + 1)
    order = np.random.default_rng(0).permutation(len(held_out))
    chosen = [held_out[row] for row in order if len(held_out[row]) > 1]
    absent, enrolled, named = (chosen[each * part : each * (part + 1)] for part in range(3))
    for own in (*absent, *enrolled):
        service.enrol(own[-1].person, own[-1].picture(), [], None)
    left_out = {track for own in absent for track in own} | {own[-1] for own in enrolled}
    passing = [track for own in crowd for track in own if track not in left_out]
    passing.sort(key=lambda track: track.end)
    to_name, names = {own[0].person for own in named}, {own[0].person for own in enrolled}
    vouched, heard = set(), list[Answer]()
    with service.listening(heard.append):
        for key, track in enumerate(passing):
            embedding = Embedding(unit(track.vectors.mean(0)), BARE, len(track.vectors))
            times = {"start": track.start, "end": track.end}
            seen = service.identify(
                TrackUpdate(key=key, camera=track.camera, **times, embedding=embedding)
            )
            if track.person in to_name - names and seen.similarity is None:
                service.change(seen.person.number, {"name": track.person})
                names.add(track.person)
                vouched.add(key)
            else:
                counts["wanted"] += track.person in names
        service.review(settles=True)
    given = {
        ("names", own.key, own.person.name)
        for own in heard
        if hasattr(own, "key") and own.person.name and own.key not in vouched
    }
    alerts = [own for own in heard if isinstance(own, Alert)]
    given |= {("alerts", own.key, own.person.name or own.possibly) for own in alerts}
    for kind, key, name in given:
        counts[kind] += 1
        counts[f"wrong {kind}"] += name != passing[key].person
    settled = (service.sighting(key) for key in range(len(passing)) if key not in vouched)
    return [
        (seen.probability, (seen.person.name or seen.possibly) == passing[seen.key].person)
        for seen in settled
        if seen.probability is not None
    ]


def reliability(claims: Claims) -> list[str]:
    """Give the share that is right, in each band of probabilities."""
    bands = [
        [right for own, right in claims if low <= own < high] for low, high in pairwise(_BANDS)
    ]
    return [f"{_share(sum(band), len(band))} of {len(band)}" for band in bands]


def passes_of(root: Path) -> tuple[list[Pass], list[Pass]]:
    """Give those of its held-out people, and of its training people."""
    if (root / "bounding_box_test").is_dir():
        return market_passes(root), market_passes(root, ("bounding_box_train",))
    dataset = read_dataset(root)
    return plan_scene(dataset.test), plan_scene(dataset.train, seed=0)


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.names", description=__doc__)
    add = parser.add_argument
    add("bundle", type=Path)
    add("data", type=Path, nargs="+", help="Market-1501, or crops to compose a site of")
    add("--people", type=int, nargs="+", default=[50, 1000], help="in the gallery, at most")
    add("--only", choices=("searches", "tracks"))
    add("--validation", action="store_true", help="use only training people, to choose settings")
    add("--vectors", type=Path, help="an .npz file that keeps this bundle's, for the next run")
    given = parser.parse_args()
    embedder = Embedder(given.bundle)
    known = {}
    if given.vectors and given.vectors.exists():
        with np.load(given.vectors) as stored:
            known = dict(zip(stored["paths"].tolist(), stored["vectors"], strict=True))
    sites = {}
    for root in given.data:
        test, train = passes_of(root.resolve())
        parts = (train, []) if given.validation else (test, train)
        sites[root.name] = [people_of(embedder, passes, known) for passes in parts]
    if given.vectors:
        np.savez(given.vectors, paths=list(known), vectors=list(known.values()))
    bands = [f"{low:.2f} to {min(high, 1):.2f}" for low, high in pairwise(_BANDS)]
    for measure, headings in (
        (searches, ["searches", "found", "wrong", "missed", "possibly"]),
        (tracks, ["their tracks", "named", "wrong", "missed", "possibly", "ever wrong", "alerts"]),
    ):
        if given.only not in (None, measure.__name__):
            continue
        table, calibration = [["data", "people", *headings]], [["right at", "people", *bands]]
        for name, site in sites.items():
            for size in given.people:
                row, claims = measure(embedder, *site, size)
                table.append([name, *map(str, row)])
                calibration.append([name, str(row[0]), *reliability(claims)])
        print(aligned(table), aligned(calibration), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
