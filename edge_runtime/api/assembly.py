"""Putting a device's API together from its routes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastapi import FastAPI

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.api.cameras import add_camera_routes, add_heat_route, add_zone_routes
from fedprompt.edge_runtime.api.heat import HeatMaps
from fedprompt.edge_runtime.api.photos import PhotoDetector, add_photo_route
from fedprompt.edge_runtime.api.routes import create_api
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.protocol.mqtt.messages import Gain
from fedprompt.web.server import Endpoint

if TYPE_CHECKING:
    from fedprompt.edge_runtime.video.pipeline import Pipeline

# What a site's device answers by itself. People, reports and the console are the site's.
_OWN_PATHS = ("/v1/cameras", "/v1/embed", "/v1/health", "/openapi.json")


@dataclass(frozen=True, kw_only=True)
class ApiParts:
    """What the routes ask of the rest of the device."""

    gallery: Gallery
    layouts: Layouts
    heat: HeatMaps
    photos: PhotoDetector
    supervisor: Supervisor
    pipeline: Callable[[], Pipeline | None]
    problems: Callable[[], list[str]]
    warnings: Callable[[], list[str]]
    gain: Callable[[], Gain | None]

    def app(self, endpoint: Endpoint | None) -> FastAPI:
        """Without an `endpoint`, it is for requests that a site has checked and passed on."""
        app = create_api(
            self.gallery.crop_embedder.live,
            self.gallery,
            endpoint.token if endpoint else None,
            self.problems,
            self.supervisor,
            self.warnings,
            operators=endpoint.operators if endpoint else None,
            gain=self.gain,
        )
        add_zone_routes(app, self.layouts)
        add_heat_route(app, self.layouts, self.heat)
        add_camera_routes(app, self.gallery, self.pipeline)
        add_photo_route(app, self.gallery, self.photos)
        if endpoint and self.gallery.service.site():
            routes = app.router.routes
            routes[:] = [own for own in routes if getattr(own, "path", "").startswith(_OWN_PATHS)]
        return app
