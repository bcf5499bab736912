"""The routes of the local HTTP API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import FastAPI, Query, Response

from fedprompt.core.workers import Supervisor, WorkerState
from fedprompt.edge_runtime.api.photos import Picture, picture_body
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.found import Found
from fedprompt.protocol.mqtt.messages import Gain
from fedprompt.protocol.tracks import BARE, Person
from fedprompt.site.api import add_site_routes, create_app
from fedprompt.web.operators import Operators

_PICTURE = picture_body("One person's crop")


@dataclass(frozen=True)
class Embedding:
    """One picture's unit vector."""

    vector: list[float]
    prompts: str  # compare only vectors that agree in this


@dataclass(frozen=True)
class Health:
    """Whether the device does its job, and if not, why."""

    healthy: bool
    problems: list[str]
    round: int | None
    gallery_is_behind: bool
    workers: list[WorkerState]
    warnings: list[str]
    gain: Gain | None  # of the prompts that it serves, once it has seen enough people to tell


def create_api(
    embedder: Embedder,
    gallery: Gallery,
    token: str | None,
    problems: Callable[[], list[str]],
    supervisor: Supervisor | None = None,
    warnings: Callable[[], list[str]] = list,
    *,
    operators: Operators | None = None,
    gain: Callable[[], Gain | None] = lambda: None,
) -> FastAPI:
    supervisor = supervisor or Supervisor()
    app = create_app("fedprompt device", supervisor, token, operators)

    @app.post("/v1/embed", openapi_extra=_PICTURE)
    def embed(picture: Picture) -> Embedding:
        """A unit vector, from the live prompts."""
        prompts, embed = embedder.pinned()
        return Embedding(embed(picture)[0].tolist(), prompts or BARE)

    @app.post("/v1/search", openapi_extra=_PICTURE)
    def search(
        picture: Picture, camera: str | None = None, limit: Annotated[int, Query(ge=1, le=50)] = 5
    ) -> Found:
        """Who this is. `match` is null for someone unknown."""
        return gallery.search(picture, camera=gallery.service.checked_camera(camera), limit=limit)

    @app.post("/v1/people", openapi_extra=_PICTURE)
    def enrol(
        picture: Picture, name: str, person: int | None = None, version: str | None = None
    ) -> Person:
        """Keep this picture under a name, until the person is forgotten."""
        return gallery.enrol(name, picture, person=person, version=version)

    @app.get("/v1/health", responses={503: {"model": Health}})
    def health(response: Response) -> Health:
        found = problems()
        response.status_code = 503 if found else 200
        workers = supervisor.states()
        return Health(
            not found, found, embedder.round, gallery.is_behind, workers, warnings(), gain()
        )

    add_site_routes(app, gallery.service)
    return app
