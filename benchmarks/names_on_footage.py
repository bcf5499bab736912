"""Enrol people from one frame each, run real video, and check the names in its events.

Every second person of each scene is cut from its first camera, where their box is highest. Each
scene is run with those of all scenes enrolled, so many never come.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from benchmarks.footage import Camera, cameras_of, measure, named
from fedprompt.core.images import cut_out
from fedprompt.core.tables import aligned
from fedprompt.diagnostics.scenes.mot_files import Box, Frames, read_truth
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.limits import GALLERY

_LEAST_OVERLAP = 0.3  # with a true box
_MOST_COVERED = 0.05  # of a box that is enrolled, by its overlap with any other
_ENROLLED_SIZE = 84, 168

Record = dict[str, Any]


def pictures(scene: str, camera: Camera) -> Iterator[tuple[str, Image.Image]]:
    """Give names with their pictures. A name is the scene's and the true id."""
    clear = [
        (box[3] - box[1], person, frame, box)
        for frame, boxes in read_truth(camera.truth).items()
        for person, box in boxes.items()
        if person % 2 and min(box) > 0
        if all(_overlap(box, other) < _MOST_COVERED for other in boxes.values() if other != box)
    ]
    best = {person: (frame, box) for _, person, frame, box in sorted(clear)}
    with av.open(str(camera.video)) as video:
        for number, picture in enumerate(video.decode(video=0), 1):
            for person, (frame, box) in best.items():
                if frame == number:
                    crop = cut_out(picture.to_ndarray(format="rgb24"), np.array(box))
                    yield f"{scene} {person}", Image.fromarray(crop).resize(_ENROLLED_SIZE)


def row_of(scene: str, cameras: list[Camera], events: list[Record], names: set[str]) -> list[str]:
    """A track is whoever most of its events' boxes show. One that shows nobody is left out."""
    truths = {name: read_truth(camera.truth) for name, camera in named(cameras).items()}
    tracks: dict[tuple[str, int], list[Record]] = {}
    for event in events:
        if event.get("box"):
            tracks.setdefault((event["camera"], event["track"]), []).append(event)
    judged = []
    for (camera, _), own in tracks.items():
        shown = [f"{scene} {person}" for event in own for person in _shown(truths[camera], event)]
        if shown:
            judged.append((max(sorted(set(shown)), key=shown.count), own))
    ever = [name == who for who, own in judged for name in {e["name"] for e in own} if name]
    alerts = [
        who in (e["name"], e["possibly"])
        for who, own in judged
        for e in own
        if e["event"] == "alert"
    ]
    theirs = [(who, own[-1]) for who, own in judged if who in names]
    counts = [
        len({who for who, _ in theirs}),
        len(theirs),
        *(sum(last[key] == who for who, last in theirs) for key in ("name", "possibly")),
    ]
    return [
        scene,
        *map(str, counts),
        *(f"{own.count(False)} of {len(own)}" for own in (ever, alerts)),
    ]


def _shown(truth: Frames, event: Record) -> list[int]:
    boxes = truth.get(event["frame"], {})
    overlaps = {person: _overlap(event["box"], box) for person, box in boxes.items()}
    best = max(overlaps, key=overlaps.__getitem__, default=None)
    return [best] if best is not None and overlaps[best] >= _LEAST_OVERLAP else []


def _overlap(first: Box, second: Box) -> float:
    corners = np.array([first, second])
    shared = (corners[:, 2:].min(0) - corners[:, :2].max(0)).clip(0).prod()
    return shared / ((corners[:, 2:] - corners[:, :2]).prod(1).sum() - shared)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.names_on_footage", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument(
        "scenes", type=Path, nargs="+", help="as for benchmarks.footage, with truth"
    )
    given = parser.parse_args()
    scenes = {scene.name: cameras_of(scene) for scene in given.scenes}
    enrolled = dict(own for name, cameras in scenes.items() for own in pictures(name, cameras[0]))
    print(f"{len(enrolled)} people are enrolled", flush=True)
    embedder = Embedder(given.bundle)
    table = [["scene", "who come", "their tracks", "named", "possibly", "ever wrong", "alerts"]]
    for name, cameras in scenes.items():
        with tempfile.TemporaryDirectory() as scratch:
            gallery = Gallery(embedder, Path(scratch, "state", GALLERY))
            for person, picture in enrolled.items():
                gallery.enrol(person, picture)
            measure(given.bundle, cameras, Path(scratch))
            events = list(map(json.loads, Path(scratch, "events.jsonl").read_text().splitlines()))
        table.append(row_of(name, cameras, events, set(enrolled)))
    print(aligned(table))


if __name__ == "__main__":
    main()
