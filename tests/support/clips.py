"""Tiny videos whose frames can be told apart, and a source's frames as a test takes them."""

import io
import threading
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.video.sources.opening import open_source
from fedprompt.edge_runtime.video.sources.origin import Origin
from tests.support.waiting import wait_until

RATE = 10
_PATIENCE_S = 30
_GREY_STEP = 4


def grey_picture(position):
    """A plain top half, which gives its position, over noise, which gives it some weight."""
    pixels = np.random.default_rng(position).integers(0, 256, (48, 64, 3), np.uint8)
    pixels[:32] = _GREY_STEP * (position % 60) + 8
    picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
    picture.pts = position
    picture.time_base = Fraction(1, RATE)
    return picture


def position_of(frame):
    return round((frame.pixels[:16].mean() - 8) / _GREY_STEP)


def add_video(container, codec="h264", b_frames=0):
    settings = {"g": "10", "bf": str(b_frames), "threads": "1"}
    if codec == "h264":
        settings |= {"x264-params": "scenecut=0:b-adapt=0:rc-lookahead=0:force-cfr=1", "crf": "10"}
    stream = container.add_stream(codec, RATE, settings, width=64, height=48)
    stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    return stream


def clip(path, ticks=range(30), codec="h264", b_frames=0, tags=None, **options):
    """Write a frame at each tick, of a tenth of a second. `options` are the container's."""
    with av.open(str(path), "w", container_options=options) as out:
        out.metadata.update(tags or {})
        stream = add_video(out, codec, b_frames)
        for position, tick in enumerate(ticks):
            picture = grey_picture(position)
            picture.pts = tick
            out.mux(stream.encode(picture))
        out.mux(stream.encode())
    return path


def jpeg(position):
    file = io.BytesIO()
    grey_picture(position).to_image().save(file, "JPEG")
    return file.getvalue()


class Watched:
    """An open source, with what its worker has to say."""

    def __init__(self, source, supervisor):
        self.source = source
        self.problems = supervisor.problems

    def take(self, count):
        return [self._wait(self.source.next_frame) for _ in range(count)]

    def take_until(self, condition):
        frames = []

        def drain():
            frames.extend(iter(self.source.next_frame, None))
            return condition(frames)

        self._wait(drain)
        return frames

    def take_all(self):
        return self.take_until(lambda _: self.source.has_ended)

    def problem(self):
        return self._wait(self.problems)[0]

    def _wait(self, condition):
        return wait_until(condition, self.problems, _PATIENCE_S)


@contextmanager
def watching(place, **settings):
    supervisor = Supervisor()
    origin = Origin(name="door", place=str(place), **settings)
    with open_source(origin, threading.Event(), supervisor) as source:
        yield Watched(source, supervisor)


def frames_of(place, **settings):
    with watching(place, **settings) as watched:
        return watched.take_all()


def problem_of(place, **settings):
    with watching(place, **settings) as watched:
        return watched.problem()
