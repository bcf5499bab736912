"""A copy of the video with each person's box and id."""

import colorsys
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import writing
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.identifying import Tracklet

_CONTAINERS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}
_TICK = Fraction(1, 1000)
_LONGEST_GAP_S = 5.0  # an outage is cut short
_GOLDEN = 0.618  # steps of hue that keep neighbouring ids apart


def container_of(path: Path) -> str:
    if not (kind := _CONTAINERS.get(path.suffix.lower())):
        raise FedPromptError(f"Cannot write {path}. End its name in {', '.join(_CONTAINERS)}.")
    return kind


class VideoWriter:
    def __init__(self, path: Path) -> None:
        kind = container_of(path)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
        # In fragments, so that the file plays even if the process is killed.
        options = {} if kind == "matroska" else {"movflags": "frag_keyframe+empty_moov"}
        self._path, self._container = path, av.open(f"file:{path}", "w", kind, options)
        self._stream: av.VideoStream | None = None
        self._tick, self._ticks, self._seconds = -1, 0.0, 0.0

    def add(self, frame: Frame, visits: Sequence[Tracklet]) -> None:
        image = annotated(frame, visits)
        if self._stream is None:
            self._stream = self._container.add_stream("h264", options={"preset": "veryfast"})
            self._stream.width, self._stream.height = (side - side % 2 for side in image.size)
            self._stream.codec_context.time_base, self._stream.codec_context.gop_size = _TICK, 50
        picture = av.VideoFrame.from_image(image)
        step_s, self._seconds = min(frame.seconds - self._seconds, _LONGEST_GAP_S), frame.seconds
        self._ticks += step_s / _TICK
        self._tick = max(self._tick + 1, round(self._ticks))
        picture.pts, picture.time_base = self._tick, _TICK
        with writing(self._path):
            self._container.mux(self._stream.encode(picture))

    def close(self) -> None:
        with writing(self._path):
            if self._stream:
                self._container.mux(self._stream.encode())
            self._container.close()


def annotated(frame: Frame, visits: Sequence[Tracklet]) -> Image.Image:
    image = Image.fromarray(frame.pixels)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(12, image.height // 40))
    for visit in visits:
        colour, label = (200, 200, 200), "?"
        if visit.sighting:
            person = visit.sighting.person
            red, green, blue = colorsys.hsv_to_rgb(person.number * _GOLDEN % 1, 0.6, 255)
            colour, label = (int(red), int(green), int(blue)), person.name or str(person.number)
        draw.rectangle(visit.box.tolist(), outline=colour, width=2)
        corner = visit.box[0] + 3, max(visit.box[1] - 3, image.height // 30)
        left, top, right, bottom = draw.textbbox(corner, label, font, anchor="ls")
        draw.rectangle((left - 3, top - 3, right + 3, bottom + 3), colour)
        draw.text(corner, label, "black", font, anchor="ls")
    return image
