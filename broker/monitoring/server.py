"""The status page, its metrics and its health check. No request changes the fleet."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router

from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.monitoring.snapshot import Snapshot
from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import is_loopback
from fedprompt.core.workers import Incidents, Supervisor
from fedprompt.site.console import MEDIA_TYPES, static_files
from fedprompt.web.admission import Admission
from fedprompt.web.guard import Guard
from fedprompt.web.server import Listener

DEFAULT_PORT = 9583

_FILES = {
    **{f"/console/{name}": path for name, path in static_files().items()},
    **{f"/{name}": path for name, path in static_files(Path(__file__).parent).items()},
    "/": Path(__file__).with_name("index.html"),
}


def listen(host: str, port: int | None) -> Listener:
    """Take the page's port. Without one, take the usual one, or any if that is in use."""
    name, flags = "status page", "--status-host or --status-port"
    if port is None:
        with suppress(FedPromptError):
            return Listener(host, DEFAULT_PORT, name, flags)
    return Listener(host, port or 0, name, flags)


@contextmanager
def serving_status(
    listener: Listener, token: str | None, snapshot: Callable[[], Snapshot], supervisor: Supervisor
) -> Iterator[None]:
    """Answer requests from the latest snapshot, until the block ends."""
    errors = Incidents(supervisor.worker("status requests"))

    def answer(request: Request) -> Response:
        try:
            return _respond(request.scope["path"], snapshot, supervisor)
        except Exception as error:
            errors.note(error, time.monotonic())
            return PlainTextResponse("See the aggregator's log.\n", 500)

    is_open = not (token or is_loopback(listener.host))  # by --allow-unauthenticated
    routes = Admission(Router([Route("/{path:path}", answer)]))
    app = Guard(routes, token, is_public=lambda _: is_open, takes_password=True)
    with listener.serving(app, supervisor, chore=lambda: errors.expire(time.monotonic())):
        yield


def _respond(path: str, snapshot: Callable[[], Snapshot], supervisor: Supervisor) -> Response:
    if path in _FILES:
        return Response(_FILES[path].read_bytes(), media_type=MEDIA_TYPES[_FILES[path].suffix])
    if path == "/status.json":
        return Response(snapshot().encode(), media_type="application/json")
    if path == "/metrics":
        return Response(metrics_of(snapshot()), media_type=CONTENT_TYPE_LATEST)
    if path == "/health":
        problems = snapshot().problems
        workers = [asdict(state) for state in supervisor.states()]
        health = {"healthy": not problems, "problems": problems, "workers": workers}
        return Response(json.dumps(health), 503 if problems else 200, media_type="application/json")
    return PlainTextResponse("Try /, /status.json, /metrics or /health.\n", 404)
