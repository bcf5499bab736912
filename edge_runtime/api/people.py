"""The routes for looking at a gallery's people, and for correcting them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import FastAPI, Path, Query
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.api.actors import Actors
from fedprompt.edge_runtime.api.pictures import JpegResponse
from fedprompt.edge_runtime.gallery.gallery import Gallery
from fedprompt.identity import audit, corrections, doubts
from fedprompt.identity.audit import AuditEntry
from fedprompt.identity.camera_map import CameraMap, map_of
from fedprompt.identity.directory import Filter, Order, Page, page_of
from fedprompt.identity.doubts import Doubt
from fedprompt.identity.limits import LARGEST_NUMBER
from fedprompt.identity.profiles import Profile, Summary, crop_of, profile_of, summary_of
from fedprompt.protocol.tracks import Person

_Number = Annotated[int, Path(ge=0, le=LARGEST_NUMBER)]
_Offset = Annotated[int, Query(ge=0, le=LARGEST_NUMBER)]
_MaybeNumber = Annotated[int | None, Query(ge=0, le=LARGEST_NUMBER)]
_Time = Annotated[float | None, Query(allow_inf_nan=False, description="Seconds since 1970")]


class _Body(BaseModel):
    """A misspelt key is refused, and not passed over."""

    model_config = ConfigDict(extra="forbid")


class Changes(_Body):
    """What is left out stays as it is. A null name takes it away."""

    name: str | None = None
    is_staff: StrictBool = False


class Merge(_Body):
    """The person whose number stays, unless only the other has a name."""

    into: int = Field(strict=True)


class Split(_Body):
    """The keys of the sightings that are someone else."""

    sightings: list[int]


class Verdict(_Body):
    """Whether a doubt's two sides are one person."""

    verdict: Literal["same", "different"]


@dataclass(frozen=True)
class Settled:
    """The one or two people who come of a verdict."""

    people: list[Person]


def add_people_routes(app: FastAPI, gallery: Gallery) -> None:
    app.add_middleware(Actors)
    _add_views(app, gallery)
    _add_corrections(app, gallery)


def _add_views(app: FastAPI, gallery: Gallery) -> None:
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
        return page_of(gallery._database, wanted, order, limit=limit, offset=offset)

    @app.get("/v1/people/{number}/profile")
    def show(
        number: _Number, limit: Annotated[int, Query(ge=1, le=1000)] = 200, offset: _Offset = 0
    ) -> Profile:
        """A person with their newest sightings, and their way across the cameras."""
        return profile_of(gallery._database, number, limit=limit, offset=offset)

    @app.get("/v1/sightings/{key}/crops/{position}", response_class=JpegResponse)
    def crop(key: _Number, position: _Number) -> JpegResponse:
        """One of a sighting's crops, counted from 0."""
        return JpegResponse(crop_of(gallery._database, key, position))

    @app.get("/v1/map")
    def camera_map() -> CameraMap:
        """Every camera, and the ways that people take between them."""
        return map_of(gallery._database)

    @app.get("/v1/audit")
    def audit_log(
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        before: _MaybeNumber = None,
        person: _MaybeNumber = None,
    ) -> list[AuditEntry]:
        """Searches, corrections and erasures, the newest first. `before` is an entry's number."""
        return audit.entries(gallery._database, limit=limit, before=before, person=person)


def _add_corrections(app: FastAPI, gallery: Gallery) -> None:
    @app.patch("/v1/people/{number}")
    def change(number: _Number, changes: Changes) -> Summary:
        """Name them, or mark them as staff."""
        if not changes.model_fields_set:
            raise FedPromptError("Nothing was given to change. Give name, is_staff, or both.")
        database = gallery._database
        with database.transaction():
            if "name" in changes.model_fields_set:
                gallery.rename(number, changes.name)
            if "is_staff" in changes.model_fields_set:
                gallery.mark_staff(number, changes.is_staff)
            return summary_of(database, database.numbered(number))

    @app.post("/v1/people/{number}/merge")
    def merge(number: _Number, body: Merge) -> Person:
        """Make two people one. The answer is who stays."""
        return gallery.merge(number, body.into)

    @app.post("/v1/people/{number}/split")
    def split(number: _Number, body: Split) -> Person:
        """Give some of their sightings to a new person, who is the answer."""
        return gallery.split(number, body.sightings)

    @app.get("/v1/doubts")
    def list_doubts(limit: Annotated[int, Query(ge=1, le=100)] = 20) -> list[Doubt]:
        """Close calls of who is who, the most doubtful first."""
        return doubts.most_doubtful(gallery._database, limit)

    @app.post("/v1/doubts/{number}")
    def settle_doubt(number: _Number, body: Verdict) -> Settled:
        """Say whether its two sides are one person. It is not asked again."""
        return Settled(corrections.answer(gallery._database, number, body.verdict == "same"))
