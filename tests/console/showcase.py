"""A synthetic shop to look at the console with: six drawn cameras, and a week of drawn visits.

python -m tests.console.showcase BUNDLE DETECTOR STATE
"""

import io
import logging
import sys
import time
from functools import cache, partial

import numpy as np
from PIL import Image

from fedprompt.data.figures import photograph, random_figure
from fedprompt.data.figures.body import View, paint_figure
from fedprompt.diagnostics.scenes.shop import ROOM_HEIGHT, ROOM_WIDTH, draw_room
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.protocol.tracks import Passage
from tests.support.web import WebServer, mjpeg

CAMERAS = {
    "Entrance": {"lines": {"door": [[0.36, 0.55], [0.64, 0.55]]}},
    "Aisle": {"zones": {"offers": [[0.1, 0.56], [0.52, 0.56], [0.5, 0.95], [0.03, 0.95]]}},
    "Checkout": {"zones": {"queue": [[0.42, 0.6], [0.9, 0.6], [0.97, 0.96], [0.4, 0.96]]}},
    "Bakery": {"zones": {"counter": [[0.2, 0.55], [0.7, 0.55], [0.74, 0.78], [0.16, 0.78]]}},
    "Drinks": {"lines": {"aisle": [[0.5, 0.5], [0.5, 0.8]]}},
    "Stockroom": {"zones": {"pallets": [[0.55, 0.52], [0.92, 0.52], [0.98, 0.76], [0.56, 0.76]]}},
}
STANDING = [
    [(0.27, 0.93), (0.72, 0.8)],
    [(0.28, 0.86), (0.76, 0.92)],
    [(0.56, 0.9), (0.8, 0.84)],
    [(0.4, 0.72)],
    [(0.24, 0.8), (0.78, 0.88)],
    [(0.3, 0.84)],
]


def figure(number):
    return random_figure(np.random.default_rng([7, number]))


@cache
def frame(position):
    canvas = np.asarray(draw_room(position), np.float32)
    for place, (x, y) in enumerate(STANDING[position]):
        rng = np.random.default_rng([position, place])
        where = {
            "centre": x * ROOM_WIDTH,
            "feet": y * ROOM_HEIGHT,
            "height": 0.66 * y * ROOM_HEIGHT,
        }
        view = View(**where, turn=rng.uniform(-1.2, 1.2), tilt=0.15, light=0.3)
        paint_figure(canvas, figure(2 * position + place), view, rng)
    Image.fromarray(canvas.clip(0, 255).astype(np.uint8)).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


def add_visits(gallery, visits=60):
    rng = np.random.default_rng(0)
    midnight = time.time() // 86_400 * 86_400
    starts = midnight - 86_400 * rng.integers(0, 7, visits) + 3600 * rng.normal(14, 2, visits)
    for start in sorted(starts[starts < time.time() - 3600].tolist()):
        visitor = figure(int(rng.integers(visits // 2)))
        for camera in [*list(CAMERAS)[:3][:: rng.choice([1, 1, 2])], "Entrance"]:
            end = start + rng.gamma(2, 10 if camera == "Entrance" else 300)
            crops = [photograph(visitor, rng) for _ in range(2)]
            seen = gallery.identify(crops, camera, start=start, end=end)
            ((kind, shapes),) = CAMERAS[camera].items()
            kind = "stay" if kind == "zones" else str(rng.choice(["in", "out"]))
            gallery.service.store_passages(seen.key, [Passage(kind, camera, *shapes, start, end)])
            start = end + rng.uniform(4, 16)
    gallery.settle()


def main(bundle, detector, state):
    logging.basicConfig(level=logging.INFO)
    routes = {f"/{n}": mjpeg(partial(frame, n), pause_s=1) for n in range(len(CAMERAS))}
    with WebServer(routes) as server:
        cameras = {
            name: {"source": f"{server.url}/{position}", **shapes}
            for position, (name, shapes) in enumerate(CAMERAS.items())
        }
        paths = {"bundle": bundle, "detector": detector, "state": state}
        with DeviceApp(DeviceConfig(**paths, cameras=cameras, api="0", threads=1)) as app:
            if not app.gallery.people():
                add_visits(app.gallery)
            app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
