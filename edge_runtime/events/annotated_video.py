"""A copy of the video with each person's box and id, but no name, which could not be erased."""

import colorsys
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedprompt.core.files import writing
from fedprompt.edge_runtime.events.video_part import VideoPart
from fedprompt.protocol.events import Event, FrameTracked, Track

RETRY_S = 5.0

_GOLDEN = 0.618  # steps of hue that keep neighbouring ids apart
_GREY = (200, 200, 200)

_font_of_size = cache(ImageFont.load_default)


class AnnotatedVideoSink:
    """After an error, such as a full disk, it skips frames for a while and begins a new file.

    `set_aside` moves away whatever the path holds, so that a new file replaces nothing.
    """

    def __init__(self, path: Path, set_aside: Callable[[], None]) -> None:
        self.name = "annotated video"
        self._path = path
        self._set_aside = set_aside
        self._part: VideoPart | None = None
        self._retry_at = 0.0

    def write(self, event: Event) -> bool:
        if not isinstance(event, FrameTracked) or time.monotonic() < self._retry_at:
            return False
        image = annotated(event.picture.pixels, event.tracks)
        try:
            return self._add(image, event.picture.seconds)
        except Exception:
            self._retry_at = time.monotonic() + RETRY_S
            part, self._part = self._part, None
            if part:
                part.abandon()
            raise

    def close(self) -> None:
        part, self._part = self._part, None
        if part:
            with writing(self._path):
                part.close()

    def _add(self, image: Image.Image, seconds: float) -> bool:
        if self._part and self._part.was_moved:
            self.close()
        with writing(self._path):
            if not self._part:
                self._set_aside()
                self._part = VideoPart(self._path, image.size, seconds)
            return self._part.add(image, seconds)


def annotated(pixels: np.ndarray, tracks: Sequence[Track]) -> Image.Image:
    image = Image.fromarray(pixels)
    for track in tracks:
        draw_person(image, track.box, track.person.number if track.person else None)
    return image


def draw_person(image: Image.Image, box: Sequence[float], number: int | None) -> None:
    draw = ImageDraw.Draw(image)
    font = _font_of_size(max(12, image.height // 40))
    colour = _GREY if number is None else _colour_of(number)
    label = "?" if number is None else str(number)
    draw.rectangle(box, outline=colour, width=2)
    corner = box[0] + 3, max(box[1] - 3, image.height // 30)
    left, top, right, bottom = draw.textbbox(corner, label, font, anchor="ls")
    draw.rectangle((left - 3, top - 3, right + 3, bottom + 3), colour)
    draw.text(corner, label, "black", font, anchor="ls")


def _colour_of(person: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(person * _GOLDEN % 1, 0.6, 255)
    return int(red), int(green), int(blue)
