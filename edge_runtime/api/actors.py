"""Whom the audit log names for a request."""

from starlette.types import ASGIApp, Receive, Scope, Send

from fedprompt.identity import audit


class Actors:
    """Middleware that puts whatever a request does down to its client's address."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = scope.get("client")
        address = client[0][:64] if client else None  # a proxy may have set it
        audit.act_as("api", address)  # each request is a task of its own
        await self._app(scope, receive, send)
