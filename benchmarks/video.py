"""Time `edge_runtime run` on a file, stage by stage, and on streams. It needs a quiet machine."""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from motrics import iou

from fedprompt.diagnostics.scenes.mot_files import Frames, read_truth
from tests.support.rtsp import RtspServer

_SAME_PERSON_IOU = 0.3
_SOON_S = 1.5
_EMPTY_FRAMES = 300
_SENSOR_NOISE = 3.0  # a standard deviation, in grey levels
_ROOT = Path(__file__).parents[1]


class Benchmark:
    """Each run has a new folder, and so an empty gallery."""

    def __init__(self, given: argparse.Namespace, folder: Path) -> None:
        self._video = given.video.resolve()
        self._streams = given.streams
        self._truth = read_truth(given.labels / "gt.txt")
        self._flags = ["--bundle", given.bundle.resolve(), *given.flags]
        self._folder = folder
        with av.open(str(self._video)) as video:
            self._rate = float(video.streams.video[0].average_rate)
            self._frames = sum(1 for packet in video.demux(video=0) if packet.size)

    def file(self) -> Iterator[str]:
        self._run_to_end("--source", self._video, "--check")  # fills the engines' caches
        began = time.monotonic()
        folder, peak_mb = self._run_to_end("--source", self._video)
        speed = self._frames / (time.monotonic() - began)
        yield f"a file, start-up included: {speed:.1f} frames/s, in {peak_mb:.0f} MB"

        wall_s, busy_cpu_s = _times(folder, self._frames)
        all_s = wall_s.pop("all")
        wall_s["our own code"] = all_s - sum(wall_s.values())
        for stage, seconds in wall_s.items():
            yield f"  {stage}: {1000 * seconds:.1f} ms a frame, {seconds / all_s:.1%}"

        empty = _film_empty_scene(self._video, self._folder / "empty.avi")
        _, empty_cpu_s = _times(self._run_to_end("--source", empty)[0], _EMPTY_FRAMES)
        yield (
            f"an empty scene (synthetic), beyond decoding: {1000 * empty_cpu_s:.2f} ms of CPU a "
            f"frame, {empty_cpu_s / busy_cpu_s:.1%} of the busy one's {1000 * busy_cpu_s:.1f} ms"
        )

    def streams(self) -> Iterator[str]:
        paths = [f"copy{number}" for number in range(self._streams)]
        with RtspServer(self._folder, self._video, paths) as server:
            sources = [word for url in server.urls for word in ("--source", url)]
            process, folder = self._start(*sources)
            with suppress(subprocess.TimeoutExpired):
                process.wait(server.began + self._frames / self._rate - time.time())
            process.terminate()
            process.wait()
        log = (folder / "log").read_text()
        counts = re.findall(r"(\d+) frames \S+ a second and (\d+) dropped", log.replace(",", ""))
        if len(counts) < self._streams:
            sys.exit(f"edge_runtime failed:\n{log}")
        taken, dropped = np.array(counts[-self._streams :], int).sum(0)
        yield f"{self._streams} RTSP streams: {dropped / (taken + dropped):.1%} of frames dropped"
        yield f"  {log.count('the device is overloaded')} of them slowed by overload"
        frames = json.loads((folder / "clock.json").read_text())["frames"]
        delays = sorted(_delays(frames, self._truth, server.began, self._rate))
        median, p95 = (delays[math.ceil(share * len(delays)) - 1] for share in (0.5, 0.95))
        yield (
            f"  from entry to id: {median:.2f} s at the median and {p95:.2f} s at the 95th "
            f"percentile; {sum(d <= _SOON_S for d in delays)} of {len(delays)} within {_SOON_S} s"
        )

    def _start(self, *flags: object) -> tuple[subprocess.Popen, Path]:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        command = [sys.executable, "-m", "benchmarks.stage_clock", "run", *self._flags, *flags]
        environment = os.environ | {"PYTHONPATH": str(_ROOT)}
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=log
            )
        return process, folder

    def _run_to_end(self, *flags: object) -> tuple[Path, float]:
        """Its folder, and its peak memory in MB."""
        process, folder = self._start(*flags)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"edge_runtime failed:\n{(folder / 'log').read_text()}")
        return folder, usage.ru_maxrss / 1024


def _times(folder: Path, frames: int) -> tuple[dict[str, float], float]:
    """For one frame: each stage's seconds, and the CPU seconds of all but decoding."""
    times = json.loads((folder / "clock.json").read_text())
    cpu_s = Counter(times["cpu_s"])
    wall_s = {stage: seconds / frames for stage, seconds in times["wall_s"].items()}
    return wall_s, (cpu_s["all"] - cpu_s["decoding"]) / frames


def _film_empty_scene(video: Path, path: Path) -> Path:
    """The video's median picture, in which nobody is left, with a sensor's noise."""
    with av.open(str(video)) as source:
        rate = source.streams.video[0].average_rate
        frames = enumerate(source.decode(video=0))
        samples = [frame.to_ndarray(format="rgb24") for number, frame in frames if number % 40 == 0]
    background = np.median(samples, axis=0).astype(np.float32)
    height, width, _ = background.shape
    random = np.random.default_rng(0)
    with av.open(str(path), "w") as out:
        stream = out.add_stream("mpeg4", rate, width=width, height=height, bit_rate=800_000)
        for _ in range(_EMPTY_FRAMES):
            noise = _SENSOR_NOISE * random.standard_normal((height, width, 1), np.float32)
            pixels = (background + noise).clip(0, 255).astype(np.uint8)
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    return path


def _delays(frames: list[dict], truth: Frames, began: float, rate: float) -> Iterator[float]:
    """From the sending of a person's first true box, until a box of theirs has an id."""
    entered_at: dict[int, float] = {}
    for number in sorted(truth):
        for person in truth[number]:
            entered_at.setdefault(person, began + (number - 1) / rate)
    connected_at: dict[str, float] = {}
    identified_at: dict[tuple[str, int], float] = {}
    for frame in frames:
        connected_at.setdefault(frame["camera"], frame["decoded_at"])
        # A decoder gives out a frame once the next has come.
        true_boxes = truth.get(int((frame["decoded_at"] - began) * rate), {})
        for box in frame["boxes"]:
            overlaps = {person: iou(own, box) for person, own in true_boxes.items()}
            if max(overlaps.values(), default=0) >= _SAME_PERSON_IOU:
                person = max(overlaps, key=overlaps.__getitem__)
                identified_at.setdefault((frame["camera"], person), frame["done_at"])
    for camera, since in connected_at.items():
        for person, entry in entered_at.items():
            if entry >= since:
                yield identified_at.get((camera, person), math.inf) - entry


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.video",
        description=__doc__,
        epilog="Other flags go to `edge_runtime run`. Give their paths in full.",
    )
    parser.add_argument("bundle", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("labels", type=Path, help="a folder with the video's gt.txt")
    parser.add_argument("--streams", type=int, default=4, help="copies of the video to serve")
    parts = ["file", "streams"]
    parser.add_argument("--only", choices=parts, action="append")
    given, flags = parser.parse_known_args()
    given.flags = flags
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(given, Path(folder))
        for part in given.only or parts:
            for line in getattr(benchmark, part)():
                print(line, flush=True)


if __name__ == "__main__":
    main()
