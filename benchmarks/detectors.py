"""Print a detector's speed and accuracy on a video with true boxes, for docs/detectors.md."""

import argparse
import itertools
import time
from pathlib import Path

import av
import numpy as np

from fedprompt.core.tables import aligned
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.detectors.merging import iou
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.given import GivenBoxes

MATCH_IOU = 0.5
STARTS_TRACK = 0.5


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
    strong = are_right[scores >= STARTS_TRACK]
    return [(envelope * are_right).sum() / people, strong.mean(), strong.sum() / people]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("truth", type=Path, help="MOT rows")
    parser.add_argument("--detector", type=Path)
    parser.add_argument("--format")
    parser.add_argument("--score", type=float)
    parser.add_argument("--every", type=int, default=1, help="take every nth frame")
    given = parser.parse_args()
    detector = Detector(
        given.detector, format=given.format, score=given.score, engine="cpu", threads=1
    )
    truth = GivenBoxes(given.truth)

    frames = []
    seconds = 0.0
    with av.open(given.video) as video:
        pictures = enumerate(video.decode(video=0), 1)
        for number, picture in itertools.islice(pictures, 0, None, given.every):
            frame = Frame(picture, number, 0)
            if people := truth(frame):
                started = time.process_time()
                (found,) = detector([frame])
                seconds += time.process_time() - started
                frames.append((found.within(frame), people))

    print(f"{detector.format}: {1000 * seconds / len(frames):.1f} ms of CPU a frame")
    middle = len(frames) // 2
    halves = {"first half": frames[:middle], "second half": frames[middle:]}
    rows = [[name, *(f"{100 * v:.1f}" for v in accuracy(half))] for name, half in halves.items()]
    print(aligned([["", "AP", "precision", "recall"], *rows]))


if __name__ == "__main__":
    main()
