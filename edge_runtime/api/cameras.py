"""The routes of each camera: what it sees now, how it is doing, and its zones."""

import base64
import io
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, FastAPI, HTTPException, Query
from PIL import Image

from fedprompt.core.records import suggest
from fedprompt.edge_runtime.api.heat import HeatMap, HeatMaps
from fedprompt.edge_runtime.api.photos import shares_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.layouts import Layouts, version_of
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.events import FrameTracked, Picture, Track
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.mqtt.topics import checked_name
from fedprompt.protocol.tracks import Person
from fedprompt.site.api import JpegResponse

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.pipeline import Pipeline

_QUALITY = 80
_STOPPED_AFTER_S = 3.0
_encoding = threading.Lock()  # one at a time, so that viewers leave the cameras their cores

_Width = Annotated[int, Query(ge=16, le=1920, description="At most, in pixels")]
_Time = Annotated[float | None, Query(allow_inf_nan=False, description="Seconds since 1970")]

_ZONES = "/v1/cameras/{camera:path}/zones"  # a name may hold a /


@dataclass(frozen=True)
class InView:
    """Someone in a frame."""

    track: int
    box: list[float]  # left, top, right and bottom, as shares of the frame
    person: Person | None  # None until they are identified
    probability: float | None  # that it shows whom the person's name was given to
    possibly: str | None  # that name, which `person` lacks while it is in doubt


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

    jpeg: str | None  # in base64. None while there is no frame, or no newer one than was asked for.


def add_camera_routes(
    app: FastAPI, gallery: Gallery, watched: Callable[[], "Pipeline | None"]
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
    def view(name: str, width: _Width = 960, unless: _Time = None) -> View:
        """The same of one camera, with the frame of the boxes, `unless` that is of this time."""
        camera, frame = look_at(named(name))
        if not frame or frame.time == unless:
            return View(**vars(camera), jpeg=None)
        return View(**vars(camera), jpeg=base64.b64encode(_jpeg_of(frame.picture, width)).decode())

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
    people = [track.person for track in tracks]
    is_old = frame and time.monotonic() - frame.tracked_at > _STOPPED_AFTER_S
    has_stopped = is_old or not state.connected
    if has_stopped:  # they may have been named, merged or forgotten since
        people = [person and gallery.person(person.number) for person in people]
    if not frame or (has_stopped and None in people):
        return Camera(*health, None, None, None, []), None
    size = frame.picture.size
    in_view = [_in_view(track, person, size) for track, person in zip(tracks, people, strict=True)]
    return Camera(*health, frame.time, *size, in_view), frame


def _in_view(track: Track, person: Person | None, size: tuple[int, int]) -> InView:
    possibly = track.possibly
    if person and person.name and possibly:  # as the gallery has them now
        person, possibly = replace(person, name=None), person.name
    return InView(track.number, shares_of(track.box, size), person, track.probability, possibly)


def _jpeg_of(picture: Picture, largest_width: int) -> bytes:
    width, height = picture.size
    scale = min(largest_width / width, 1)
    with _encoding:
        pixels = picture.resized(round(width * scale), max(round(height * scale), 1))
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=_QUALITY)
    return stream.getvalue()


class CameraZones(Layout):
    """A camera's zones, counting lines and ignored regions, by name. Points go from 0 to 1."""

    drawn: bool = False  # or else they are the config's. A request's is passed over.
    overruled: tuple[str, ...] = ()  # drawn shapes that the config has replaced since. Likewise.
    version: str | None = None  # a request's must be that of the shapes in force, or else: 409


def _known(layouts: Layouts, camera: str) -> str:
    if (name := checked_name(camera, "camera name")) not in layouts.configured:
        advice = suggest(name, layouts.configured)
        raise HTTPException(404, f"This device has no camera {name!r}. {advice}")
    return name


def add_heat_route(app: FastAPI, layouts: Layouts, heat: HeatMaps) -> None:
    @app.get("/v1/cameras/{camera:path}/heat")
    def heat_map(camera: str, since: _Time = None, until: _Time = None) -> HeatMap:
        """Where people stood, in the hours that touch this period."""
        return heat.of(_known(layouts, camera), since or 0, inf if until is None else until)


def add_zone_routes(app: FastAPI, layouts: Layouts) -> None:
    def known(camera: str) -> str:
        return _known(layouts, camera)

    def in_force(camera: str) -> CameraZones:
        layout = layouts.of(camera)
        return CameraZones(
            **dict(layout),
            drawn=layouts.is_drawn(camera),
            overruled=tuple(layouts.overruled(camera)),
            version=version_of(layout),
        )

    @app.get(_ZONES)
    def zones(name: Annotated[str, Depends(known)]) -> CameraZones:
        return in_force(name)

    @app.put(_ZONES)
    def draw_zones(name: Annotated[str, Depends(known)], shapes: CameraZones) -> CameraZones:
        """Replace all of its shapes, from the next frame on, and beyond a restart."""
        layouts.draw(name, shapes, shapes.version)
        return in_force(name)

    @app.delete(_ZONES)
    def reset_zones(
        name: Annotated[str, Depends(known)], version: str | None = None
    ) -> CameraZones:
        """Drop what was drawn, and go back to the config's."""
        layouts.reset(name, version)
        return in_force(name)
