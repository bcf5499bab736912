"""Synthetic things for a device to show."""

import io
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image

from tests.support.detectors import fixed_detector
from tests.support.scenes import HEIGHT, PEOPLE, WIDTH
from tests.support.web import WebServer, mjpeg

BOXES = [(0.1, 0.25, 0.2, 0.65), (0.6, 0.5, 0.7, 0.9)]  # of `scene`


def scene(*people):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for person, (left, top, *_) in zip(people, BOXES, strict=False):
        left, top = round(left * WIDTH), round(top * HEIGHT)
        pixels[top : top + 64, left : left + 32] = PEOPLE[person]
    return Image.fromarray(pixels)


def detector_of(folder, people):
    """It finds the first so many of `BOXES` in any picture."""
    rows = np.zeros((1, 100, 5))
    for row, (left, top, right, bottom) in zip(rows[0], BOXES[:people], strict=False):
        row[:] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0.9
    return fixed_detector(folder / "detector.onnx", {"people": rows})


class Camera:
    """A camera before which one person stands."""

    def __init__(self):
        scene(0).save(stream := io.BytesIO(), "JPEG")
        self.is_frozen = False  # it stays connected, and sends nothing
        self._jpeg = stream.getvalue()

    def unplug(self):
        self._jpeg = None

    def next_jpeg(self):
        while self.is_frozen and self._jpeg:
            time.sleep(0.02)
        return self._jpeg


@contextmanager
def live_camera(folder, name="door", **table):
    """Gives a device's settings, and the camera."""
    camera = Camera()
    with WebServer({"/": mjpeg(camera.next_jpeg)}) as server:
        cameras = {name: {"source": server.url, **table}}
        try:
            yield {"cameras": cameras, "detector": detector_of(folder, 1)}, camera
        finally:
            camera.unplug()


def walk_through(gallery, cameras=("door", "till")):
    """Person 1 goes from one camera to the other, and person 2 is beside them at the first."""
    began = time.time() - 600
    visits = [(0, cameras[0], began), (1, cameras[0], began + 2), (0, cameras[1], began + 50)]
    seen = [gallery.identify(PEOPLE[n], where, start=at, end=at + 20) for n, where, at in visits]
    gallery.settle()
    assert [gallery.person_of(one).number for one in seen] == [1, 2, 1]
    return seen
