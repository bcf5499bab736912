"""Replay synthetic tracks from many devices into a site that holds a full gallery, over Mosquitto.

The site is the real program, held to one core. The devices share this process: each has the real
uplink, and a spool in memory. A track is sent when it needs a person, once with more crops, and
once more at its end.
"""

import argparse
import heapq
import itertools
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from fedprompt.core.tables import aligned
from fedprompt.core.vectors import unit
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.membership.uplink import Uplink
from fedprompt.identity.limits import GALLERY, MAX_SIGHTINGS
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store.database import Database
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.protocol.sync import MAX_TRACKS, Batch, DeviceStatus, Reply, SentTrack
from fedprompt.protocol.tracks import BARE, MatchWith, new_key
from fedprompt.site.calls import TO_DEVICE, Offer
from tests.support.brokers import Mosquitto
from tests.support.programs import Programs

_WIDTH = 384
_AXES = 48  # in which people differ; about as many as a real backbone has
_TRACKS_PER_PERSON = 4
_WALK_S = 10.0  # from one camera to the next
_STAGES = ((1.0, 4), (3.0, 8), (5.0, 12))  # a track's age when it is sent, and its crops by then
_BUNDLE = "synthetic"
_STATUS = DeviceStatus(version="", engine="", fingerprint=_BUNDLE, serves=BARE, matching=BARE)


class Crowd:
    """People who each pass a few neighbouring cameras. Each track blurs their look."""

    def __init__(self, devices: int, tracks_per_s: float) -> None:
        self._rng = np.random.default_rng(0)
        self._axes = unit(self._rng.standard_normal((_AXES, _WIDTH)))
        self._devices = devices
        self._between_s = _TRACKS_PER_PERSON / tracks_per_s

    def strangers(self) -> np.ndarray:
        return unit(self._rng.standard_normal((6, _AXES)) @ self._axes).astype(np.float32)

    def visits(self, since: float) -> Iterator[list[tuple[int, float, np.ndarray]]]:
        """Give each person's tracks, as device, start and vector."""
        rng = self._rng
        while True:
            since += rng.exponential(self._between_s)
            blur = 0.6 * rng.standard_normal((_TRACKS_PER_PERSON, _AXES))
            vectors = unit((rng.standard_normal(_AXES) + blur) @ self._axes)
            first = int(rng.integers(self._devices))
            yield [
                ((first + step) % self._devices, since + _WALK_S * step, vector)
                for step, vector in enumerate(vectors)
            ]


class Spool:
    """Stands for a device's gallery and its engine, and times the answers."""

    def __init__(self, waits_s: list[float]) -> None:
        self.gallery = secrets.token_hex(8)
        self.acknowledged: tuple[str | None, int] = None, 0
        self.erased_through = 0
        self.asked_at: dict[int, float] = {}
        self._waits_s = waits_s
        self._entries: dict[int, tuple[int, SentTrack]] = {}
        self._turns = itertools.count(1)
        self._lock = threading.Lock()

    def put(self, track: SentTrack, *, is_new: bool) -> None:
        with self._lock:
            self._entries[track.key] = next(self._turns), track
            if is_new:
                self.asked_at[track.key] = time.monotonic()

    def next_batch(self, _: float) -> Batch:
        with self._lock:
            oldest = sorted(self._entries.values(), key=lambda entry: entry[0])[:MAX_TRACKS]
            tracks = [replace(own, is_at_site=own.key not in self.asked_at) for _, own in oldest]
            through = oldest[-1][0] if oldest else 0
            return Batch(through=through, tracks=tracks, waiting=len(self._entries))

    def hear(self, reply: Reply, batch: Batch) -> None:
        with self._lock:
            through = max(self.acknowledged[1], batch.through if reply.has_taken else 0)
            self.acknowledged = reply.site, through
            self._entries = {key: own for key, own in self._entries.items() if own[0] > through}
            for told in reply.told:
                if asked_at := self.asked_at.pop(told.key, None):
                    self._waits_s.append(time.monotonic() - asked_at)

    def follow(self, *_: object) -> None:
        """It has only the one set of prompts."""


def fill(path: Path, crowd: Crowd, sightings: int, tracks_per_s: float) -> None:
    database = Database(path)
    visits = crowd.visits(time.time() - sightings / tracks_per_s * 1.1)
    with database.transaction():
        database.set("hosts", "shop")
        for visit in itertools.islice(visits, sightings // _TRACKS_PER_PERSON):
            person = database.get_or_create_person()
            for device, start, vector in visit:
                times = start, start, start + _STAGES[-1][0]
                seen = SightingRecord(new_key(), person, None, f"d{device}/cam", *times)
                database.add(seen)
                database.put_vector(seen.key, BARE, vector)
    database.close()


def messages(crowd: Crowd, seconds: float) -> list[tuple[float, int, int, SentTrack]]:
    """Give each with its time, its stage and its device. Visits are under way from the start."""
    now, due = time.time(), []
    for visit in crowd.visits(now - _WALK_S * _TRACKS_PER_PERSON):
        if visit[0][1] > now + seconds:
            break
        for device, start, vector in (own for own in visit if now <= own[1] < now + seconds):
            key = new_key()
            for stage, (age_s, crops) in enumerate(_STAGES):
                track = SentTrack(
                    key=key,
                    camera="cam",
                    start=start,
                    end=start + age_s,
                    crops=min(crops, 8),
                    crops_seen=crops,
                    vectors={BARE: vector.astype("<f2").tobytes()},
                    passages=[("in", "gate", start + 2, start + 2)] if stage else [],
                )
                heapq.heappush(due, (start + age_s, stage, device, track))
    return [heapq.heappop(due) for _ in range(len(due))]


def measure(given: argparse.Namespace, folder: Path) -> list[str]:
    crowd = Crowd(given.devices, given.rate)
    fill(folder / "site" / GALLERY, crowd, given.sightings, given.rate)
    offer = Offer(MatchWith(fingerprint=_BUNDLE, prompts=BARE, content=None), 0, crowd.strangers())
    waits_s: list[float] = []
    with Mosquitto(folder) as broker, Programs(folder) as programs, ExitStack() as stack:
        site = programs.start(
            *("fedprompt", "site", "--name", "shop", "--mqtt", broker.url, "--state", "site"),
            prefix=("taskset", "-c", str(max(os.sched_getaffinity(0)))),
        )
        site.wait_for("Connected to the broker")
        devices = []
        for number in range(given.devices):
            uplink = Uplink(
                *(broker.address, SiteTopics("shop"), f"d{number}", Supervisor()),
                lambda request: TO_DEVICE.reply_to(request, lambda *_: offer),
            )
            spool = Spool(waits_s)
            stack.enter_context(uplink.running(spool, spool, lambda: _STATUS))
            devices.append((uplink, spool))
        site.wait_for("Matching with")
        for uplink, _ in devices:
            uplink.catch_up(60)
        process = psutil.Process(site.process.pid)
        began, cpu_before = time.monotonic(), sum(process.cpu_times()[:2])
        for due, stage, device, track in messages(crowd, given.seconds):
            time.sleep(max(due - time.time(), 0))
            devices[device][1].put(track, is_new=not stage)
            devices[device][0].wake()
        cores = (sum(process.cpu_times()[:2]) - cpu_before) / (time.monotonic() - began)
        for uplink, _ in devices:
            uplink.catch_up(60)
        unanswered = sum(len(spool.asked_at) for _, spool in devices)
        memory_mb = process.memory_info().rss / 1e6
        unreviewed = programs.json("edge_runtime", "report", "--state", "site")["unsettled"]
    seconds = [f"{own:.2f} s" for own in np.percentile(waits_s, [50, 95, 100])]
    counts = len(waits_s), unanswered, unreviewed
    return [*map(str, counts), *seconds, f"{cores:.2f}", f"{memory_mb:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.site_load", description=__doc__)
    parser.add_argument("--devices", type=int, default=64)
    parser.add_argument("--rate", type=float, default=20, help="tracks a second, in all")
    parser.add_argument("--sightings", type=int, default=MAX_SIGHTINGS)
    parser.add_argument("--seconds", type=float, default=120)
    headings = ["tracks", "unanswered", "people to review", "median", "95%", "slowest"]
    with tempfile.TemporaryDirectory() as folder:
        print(aligned([[*headings, "cores", "memory"], measure(parser.parse_args(), Path(folder))]))


if __name__ == "__main__":
    main()
