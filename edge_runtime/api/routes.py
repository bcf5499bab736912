"""The routes of the local HTTP API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from fedprompt import __version__
from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.workers import Supervisor, WorkerState
from fedprompt.edge_runtime.api.photos import Picture, picture_body
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.found import Found
from fedprompt.identity.results import ChangedError, NotFoundError
from fedprompt.protocol.tracks import BARE, Person
from fedprompt.site.api import add_console, add_site_routes, is_console
from fedprompt.web.admission import MAX_BODY_BYTES, Admission
from fedprompt.web.guard import Guard

_PICTURE = picture_body("One person's crop")
_STATUSES = {NotFoundError: 404, ChangedError: 409, StorageError: 507, DamagedError: 500}


async def _explain_mistakes(request: Request, error: RequestValidationError) -> JSONResponse:
    """Answer a request that misses the schema. Its body may hold what JSON cannot quote."""
    if isinstance(error.body, bytes):
        detail = "Send the body as JSON, with the header Content-Type: application/json."
        return JSONResponse({"detail": detail}, 422)
    mistakes = [own | {"input": None} if own["loc"][0] == "body" else own for own in error.errors()]
    return await request_validation_exception_handler(request, RequestValidationError(mistakes))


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


def _is_public(path: str) -> bool:
    return path == "/openapi.json" or is_console(path)


def create_api(
    embedder: Embedder,
    gallery: Gallery,
    token: str | None,
    problems: Callable[[], list[str]],
    supervisor: Supervisor | None = None,
    warnings: Callable[[], list[str]] = list,
) -> FastAPI:
    supervisor = supervisor or Supervisor()
    requests = supervisor.worker("API requests")
    app = FastAPI(
        title="fedprompt device",
        description=f"A request's body has {MAX_BODY_BYTES:,} bytes at most.",
        version=__version__,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # for the schema
        docs_url=None,  # those pages load scripts from the internet
        redoc_url=None,
    )
    app.add_middleware(Admission)
    app.exception_handler(RequestValidationError)(_explain_mistakes)
    app.add_middleware(Guard, token=token, is_public=_is_public)
    add_console(app)

    @app.exception_handler(FedPromptError)
    def explain(_: Request, error: FedPromptError) -> JSONResponse:
        status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 400)
        if status >= 500:
            requests.record(error, f"Answered with status {status}.")
        return JSONResponse({"detail": str(error)}, status)

    @app.exception_handler(Exception)
    def apologise(_: Request, error: Exception) -> JSONResponse:
        requests.record(error, "Answered with status 500.")
        return JSONResponse({"detail": "An internal error. The device's log has its cause."}, 500)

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
    def enrol(picture: Picture, name: str, person: int | None = None) -> Person:
        """Keep this picture under a name, until the person is forgotten."""
        return gallery.enrol(name, picture, person=person)

    @app.get("/v1/health", responses={503: {"model": Health}})
    def health(response: Response) -> Health:
        found = problems()
        response.status_code = 503 if found else 200
        workers = supervisor.states()
        return Health(not found, found, embedder.round, gallery.is_behind, workers, warnings())

    add_site_routes(app, gallery.service)
    return app
