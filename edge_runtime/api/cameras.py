"""The routes that show what each camera sees now, and how it is doing."""

import base64
import io
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from fastapi import FastAPI, HTTPException, Query
from PIL import Image

from fedprompt.edge_runtime.api.pictures import shares_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.protocol.events import FrameTracked, Picture
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.tracks import Person
from fedprompt.site.api import JpegResponse

_QUALITY = 80
_encoding = threading.Lock()  # one at a time, so that viewers leave the cameras their cores

_Width = Annotated[int, Query(ge=16, le=1920, description="At most, in pixels")]


class Watched(Protocol):
    """A device's cameras, as any thread may see them."""

    def camera_states(self) -> Sequence[CameraHealth]: ...

    def last_frame(self, camera: str) -> FrameTracked | None: ...


@dataclass(frozen=True)
class InView:
    """Someone in a frame."""

    track: int
    box: list[float]  # left, top, right and bottom, as shares of the frame
    person: Person | None  # None until they are identified


@dataclass(frozen=True)
class Camera:
    """A camera's health, and who is in its newest frame."""

    name: str
    connected: bool
    fps: float
    dropped: int
    ended: bool  # a recording, read to its end
    time: float | None  # of that frame; None, like its size, while there is none
    width: int | None
    height: int | None
    tracks: list[InView]


@dataclass(frozen=True)
class View(Camera):
    """A camera with the very frame that its boxes belong to."""

    jpeg: str | None  # in base64


def add_camera_routes(
    app: FastAPI, gallery: Gallery, watched: Callable[[], Watched | None]
) -> None:
    def states() -> Sequence[CameraHealth]:
        return cameras.camera_states() if (cameras := watched()) else []

    def look_at(state: CameraHealth) -> tuple[Camera, FrameTracked | None]:
        cameras = watched()
        return _described(gallery, state, cameras.last_frame(state.name) if cameras else None)

    def named(name: str) -> CameraHealth:
        for state in states():
            if state.name == name:
                return state
        raise HTTPException(404, f"This device has no camera {name[:80]!r}. See /v1/cameras.")

    @app.get("/v1/cameras")
    def list_cameras() -> list[Camera]:
        """Each camera's health, and who is in view."""
        return [look_at(state)[0] for state in states()]

    @app.get("/v1/cameras/{name:path}/view")
    def view(name: str, width: _Width = 960) -> View:
        """The same of one camera, with the frame that the boxes belong to."""
        camera, frame = look_at(named(name))
        jpeg = base64.b64encode(_jpeg_of(frame.picture, width)).decode() if frame else None
        return View(**vars(camera), jpeg=jpeg)

    @app.get("/v1/cameras/{name:path}/picture", response_class=JpegResponse)
    def picture(name: str, width: _Width = 960) -> JpegResponse:
        """Its newest frame, with nothing drawn on it."""
        if not (frame := look_at(named(name))[1]):
            raise HTTPException(404, f"The camera {name!r} has no picture now. Check its health.")
        return JpegResponse(_jpeg_of(frame.picture, width))


def _described(
    gallery: Gallery, state: CameraHealth, frame: FrameTracked | None
) -> tuple[Camera, FrameTracked | None]:
    """A camera that has stopped keeps its last frame, but not past the people in it."""
    health = state.name, state.connected, state.fps, state.dropped, state.ended
    tracks = frame.tracks if frame else ()
    people = [track.person and gallery.person(track.person.number) for track in tracks]
    if not frame or (not state.connected and None in people):
        return Camera(*health, None, None, None, []), None
    size = frame.picture.size
    in_view = [
        InView(track.number, shares_of(track.box, size), person)
        for track, person in zip(tracks, people, strict=True)
    ]
    return Camera(*health, frame.time, *size, in_view), frame


def _jpeg_of(picture: Picture, largest_width: int) -> bytes:
    width, height = picture.size
    scale = min(largest_width / width, 1)
    with _encoding:
        pixels = picture.resized(round(width * scale), max(round(height * scale), 1))
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=_QUALITY)
    return stream.getvalue()
