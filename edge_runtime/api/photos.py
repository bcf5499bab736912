"""Searching and enrolling by photo: a body as a picture, finding its people, and the routes."""

import io
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from fastapi import Depends, FastAPI, Query, Request
from fastapi.concurrency import run_in_threadpool
from PIL import Image

from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.images import cut_out, decode_image
from fedprompt.edge_runtime.gallery import LARGEST_BOX, Gallery
from fedprompt.identity.found import Found
from fedprompt.protocol.tracks import Person

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.detectors import Detector

MAX_PIXELS = 16_000_000

_ENOUGH_PIXELS = 1000  # along the longer side; more than any model's input
_decoding = threading.Lock()  # only a JPEG can be decoded without its full size in memory

MAX_PEOPLE = 16  # of one photo: the largest

_CROP_ASPECT = 1.9  # a phone's upright photo has 1.78
_CROP_HEIGHT = 512  # pixels; a phone's screenshot is as narrow, but higher
_LEAST_SHARE = 1 / 3  # of a photo's height, for the one whom it is of

_Box = Annotated[
    str | None, Query(max_length=100, description="Left, top, right and bottom, from 0 to 1")
]


def picture_body(what: str) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    return {
        "requestBody": {
            "description": what,
            "required": True,
            "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}},
        }
    }


def shares_of(box: Iterable[float], size: tuple[int, int]) -> list[float]:
    """Left, top, right and bottom, from 0 to 1."""
    return [round(float(edge) / side, 4) for edge, side in zip(box, 2 * size, strict=True)]


def _decode(body: bytes) -> Image.Image:
    with _decoding:
        return decode_image(io.BytesIO(body), "The request's body", MAX_PIXELS, _ENOUGH_PIXELS)


async def _picture(request: Request) -> Image.Image:
    return await run_in_threadpool(_decode, await request.body())


# It may be smaller than what was sent, so give places in it as shares of its width and height.
Picture = Annotated[Image.Image, Depends(_picture)]


@dataclass(frozen=True)
class PersonInPhoto(Found):
    """The answer for one box."""

    box: list[float]  # left, top, right and bottom, as shares of the photo


@dataclass(frozen=True)
class PhotoFound:
    """The answer to a search by photo."""

    people: list[PersonInPhoto]  # the largest first
    detected: bool  # if not, the whole photo was taken as one person's crop
    note: str | None  # why it was, or who was left out


class PhotoDetector:
    """Uses the device's detector. Without one, it opens one when asked, but fetches nothing."""

    def __init__(
        self,
        detector: "Detector | None",
        open_detector: Callable[[], "Detector"],
        *,
        has_file: bool,
    ) -> None:
        self._detector = detector
        self._open_detector = open_detector
        self._has_file = has_file
        self._opening = threading.Lock()

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Find people in RGB pixels, as rows of left, top, right and bottom."""
        require_extra("video", "Finding people in a photo")
        import av

        from fedprompt.edge_runtime.video.boxes import STARTS_A_TRACK
        from fedprompt.edge_runtime.video.frames import Frame

        frame = Frame(av.VideoFrame.from_ndarray(pixels, "rgb24"), number=1, seconds=0)
        boxes = self._opened()([frame])[0].within(frame)
        return boxes.corners[boxes.scores >= STARTS_A_TRACK]

    def _opened(self) -> "Detector":
        from fedprompt.edge_runtime.video.detectors import default

        with self._opening:
            if not self._detector:
                if not (self._has_file or default.is_fetched(default.DEFAULT)):
                    raise FedPromptError("This device has no detector. Give one with --detector.")
                self._detector = self._open_detector()
            return self._detector


def add_photo_route(app: FastAPI, gallery: Gallery, find_people: PhotoDetector) -> None:
    @app.post("/v1/search/photo", openapi_extra=picture_body("A photo of any number of people"))
    def search_photo(picture: Picture, limit: Annotated[int, Query(ge=1, le=50)] = 5) -> PhotoFound:
        """Find the people in it, and say who each is."""
        pixels = np.asarray(picture)
        boxes, note = _boxes_in(pixels, find_people)
        searched = boxes or [np.array([0, 0, *picture.size])]
        found = gallery.search_together([cut_out(pixels, box) for box in searched], limit=limit)
        people = [
            PersonInPhoto(**vars(own), box=shares_of(box, picture.size))
            for own, box in zip(found, searched, strict=True)
        ]
        return PhotoFound(people, bool(boxes), note)

    @app.post("/v1/people/photo", openapi_extra=picture_body("A photo that shows the person"))
    def enrol_from_photo(
        picture: Picture,
        name: str,
        person: int | None = None,
        version: str | None = None,
        box: _Box = None,
    ) -> Person:
        """Keep one person of it under a name. Unless it is of them alone, give their `box`."""
        pixels = np.asarray(picture)
        corners = _corners_of(box, picture.size) if box else _only_person(pixels, find_people)
        crop = Image.fromarray(cut_out(pixels, corners))
        crop.thumbnail((LARGEST_BOX, LARGEST_BOX))
        return gallery.enrol(name, crop, person=person, version=version)


def _corners_of(box: str, size: tuple[int, int]) -> np.ndarray:
    with suppress(ValueError):
        left, top, right, bottom = shares = list(map(float, box.split(",")))
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return np.multiply(shares, 2 * size)
    raise FedPromptError(
        f"The box is {box!r}. Give left, top, right and bottom as shares of the photo, "
        "such as 0.4,0.1,0.6,0.9."
    )


def _only_person(pixels: np.ndarray, find_people: PhotoDetector) -> np.ndarray:
    """Give the box of the one whom it is a photo of, or raise."""
    height, width = pixels.shape[:2]
    if _is_cut_out(pixels):
        return np.array([0, 0, width, height])
    boxes = find_people(pixels)
    if len(boxes) != 1:
        raise FedPromptError(
            f"The detector found {len(boxes)} people in the photo. Send a photo of one, or give "
            "the box of whom you mean."
        )
    if boxes[0][3] - boxes[0][1] < _LEAST_SHARE * height:
        raise FedPromptError(
            "The one person in the photo is small, and may be a passer-by. Send a closer photo, "
            "or give their box."
        )
    return boxes[0]


def _is_cut_out(pixels: np.ndarray) -> bool:
    """Say whether it is a crop already, in which a detector would find only a part of them."""
    height, width = pixels.shape[:2]
    return _CROP_ASPECT * width <= height <= _CROP_HEIGHT


def _boxes_in(
    pixels: np.ndarray, find_people: PhotoDetector
) -> tuple[list[np.ndarray], str | None]:
    if _is_cut_out(pixels):
        return [], None
    whole = "The whole photo was taken as one person."
    try:
        boxes = list(find_people(pixels))
    except FedPromptError as error:
        return [], f"{error} {whole}"
    if not boxes:
        return [], f"The detector found nobody. {whole}"
    boxes.sort(key=lambda box: -(box[2:] - box[:2]).prod())
    if len(boxes) > MAX_PEOPLE:
        return boxes[:MAX_PEOPLE], f"Of {len(boxes)} people, the {MAX_PEOPLE} largest were taken."
    return boxes, None
