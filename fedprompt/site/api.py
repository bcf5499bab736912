"""What a device's API and a site's share: the app, the console, and the routes on people."""

import threading
from dataclasses import dataclass
from typing import Annotated, Literal, cast

from fastapi import Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exception_handlers import request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from starlette.types import ASGIApp, Receive, Scope, Send

from fedprompt import __version__
from fedprompt.analytics.spreadsheet import file_name_of, report_as_csv
from fedprompt.analytics.types import Report
from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.workers import Supervisor
from fedprompt.identity import results
from fedprompt.identity.actors import acting
from fedprompt.identity.erasures import Erased
from fedprompt.identity.limits import LARGEST_NUMBER, checked_key
from fedprompt.identity.results import (
    AuditEntry,
    CameraMap,
    ChangedError,
    Doubt,
    Filter,
    Link,
    NotFoundError,
    Order,
    Page,
    Profile,
    Summary,
)
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.tracks import Person
from fedprompt.site.console import MEDIA_TYPES, static_files
from fedprompt.web.admission import MAX_BODY_BYTES, Admission
from fedprompt.web.guard import Guard, caller_of
from fedprompt.web.operators import Operators

_ONLY_READING = ("/v1/embed", "/v1/search", "/v1/search/photo")  # a viewer may POST to these
_STATUSES = {NotFoundError: 404, ChangedError: 409, StorageError: 507, DamagedError: 500}

_Number = Annotated[int, Path(ge=0, le=LARGEST_NUMBER)]
_Offset = Annotated[int, Query(ge=0, le=LARGEST_NUMBER)]
_MaybeNumber = Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER)]
_Time = Annotated[float | None, Query(allow_inf_nan=False, description="Seconds since 1970")]
_Version = Annotated[
    str | None, Query(description="The person's, as you read it. If they have changed since: 409.")
]


class JpegResponse(Response):
    """A picture as an answer."""

    media_type = "image/jpeg"


class _Actors:
    """Middleware that has the audit log put what a request does down to whoever made it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with acting("api", caller_of(scope)):
            await self._app(scope, receive, send)


class _Body(BaseModel):
    """A misspelt key is refused, and not passed over."""

    model_config = ConfigDict(extra="forbid")


class Changes(_Body):
    """What is left out stays as it is. A null name takes it away."""

    name: str | None = None
    is_staff: StrictBool = False
    confirm: list[int] = []  # the keys of sightings that are theirs for certain


class Merge(_Body):
    """The person whose number stays, unless only the other has a name."""

    into: int = Field(strict=True)
    into_version: str | None = None


class Split(_Body):
    """The keys of the sightings that are someone else."""

    sightings: list[int]


class Verdict(_Body):
    """Whether a doubt's two sides are one person."""

    verdict: Literal["same", "different"]
    sightings: list[int] = []  # the keys of those that were shown, which must still be theirs


@dataclass(frozen=True)
class Settled:
    """The one or two people who come of a verdict."""

    people: list[Person]


def create_app(
    title: str, supervisor: Supervisor, token: str | None, operators: Operators | None
) -> FastAPI:
    """Make an app with the guards, the answers to errors and the console, and no route yet."""
    requests = supervisor.worker("API requests")
    app = FastAPI(
        title=title,
        description=f"A request's body has {MAX_BODY_BYTES:,} bytes at most.",
        version=__version__,
        # Only for the schema.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token or operators else [],
        docs_url=None,  # those pages load scripts from the internet
        redoc_url=None,
    )
    app.add_middleware(Admission)
    app.add_middleware(_Actors)
    app.add_middleware(  # last, so that it runs first
        Guard, token=token, is_public=_is_public, operators=operators, only_reading=_ONLY_READING
    )
    app.exception_handler(RequestValidationError)(_explain_mistakes)

    @app.exception_handler(FedPromptError)
    def explain(_: Request, error: FedPromptError) -> JSONResponse:
        status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 400)
        if status >= 500:
            requests.record(error, f"Answered with status {status}.")
        return JSONResponse({"detail": str(error)}, status)

    @app.exception_handler(Exception)
    def apologise(_: Request, error: Exception) -> JSONResponse:
        requests.record(error, "Answered with status 500.")
        return JSONResponse({"detail": "An internal error. The server's log has its cause."}, 500)

    _add_console(app)
    return app


async def _explain_mistakes(request: Request, error: RequestValidationError) -> JSONResponse:
    """Answer a request that misses the schema. Its body may hold what JSON cannot quote."""
    if isinstance(error.body, bytes):
        detail = "Send the body as JSON, with the header Content-Type: application/json."
        return JSONResponse({"detail": detail}, 422)
    mistakes = [own | {"input": None} if own["loc"][0] == "body" else own for own in error.errors()]
    return await request_validation_exception_handler(request, RequestValidationError(mistakes))


def add_site_routes(app: FastAPI, service: IdentityService) -> None:
    _add_views(app, service)
    _add_corrections(app, service)
    _add_report(app, service)


def _add_views(app: FastAPI, service: IdentityService) -> None:
    @app.get("/v1/people")
    def people() -> list[Person]:
        return service.everyone()

    @app.get("/v1/people/{number}")
    def person(number: Annotated[int, Path(ge=1)]) -> Person:
        """Whom an id leads to, through any merges."""
        return service.numbered(number)

    @app.get("/v1/links")
    def links() -> list[Link]:
        """The ways that people take between cameras, with their walking times."""
        return service.links()

    @app.get("/v1/directory")
    def directory(
        q: Annotated[str | None, Query(max_length=200)] = None,
        named: bool | None = None,
        staff: bool | None = None,
        camera: str | None = None,
        since: _Time = None,
        until: _Time = None,
        order: Order = "recent",
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        offset: _Offset = 0,
    ) -> Page:
        """People, a page at a time. `q` is part of a name, or a number."""
        wanted = Filter(text=q, named=named, staff=staff, camera=camera, since=since, until=until)
        return service.page_of_people(wanted, order, limit=limit, offset=offset)

    @app.get("/v1/people/{number}/profile")
    def show(
        number: _Number, limit: Annotated[int, Query(ge=1, le=1000)] = 200, offset: _Offset = 0
    ) -> Profile:
        """A person with their newest sightings, and their way across the cameras."""
        return service.profile(number, limit=limit, offset=offset)

    @app.get("/v1/people/{number}/lookalikes")
    def lookalikes(
        number: _Number, limit: Annotated[int, Query(ge=1, le=50)] = 12
    ) -> list[Summary]:
        """The other people who look most like them."""
        return service.lookalikes(number, limit)

    @app.get("/v1/sightings/{key}/crops/{position}", response_class=JpegResponse)
    def crop(key: _Number, position: _Number) -> JpegResponse:
        """One of a sighting's crops, counted from 0."""
        if position < len(jpegs := service.crops(key)):
            return JpegResponse(jpegs[position])
        raise NotFoundError(f"The gallery has no crop {position} of sighting {key}.")

    @app.get("/v1/map")
    def camera_map() -> CameraMap:
        """Every camera, and the ways that people take between them."""
        return service.camera_map()

    @app.get("/v1/audit")
    def audit_log(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        before: _MaybeNumber = None,
        person: _MaybeNumber = None,
    ) -> list[AuditEntry]:
        """Searches, corrections and erasures, the newest first. `before` is an entry's number."""
        return service.audit_log(limit=limit, before=before, person=person)


def _add_corrections(app: FastAPI, service: IdentityService) -> None:
    @app.patch("/v1/people/{number}")
    def change(number: _Number, changes: Changes, version: _Version = None) -> Summary:
        """Name them, mark them as staff, or vouch for some of their sightings."""
        if not changes.model_fields_set:
            raise FedPromptError("Nothing was given to change. Give name, is_staff or confirm.")
        given = cast(results.Changes, changes.model_dump(exclude_unset=True))
        return service.change(number, given, version)

    @app.delete("/v1/people/{number}", status_code=204)
    def forget(number: Annotated[int, Path(ge=1)], version: _Version = None) -> None:
        """Erase a person's name, crops and vectors."""
        service.forget(number, version)

    @app.post("/v1/people/{number}/forget")
    def forget_with_receipt(number: _Number, version: _Version = None) -> Erased:
        """The same. The answer lists what was erased, and what lies beyond reach."""
        return service.forget(number, version)

    @app.post("/v1/people/{number}/merge")
    def merge(number: _Number, body: Merge, version: _Version = None) -> Person:
        """Make two people one. The answer is who stays."""
        return service.merge(number, body.into, version, body.into_version)

    @app.post("/v1/people/{number}/split")
    def split(number: _Number, body: Split, version: _Version = None) -> Person:
        """Give some of their sightings to a new person, who is the answer."""
        return service.split(number, list(map(checked_key, body.sightings)), version)

    @app.get("/v1/doubts")
    def list_doubts(limit: Annotated[int, Query(ge=1, le=100)] = 20) -> list[Doubt]:
        """Close calls of who is who, the most doubtful first."""
        return service.most_doubtful(limit)

    @app.post("/v1/doubts/{number}")
    def settle_doubt(number: _Number, body: Verdict) -> Settled:
        """Say whether its two sides are one person. It is not asked again."""
        shown = list(map(checked_key, body.sightings))
        return Settled(service.settle_doubt(number, body.verdict == "same", shown))


def _add_report(app: FastAPI, service: IdentityService) -> None:
    # Each holds its period's sightings in memory.
    one_at_a_time = threading.Lock()

    @app.get("/v1/report", response_model=Report, responses={200: {"content": {"text/csv": {}}}})
    def report(
        since: str | None = None,
        until: str | None = None,
        staff: bool = True,
        timezone: str | None = None,
        visit_gap: str | None = None,
        format: Literal["json", "csv"] = "json",
    ) -> Report | Response:
        """People, visits, dwell, occupancy and routes. Times are such as 2026-03-01 or today."""
        with one_at_a_time:
            built = service.report(
                since, until, staff=staff, timezone=timezone, visit_gap=visit_gap
            )
        if format == "csv":
            saved_as = {"Content-Disposition": f'attachment; filename="{file_name_of(built)}"'}
            return Response(report_as_csv(built), headers=saved_as, media_type="text/csv")
        return built


def _is_public(path: str) -> bool:
    """Whether it holds nothing of the site's, and so needs no token."""
    return path in ("/", "/openapi.json") or path.startswith("/console/")


def _add_console(app: FastAPI) -> None:
    files = static_files()
    page = files.pop("index.html")

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(page, media_type=MEDIA_TYPES[page.suffix])

    @app.get("/console/{name:path}", include_in_schema=False)
    async def file(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404, "The console has no such file. Open it at /.")
        return FileResponse(files[name], media_type=MEDIA_TYPES[files[name].suffix])
