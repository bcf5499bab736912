"""How much work a server takes on at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUESTS = 32  # being answered at once, apart from health
MAX_BODY_BYTES = 8 * 2**20
MAX_JSON_BYTES = 2**20
MAX_HELD_BYTES = 64 * 2**20  # of all bodies together
PICTURES_AT_ONCE = 2

_HEALTH_PATHS = ("/v1/health", "/health")  # a device's, and the aggregator's


class _RefusedError(Exception):
    """A request that is answered without being run."""

    def __init__(self, status: int, detail: str) -> None:
        headers = {"Retry-After": "1"} if status in (429, 503) else None
        self.response = JSONResponse({"detail": detail}, status, headers)


class _Queue:
    """Requests of one kind: a few run, some wait, and the rest are refused."""

    def __init__(self, kind: str, at_once: int, status: int) -> None:
        self._kind = kind
        self._status = status
        self._running = anyio.Semaphore(at_once)
        self._length = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._length >= MAX_REQUESTS:
            detail = f"The server is busy with {MAX_REQUESTS} {self._kind}. Try again in a second."
            raise _RefusedError(self._status, detail)
        self._length += 1
        try:
            async with self._running:
                yield
        finally:
            self._length -= 1


class Admission:
    """Middleware that reads each body within limits, and then runs the request in its turn.

    A request queues only once it is whole, so a client that stalls holds nobody's place.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._pictures = _Queue("pictures", PICTURES_AT_ONCE, 429)
        self._others = _Queue("requests", MAX_REQUESTS, 503)
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _HEALTH_PATHS:
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        is_json = "json" in request.headers.get("content-type", "").lower()
        try:
            async with self._body(request, MAX_JSON_BYTES if is_json else MAX_BODY_BYTES) as body:
                queue = self._pictures if body and not is_json else self._others
                async with queue.turn():
                    await self._app(scope, _replaying(body, receive), send)
        except _RefusedError as refused:
            await refused.response(scope, receive, send)
        except ClientDisconnect:
            await _RefusedError(400, "The body was cut short.").response(scope, receive, send)

    @asynccontextmanager
    async def _body(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        pieces = []
        size = 0
        try:
            async for piece in request.stream():
                if size + len(piece) > limit:
                    raise _RefusedError(413, f"The limit is {limit:,} bytes. Send less.")
                if self._held_bytes + len(piece) > MAX_HELD_BYTES:
                    raise _RefusedError(429, "Too much is being uploaded. Try again in a second.")
                self._held_bytes += len(piece)
                size += len(piece)
                pieces.append(piece)
            pieces = [b"".join(pieces)]  # rebound, so that it is held only once
            yield pieces[0]
        finally:
            self._held_bytes -= size


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
