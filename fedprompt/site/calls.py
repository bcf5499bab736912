"""What a site and its devices may ask of each other. See docs/internals/formats.md."""

from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import Field

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.identity import results
from fedprompt.identity.hosting import Elsewhere
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.calls import Calls, methods_of
from fedprompt.protocol.sync import Reply, Report
from fedprompt.protocol.tracks import MatchWith, Vectors

MAX_PEOPLE_ASKED = 500

# A device may call these only while it serves a request of the site's, whose ticket it gives.
FOR_A_REQUEST = ("search", "enrol", "checked_camera")

# All of its API that a device answers for its site.
PICTURE_PATHS = ("/v1/embed", "/v1/search", "/v1/search/photo", "/v1/people", "/v1/people/photo")
_CAMERAS = ["", "v1", "cameras"]


class TwinError(FedPromptError):
    """Another device with the same id is at the site."""


@dataclass(frozen=True)
class Offer:
    """Prompts for a site to match with, and their vectors of a few drawn strangers."""

    prompts: MatchWith
    round: int
    strangers: Vectors


@dataclass(frozen=True, kw_only=True)
class HttpRequest:
    """A request to the site's API that only a device can answer."""

    method: str
    path: str
    query: str = ""
    content_type: str | None = None
    body: bytes = b""
    ticket: str | None = None  # stands for who made it

    @property
    def is_for_devices(self) -> bool:
        """Whether it is about a camera or a picture. A `..` would lead on to any other route."""
        levels = self.path.split("/")
        is_for_a_camera = levels[:3] == _CAMERAS and not {".", ".."} & set(levels)
        return is_for_a_camera or (self.method == "POST" and self.path in PICTURE_PATHS)


@dataclass(frozen=True)
class HttpAnswer:
    """The device's answer."""

    status: Annotated[int, Field(ge=200, le=599)]
    is_jpeg: bool  # or else it is JSON
    body: bytes


class Site(Protocol):
    """What a device asks of its site."""

    def sync(self, report: Report) -> Reply: ...

    def prompts(self, digest: str) -> MatchWith:
        """Give those that it matches with, or the next."""

    def elsewhere(
        self, people: Annotated[list[int], Field(max_length=MAX_PEOPLE_ASKED)]
    ) -> list[Elsewhere]: ...


class Device(Protocol):
    """What a site asks of a device."""

    def offer(self, digest: str) -> Offer: ...

    def embed(self, digest: str, jpegs: list[bytes]) -> Vectors:
        """Give the vector of an enrolment, which the site holds."""

    def crops(self, key: int) -> list[bytes]: ...

    def http(self, request: HttpRequest) -> HttpAnswer: ...


TO_SITE = Calls(
    methods_of(Site, ["sync", "prompts", "elsewhere"]) | methods_of(IdentityService, FOR_A_REQUEST),
    [
        StorageError,
        TwinError,
        results.UnknownCameraError,
        results.NoSuchPersonError,
        results.ChangedError,
    ],
)
TO_DEVICE = Calls(methods_of(Device, ["offer", "embed", "crops", "http"]))
