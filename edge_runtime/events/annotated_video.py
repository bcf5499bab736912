"""A copy of the video with each person's box and id."""

import colorsys
from collections.abc import Sequence
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import writing
from fedprompt.edge_runtime.events.types import Event, FrameTracked, Track

_CONTAINERS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}
_TICK = Fraction(1, 1000)
_KEY_FRAME_INTERVAL = 50
_LONGEST_GAP_S = 5.0  # an outage is cut short
_GOLDEN = 0.618  # steps of hue that keep neighbouring ids apart
_GREY = (200, 200, 200)


def container_of(path: Path) -> str:
    if not (kind := _CONTAINERS.get(path.suffix.lower())):
        raise FedPromptError(f"Cannot write {path}. End its name in {', '.join(_CONTAINERS)}.")
    return kind


class AnnotatedVideoSink:
    """Writes H.264, in fragments, so that the file plays even if the process is killed."""

    def __init__(self, path: Path) -> None:
        self.name = "annotated video"
        kind = container_of(path)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        options = {} if kind == "matroska" else {"movflags": "frag_keyframe+empty_moov"}
        self._path = path
        self._container = av.open(f"file:{path}", "w", kind, options)
        self._stream: av.VideoStream | None = None
        self._source_s = 0.0
        self._played_s = 0.0
        self._tick = -1

    def write(self, event: Event) -> bool:
        if not isinstance(event, FrameTracked):
            return False
        image = annotated(event.picture.pixels, event.tracks)
        if self._stream is None:
            self._stream = self._add_stream(*image.size)
        picture = av.VideoFrame.from_image(image)
        picture.pts = self._next_tick(event.picture.seconds)
        picture.time_base = _TICK
        with writing(self._path):
            packets = self._stream.encode(picture)
            self._container.mux(packets)
        return bool(packets)

    def close(self) -> None:
        with writing(self._path), closing(self._container):
            if self._stream:
                self._container.mux(self._stream.encode())

    def _add_stream(self, width: int, height: int) -> av.VideoStream:
        stream = self._container.add_stream("h264", options={"preset": "veryfast"})
        stream.width = width - width % 2
        stream.height = height - height % 2
        stream.codec_context.time_base = _TICK
        stream.codec_context.gop_size = _KEY_FRAME_INTERVAL
        return stream

    def _next_tick(self, seconds: float) -> int:
        self._played_s += min(max(seconds - self._source_s, 0), _LONGEST_GAP_S)
        self._source_s = seconds
        self._tick = max(self._tick + 1, round(self._played_s / _TICK))
        return self._tick


def annotated(pixels: np.ndarray, tracks: Sequence[Track]) -> Image.Image:
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(max(12, image.height // 40))
    for track in tracks:
        person = track.person
        colour = _colour_of(person.number) if person else _GREY
        label = (person.name or str(person.number)) if person else "?"
        draw.rectangle(track.box, outline=colour, width=2)
        corner = track.box[0] + 3, max(track.box[1] - 3, image.height // 30)
        left, top, right, bottom = draw.textbbox(corner, label, font, anchor="ls")
        draw.rectangle((left - 3, top - 3, right + 3, bottom + 3), colour)
        draw.text(corner, label, "black", font, anchor="ls")
    return image


def _colour_of(person: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(person * _GOLDEN % 1, 0.6, 255)
    return int(red), int(green), int(blue)
