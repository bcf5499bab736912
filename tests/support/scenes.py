"""Synthetic video: drawn people who walk across a plain ground, and the true boxes."""

from collections import defaultdict
from dataclasses import dataclass

import av
import numpy as np

from fedprompt.data.synthetic import draw_strangers

WIDTH, HEIGHT, RATE = 320, 160, 10
PEOPLE = [np.asarray(image.reduce(2)) for image in draw_strangers(40)]  # 64 high, 32 wide


@dataclass(frozen=True)
class Walk:
    person: int
    first: int  # a frame, from 1
    lane: int = 0
    frames: int = 16

    def corner(self, frame):
        if self.first <= frame < self.first + self.frames:
            return 20 + 150 * (self.lane // 2) + 4 * (frame - self.first), 8 + 78 * (self.lane % 2)


def draw(frame, walks):
    """The frame's pixels, and {(left, top): person}."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    people = {corner: walk.person for walk in walks if (corner := walk.corner(frame))}
    for (left, top), person in people.items():
        pixels[top : top + 64, left : left + 32] = PEOPLE[person]
    return pixels, people


def film(path, *walks, codec="ffv1"):
    """Write the video, and beside it the detections. Return {(frame, left, top): person}."""
    truth = {}
    with av.open(str(path), "w") as video:
        layout = "bgr0" if codec == "ffv1" else "yuv420p"
        stream = video.add_stream(codec, RATE, width=WIDTH, height=HEIGHT, pix_fmt=layout)
        for frame in range(1, max(walk.first + walk.frames for walk in walks) + 1):
            pixels, people = draw(frame, walks)
            for (left, top), person in people.items():
                truth[frame, left + 1, top + 1] = person
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    rows = [f"{frame},-1,{left},{top},32,64,0.9,-1,-1,-1\n" for frame, left, top in truth]
    path.with_suffix(".txt").write_text("".join(rows))
    return truth


def ids_of_people(mot_file, truth):
    """Every id that each true person was given."""
    ids = defaultdict(set)
    for frame, given, left, top in np.loadtxt(mot_file, delimiter=",", ndmin=2)[:, :4].astype(int):
        ids[truth[frame, left, top]].add(int(given))
    return dict(ids)
