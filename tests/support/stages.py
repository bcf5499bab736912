"""Stand-ins for what is around the video pipeline: a source, a detector and a sink."""

from collections import deque
from dataclasses import dataclass

import av
import numpy as np
from PIL import Image

from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame
from tests.support.scenes import HEIGHT, PEOPLE, RATE, WIDTH, draw

START = 1_700_000_000.0


@dataclass(frozen=True, eq=False)
class DrawnFrame(Frame):
    """A frame that knows its boxes."""

    boxes: Boxes = None


def frame_of(pixels, number, corners=(), start=START, connection=0, rate=RATE, scores=0.9):
    seconds = (number - 1) / rate
    boxes = Boxes(np.array(corners, float).reshape(-1, 4), np.full(len(corners), scores))
    picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
    return DrawnFrame(picture, number, seconds, start + seconds, connection, boxes)


def frames_of(*walks, **more):
    frames = []
    for number in range(1, max(walk.first + walk.frames for walk in walks) + 1):
        pixels, people = draw(number, walks)
        corners = [(left, top, left + 32, top + 64) for left, top in people]
        frames.append(frame_of(pixels, number, corners, **more))
    return frames


def frame_with(number, *people, **more):
    """Each is (person, left, top), and may be partly outside. Later ones are in front."""
    image = Image.new("RGB", (WIDTH, HEIGHT))
    for person, left, top in people:
        image.paste(Image.fromarray(PEOPLE[person]), (left, top))
    corners = [(left, top, left + 32, top + 64) for _, left, top in people]
    return frame_of(np.array(image), number, corners, **more)


def true_boxes(frames):
    return [frame.boxes for frame in frames]


class ScriptedSource:
    """Gives its frames in turn. An exception among them is raised, and None is an outage."""

    rate = RATE

    def __init__(self, name, script, is_live=False):
        self.name = name
        self.is_live = is_live
        self.is_connected = False
        self.script = deque(script)

    @property
    def has_ended(self):
        return not self.script

    def next_frame(self):
        item = self.script.popleft()
        if isinstance(item, BaseException):
            raise item
        self.is_connected = item is not None
        return item


class Recorder:
    """A sink that keeps every event."""

    name = "recorder"

    def __init__(self):
        self.events = []
        self.times_closed = 0

    def write(self, event):
        self.events.append(event)
        return True

    def close(self):
        self.times_closed += 1

    def of(self, kind, camera=None):
        return [e for e in self.events if isinstance(e, kind) and camera in (None, e.camera)]


def run_to_end(pipeline):
    for _ in range(10_000):
        if pipeline.has_ended:
            return pipeline.close()
        pipeline.step()
    raise AssertionError("The pipeline never ended.")
