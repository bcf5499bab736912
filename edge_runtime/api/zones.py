"""The routes that read and draw a camera's zones."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException

from fedprompt.core.records import suggest
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.mqtt.topics import checked_name

_PATH = "/v1/cameras/{camera:path}/zones"  # a name may hold a /


class CameraZones(Layout):
    """A camera's zones, counting lines and ignored regions, by name. Points go from 0 to 1."""

    drawn: bool = False  # or else they are the config's. A request's is passed over.


def zone_routes(layouts: Layouts) -> APIRouter:
    router = APIRouter()

    def known(camera: str) -> str:
        if (name := checked_name(camera, "camera name")) not in layouts.configured:
            advice = suggest(name, layouts.configured)
            raise HTTPException(404, f"This device has no camera {name!r}. {advice}")
        return name

    def in_force(camera: str) -> CameraZones:
        return CameraZones(**dict(layouts.of(camera)), drawn=layouts.is_drawn(camera))

    @router.get(_PATH)
    def zones(name: Annotated[str, Depends(known)]) -> CameraZones:
        return in_force(name)

    @router.put(_PATH)
    def draw_zones(name: Annotated[str, Depends(known)], shapes: CameraZones) -> CameraZones:
        """Replace all of its shapes, from the next frame on, and beyond a restart."""
        layouts.draw(name, shapes)
        return in_force(name)

    @router.delete(_PATH)
    def reset_zones(name: Annotated[str, Depends(known)]) -> CameraZones:
        """Drop what was drawn, and go back to the config's."""
        layouts.reset(name)
        return in_force(name)

    return router
