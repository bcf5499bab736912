"""Print a detector's accuracy and speed on scenes of real video, for docs/results/ids.md."""

import argparse
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.edge_runtime.video.boxes import NOBODY, STARTS_A_TRACK, Boxes
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.detectors.merging import iou
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.given import GivenBoxes

MATCH_IOU = 0.5


def matches(found: Boxes, people: Boxes) -> list[tuple[float, bool]]:
    """Each box's score, and whether it is the best one on a person."""
    overlaps = iou(found.corners, people.corners)
    judged = []
    for index in np.argsort(-found.scores):
        is_right = bool(overlaps[index].max(initial=0) >= MATCH_IOU)
        if is_right:
            overlaps[:, overlaps[index].argmax()] = 0
        judged.append((found.scores[index], is_right))
    return judged


def accuracy(frames: list[tuple[Boxes, Boxes]]) -> list[float]:
    """AP, and the precision and recall of the boxes that start tracks."""
    people = sum(len(truth.scores) for _, truth in frames)
    judged = sorted((pair for frame in frames for pair in matches(*frame)), reverse=True)
    scores, are_right = np.array(judged).reshape(-1, 2).T
    precisions = are_right.cumsum() / np.arange(1, len(scores) + 1)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    strong = are_right[scores >= STARTS_A_TRACK]
    right = strong.sum()
    return [(envelope * are_right).sum() / people, right / max(len(strong), 1), right / people]


def frames_of(
    video: Path, every: int = 1, shape: float | None = None
) -> Iterator[tuple[Frame, Boxes]]:
    """With their true boxes. `shape` is the width over the height of a middle part to cut out."""
    truth_file = video.with_suffix(".gt.txt")
    truth = GivenBoxes(truth_file) if truth_file.exists() else lambda _: NOBODY
    with av.open(str(video)) as opened:
        pictures = enumerate(opened.decode(video=0), 1)
        for number, picture in itertools.islice(pictures, 0, None, every):
            frame = Frame(picture, number, 0)
            people = truth(frame) or NOBODY
            yield _middle(frame, people, shape) if shape else (frame, people)


def _middle(frame: Frame, people: Boxes, shape: float) -> tuple[Frame, Boxes]:
    """Someone is in it if the middle of their box is."""
    width, height = frame.size
    size = np.array([min(width, height * shape), min(height, width / shape)], int)
    left, top = start = (frame.size - size) // 2
    pixels = np.ascontiguousarray(frame.pixels[top : top + size[1], left : left + size[0]])
    part = Frame(av.VideoFrame.from_ndarray(pixels, "rgb24"), frame.number, 0)
    corners = people.corners - np.tile(start, 2)
    middles = (corners[:, :2] + corners[:, 2:]) / 2
    is_inside = ((middles >= 0) & (middles < size)).all(1)
    return part, Boxes(corners, people.scores).only(is_inside).within(part)


def _rows(frame: Frame, found: Boxes) -> Iterator[str]:
    for (left, top, right, bottom), score in zip(found.corners, found.scores, strict=True):
        box = f"{left + 1:.2f},{top + 1:.2f},{right - left:.2f},{bottom - top:.2f}"
        yield f"{frame.number},-1,{box},{score:.4f},-1,-1,-1\n"


def measure(detector: Detector, scene: Path, given: argparse.Namespace) -> list[str]:
    """A row of the table, of all the scene's cameras together."""
    judged = []
    seconds = 0.0
    for video in sorted(scene.glob("cam*.mp4")):
        rows: list[str] = []
        for frame, people in frames_of(video, given.every, given.shape):
            started = time.process_time()
            found = detector([frame])[0].within(frame)
            seconds += time.process_time() - started
            judged.append((found, people))
            rows += _rows(frame, found)
        if given.save:
            (given.save / scene.name).mkdir(parents=True, exist_ok=True)
            (given.save / scene.name / f"{video.stem}.det").write_text("".join(rows))
    has_truth = any(len(people.scores) for _, people in judged)
    shares = [f"{100 * share:.1f}" for share in accuracy(judged)] if has_truth else ["-"] * 3
    return [scene.name, *shares, f"{1000 * seconds / len(judged):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.detectors", description=__doc__)
    add = parser.add_argument
    add("scenes", type=Path, nargs="+", help="folders of camN.mp4, with MOT rows in camN.gt.txt")
    add("--detector", type=Path)
    add("--format")
    add("--score", type=float)
    add("--engine", default="cpu")
    add("--every", type=int, default=1, help="take every nth frame")
    add("--shape", type=float, help="cut out a middle part, whose width is this times its height")
    add("--save", type=Path, help="write the boxes to SCENE/camN.det, for benchmarks.footage")
    given = parser.parse_args()
    detector = Detector(
        given.detector, format=given.format, score=given.score, engine=given.engine, threads=1
    )
    print(f"{detector.format}, with {detector.engine}")
    rows = [measure(detector, scene, given) for scene in given.scenes]
    print(aligned([["scene", "AP", "precision", "recall", "CPU ms a frame"], *rows]))


if __name__ == "__main__":
    main()
