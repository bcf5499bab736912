"""What a device is connected to: cameras that show drawn figures, and a webhook."""

import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from tests.support.scenes import PEOPLE

CAMERAS = ("door", "yard")
STALLS = 4

_SIDE = 160
_RATE = 8


def jpeg_of(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=90)
    return stream.getvalue()


class Surroundings(ThreadingHTTPServer):
    """GET /CAMERA is Motion JPEG, and a POST is an event."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pictures = {}
        self.stalled = set()
        self.takes_events = True
        self.events = {}  # by id, in the order of their first arrival
        self.is_open = True
        for camera in CAMERAS:
            self.show(camera, [])

    def show(self, camera, looks):
        pixels = np.zeros((_SIDE, _SIDE, 3), np.uint8)
        for stall, look in enumerate(looks):
            left = stall * _SIDE // STALLS + 4
            pixels[48:112, left : left + 32] = PEOPLE[look]
        self.pictures[camera] = jpeg_of(pixels)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_open = False
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A device that is killed breaks its connections."""


class _Request(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.path.strip("/")
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while self.server.is_open:
            if camera not in self.server.stalled:
                jpeg = self.server.pictures[camera]
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
            time.sleep(1 / _RATE)

    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if takes := self.server.takes_events:
            self.server.events.setdefault(event["id"], event)
        self.send_response(204 if takes else 503)
        self.end_headers()

    def log_message(self, *_):
        pass
