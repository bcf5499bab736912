"""Compare crossings and time in zones with the truth, on scenes of real video.

Every camera gets the same shapes, whatever it shows: a line at each tenth of the picture's width
and of its height, and the nine zones of a grid of thirds. `--shifted` moves each by half a step,
which gives other shapes to choose settings on. The truth is counted with none of the device's code.
"""

import argparse
import itertools
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np

from benchmarks import footage
from fedprompt.core.tables import aligned
from fedprompt.diagnostics.scenes.mot_files import Box, Frames, read_truth
from fedprompt.geometry.layout import Layout

_LINE_STEP = 0.1
_ZONE_STEP = 1 / 3
_MARGIN = 0.1  # of a person's height: they have crossed once their feet are this far beyond a line
_LEAST_VISIBLE = 0.5  # of a box, inside the picture and behind no nearer person's
_BRIEFLY_S = 3.0  # someone who is hidden for no longer, and seen again, was there meanwhile
_AWAY_S = 1.0  # someone whom the truth lacks for longer has left the picture
_TRUTHS = {"visible": _BRIEFLY_S, "everyone": None, "in plain view": 0.0}
_SAMPLES = (np.arange(16) + 0.5) / 16


@dataclass(frozen=True)
class Counts:
    """What happened at the shapes of a scene's cameras."""

    crossings: Counter[tuple[str, str, str]]  # by camera, line and direction
    zone_s: Counter[tuple[str, str]]  # by camera and zone


def grid(*, is_shifted: bool = False) -> Layout:
    """Rightwards and downwards are `in`."""
    lines = {}
    for at in _cuts(_LINE_STEP, is_shifted)[1:-1]:
        lines[f"x {at:.2f}"] = (at, 1.0), (at, 0.0)
        lines[f"y {at:.2f}"] = (0.0, at), (1.0, at)
    spans = list(itertools.pairwise(_cuts(_ZONE_STEP, is_shifted)))
    zones = {
        f"from {left:.2f} {top:.2f}": ((left, top), (right, top), (right, bottom), (left, bottom))
        for (left, right), (top, bottom) in itertools.product(spans, spans)
    }
    return Layout(lines=lines, zones=zones)


def _cuts(step: float, is_shifted: bool) -> list[float]:
    first = step / 2 if is_shifted else step
    return [0.0, *np.arange(first, 1 - step / 4, step).tolist(), 1.0]


def true_counts(
    cameras: Mapping[str, footage.Camera], layout: Layout, hidden_s: float | None = _BRIEFLY_S
) -> Counts:
    """Count people while they are visible, or hidden for up to `hidden_s` and then seen again.

    With None, count everyone whom the truth has, even those who never come into view.
    """
    counts = Counts(Counter(), Counter())
    for camera, files in cameras.items():
        with av.open(str(files.video)) as video:
            stream = video.streams.video[0]
            size = np.array([stream.codec_context.width, stream.codec_context.height])
            rate = float(stream.average_rate)
        for walk in _walks(read_truth(files.truth), size, rate, hidden_s):
            for name, line in layout.lines.items():
                for direction in _crossings(walk, np.multiply(line, size), size):
                    counts.crossings[camera, name, direction] += 1
            feet = _feet(walk, size) / size
            for name, (start, _, end, _) in layout.zones.items():
                counts.zone_s[camera, name] += ((start <= feet) & (feet < end)).all(1).sum() / rate
    return counts


def _walks(
    truth: Frames, size: np.ndarray, rate: float, hidden_s: float | None
) -> Iterator[np.ndarray]:
    """The boxes of each unbroken time for which a person counts."""
    rows = defaultdict(list)
    for frame in sorted(truth):
        everyone = np.array(list(truth[frame].values()))
        for person, box in truth[frame].items():
            rows[person].append((frame, *box, _visible_share(box, everyone, size)))
    for own in map(np.array, rows.values()):
        for stay in _split_at_gaps(own, own[:, 0], _AWAY_S * rate):
            if hidden_s is None:
                yield stay[:, 1:5]
            elif len(visible := np.flatnonzero(stay[:, 5] >= _LEAST_VISIBLE)):
                for run in _split_at_gaps(visible, visible, 1 + hidden_s * rate):
                    yield stay[run[0] : run[-1] + 1, 1:5]


def _split_at_gaps(rows: np.ndarray, frames: np.ndarray, longest: float) -> list[np.ndarray]:
    return np.split(rows, 1 + np.flatnonzero(np.diff(frames) > longest))


def _feet(boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The middle of the bottom of the part that is in the picture."""
    left, _, right, bottom = boxes.clip(0, np.tile(size - 0.01, 2)).T
    return np.column_stack([(left + right) / 2, bottom])


def _crossings(walk: np.ndarray, line: np.ndarray, size: np.ndarray) -> list[str]:
    axis = 0 if line[0, 0] == line[1, 0] else 1
    beyond = _feet(walk, size)[:, axis] - line[0, axis]
    is_clear = abs(beyond) > _MARGIN * (walk[:, 3] - walk[:, 1])
    is_clear[[0, -1]] = True
    steps = np.diff((beyond[is_clear] > 0).astype(int))
    return ["in" if step > 0 else "out" for step in steps if step]


def _visible_share(box: Box, everyone: np.ndarray, size: np.ndarray) -> float:
    """Of two people who overlap, the one whose feet are lower in the picture is the nearer."""
    left, top, right, bottom = box
    x, y = np.meshgrid(left + (right - left) * _SAMPLES, top + (bottom - top) * _SAMPLES)
    is_seen = (x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])
    for nearer in everyone[everyone[:, 3] > bottom]:
        is_seen &= ~((x >= nearer[0]) & (x <= nearer[2]) & (y >= nearer[1]) & (y <= nearer[3]))
    return float(is_seen.mean())


def reported_counts(report: dict) -> Counts:
    """From the JSON of `edge_runtime report`."""
    crossings = {
        (own["camera"], own["line"], direction): own[f"crossed_{direction}"]
        for own in report["lines"]
        for direction in ("in", "out")
    }
    zone_s = {(own["camera"], own["zone"]): own["total_dwell_s"] for own in report["zones"]}
    return Counts(Counter(crossings), Counter(zone_s))


def compared(truth: Counter, found: Counter) -> list[str]:
    """Both totals and the error of ours. Then the shapes' own errors summed, so none cancel."""
    total = truth.total()
    each = sum(abs(found[key] - truth[key]) for key in truth.keys() | found.keys())
    error = found.total() / total - 1
    return [f"{total:.0f}", f"{found.total():.0f}", f"{error:+.1%}", f"{each / total:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.counts", description=__doc__)
    add = parser.add_argument
    add("footage", type=Path, help="a folder of scenes, as for benchmarks.footage")
    add("scenes", nargs="*", help="only these")
    add("--bundle", type=Path, help="default: a bare export, made afresh")
    add("--shifted", action="store_true", help="move every shape by half a step")
    given = parser.parse_args()
    layout = grid(is_shifted=given.shifted)
    with_truth = sorted(truth.parent.name for truth in given.footage.glob("*/cam1.gt.txt"))
    errors = ["counted", "error", "shape by shape"]
    table = [["scene", "truth", "crossings", *errors, "s in zones", *errors]]
    with tempfile.TemporaryDirectory() as scratch:
        bundle = given.bundle or footage.bare_export(Path(scratch))
        for scene in given.scenes or with_truth:
            folder = Path(scratch, "runs", scene)
            cameras = [
                replace(own, layout=layout) for own in footage.cameras_of(given.footage / scene)
            ]
            footage.measure(bundle, cameras, folder)
            found = reported_counts(json.loads((folder / footage.REPORT).read_text()))
            for name, hidden_s in _TRUTHS.items():
                truth = true_counts(footage.named(cameras), layout, hidden_s)
                crossings = compared(truth.crossings, found.crossings)
                table.append([scene, name, *crossings, *compared(truth.zone_s, found.zone_s)])
    print(aligned(table))


if __name__ == "__main__":
    main()
