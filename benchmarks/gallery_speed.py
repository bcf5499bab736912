"""Feed a full gallery the tracks of a large site, with its reviews running. All is synthetic."""

import argparse
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.limits import MAX_SIGHTINGS
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.service import IdentityService
from fedprompt.identity.store.database import Database
from fedprompt.protocol.tracks import (
    BARE,
    Embedding,
    TrackUpdate,
    new_key,
)

_CAMERAS = 128  # two on each device
_TRACKS_PER_S = 20
_TRACKS_PER_PERSON = 4
_AXES = 48  # in which people differ; about as many as a real backbone has
_SENT_AT_AGES_S = (0.5, 1, 2, 3.5, 5)
_TRACK_S = _SENT_AT_AGES_S[-1]
_WALK_S = 10
_WARM_UP_S = _TRACKS_PER_PERSON * _WALK_S


class Site:
    """People who pass a few cameras, one after another. Each has a look, blurred in each track."""

    def __init__(self, width: int) -> None:
        self._rng = np.random.default_rng(0)
        self._axes = unit(self._rng.standard_normal((_AXES, width)))
        self.clock = time.time() - 2 * MAX_SIGHTINGS / _TRACKS_PER_S

    def visit(self) -> list[tuple[str, float, np.ndarray]]:
        """Each track's camera, start and vector."""
        rng = self._rng
        looks = rng.standard_normal(_AXES) + 0.6 * rng.standard_normal((_TRACKS_PER_PERSON, _AXES))
        self.clock += rng.exponential(_TRACKS_PER_PERSON / _TRACKS_PER_S)
        first = rng.integers(_CAMERAS)
        return [
            (_camera(first + step), self.clock + _WALK_S * step, vector.astype(np.float32))
            for step, vector in enumerate(unit(looks @ self._axes))
        ]

    def blurred(self, vector: np.ndarray, age_s: float) -> np.ndarray:
        """Give a track's vector as it was at that age, from fewer crops."""
        noise = unit(self._rng.standard_normal(_AXES) @ self._axes)
        return unit(vector + 0.5 * (1 - age_s / _TRACK_S) * noise).astype(np.float32)


def _camera(number: int) -> str:
    return "box{}/cam{}".format(*divmod(number % _CAMERAS, 2))


def fill(path: Path, site: Site) -> None:
    database = Database(path)
    with database.transaction():
        for _ in range(MAX_SIGHTINGS // _TRACKS_PER_PERSON):
            person = database.get_or_create_person()
            for camera, start, vector in site.visit():
                seen = SightingRecord(
                    new_key(), person, None, camera, time.time(), start, start + _TRACK_S
                )
                database.add(seen)
                database.put_vector(seen.key, BARE, vector)


def messages(site: Site, seconds: float) -> list[tuple[float, bool, TrackUpdate]]:
    """Give what devices send in that time, in order: when, whether it is new, and the track."""
    sent = []
    while site.clock < time.time() + seconds:
        for camera, start, vector in site.visit():
            key = new_key()
            for turn, age_s in enumerate(_SENT_AT_AGES_S):
                embedding = Embedding(site.blurred(vector, age_s), BARE, 2 + 2 * turn)
                track = TrackUpdate(
                    key=key, camera=camera, start=start, end=start + age_s, embedding=embedding
                )
                sent.append((track.end, not turn, track))
    return sorted(sent, key=lambda message: message[0])


def replay(service: IdentityService, site: Site, seconds: float) -> list[str]:
    """Feed it in real time, a tenth of a second's messages at once, and give a row of the table."""
    site.clock = time.time() - _WARM_UP_S
    sent = deque(messages(site, seconds))
    began, began_cpu_s = time.time(), time.process_time()
    keys, waits = set(), []
    while (now := time.time()) < began + seconds:
        updates = []
        while sent[0][0] <= now:
            at, is_new, track = sent.popleft()
            if is_new and at >= began:
                service.identify(track)
                keys.add(track.key)
                waits.append(time.time() - at)
            elif track.key in keys:
                updates.append(track)
        if updates:
            service.update(updates)
        time.sleep(0.1)
    cpu_s = time.process_time() - began_cpu_s
    in_ms = [1000 * cpu_s / len(waits), *1000 * np.percentile(waits, [50, 95, 100])]
    return [f"{len(waits) / seconds:.1f}", f"{cpu_s / seconds:.0%}", *(f"{ms:.0f}" for ms in in_ms)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gallery_speed", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    embedder = Embedder(given.bundle, threads=1)
    site = Site(embedder.width)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gallery.sqlite")
        Gallery(embedder, path)  # or the vectors would count as another bundle's
        fill(path, site)
        with Gallery(embedder, path) as gallery:
            row = replay(gallery.service, site, given.seconds)
    headings = [
        "tracks a second",
        "of a core",
        "CPU ms a track",
        "ms to an id",
        "at 95%",
        "at most",
    ]
    print(aligned([headings, row]))


if __name__ == "__main__":
    main()
