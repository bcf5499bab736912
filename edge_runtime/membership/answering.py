"""What a device does for its site: crops, vectors, and requests to its own API."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import quote

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from starlette.types import ASGIApp

from fedprompt.core.errors import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime.crops.embedding import drawn_strangers, from_jpeg, prompts_of
from fedprompt.edge_runtime.membership.following import Follower
from fedprompt.protocol.tracks import Vectors
from fedprompt.site.calls import HttpAnswer, HttpRequest, Offer

ticket: ContextVar[str | None] = ContextVar("ticket", default=None)  # of the request being served


class Answering:
    """The `Device` that a site calls."""

    def __init__(self, follower: Follower, crops: Callable[[int], list[bytes]]) -> None:
        self.crops = crops
        self._follower = follower
        self._api: tuple[BlockingPortal, httpx.AsyncClient] | None = None

    def offer(self, digest: str) -> Offer:
        embedder = self._follower.with_prompts(digest)
        return Offer(prompts_of(embedder), embedder.round or 0, drawn_strangers(embedder))

    def embed(self, digest: str, jpegs: list[bytes]) -> Vectors:
        return unit(self._follower.with_prompts(digest)(map(from_jpeg, jpegs)).mean(0))

    def http(self, request: HttpRequest) -> HttpAnswer:
        if not request.is_for_devices:
            raise FedPromptError("A device answers its site about cameras and pictures alone.")
        if not (api := self._api):
            raise FedPromptError("The device is starting or stopping. Try again.")
        return api[0].call(_ask, api[1], request)

    @contextmanager
    def relaying_to(self, app: ASGIApp) -> Iterator[None]:
        """Answer the site's requests with this app, in memory. No port is opened."""
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        with start_blocking_portal() as portal:
            self._api = portal, httpx.AsyncClient(transport=transport, base_url="http://localhost")
            try:
                yield
            finally:
                self._api = None


async def _ask(client: httpx.AsyncClient, request: HttpRequest) -> HttpAnswer:
    ticket.set(request.ticket)
    answer = await client.request(
        request.method,
        httpx.URL(path=quote(request.path), query=request.query.encode()),
        headers={"content-type": request.content_type} if request.content_type else None,
        content=request.body,
    )
    is_jpeg = answer.headers.get("content-type") == "image/jpeg"
    return HttpAnswer(answer.status_code, is_jpeg, answer.content)
