"""What each route of the status page answers. Nothing here changes the fleet."""

import json
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from importlib.resources import files
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST

from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.monitoring.snapshot import Snapshot
from fedprompt.core.workers import Supervisor

_JSON = "application/json"
_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


class Response(NamedTuple):
    """The answer to one HTTP request."""

    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def respond(path: str, snapshot: Callable[[], Snapshot], supervisor: Supervisor) -> Response:
    if path in _FILES:
        name, content_type = _FILES[path]
        return Response(HTTPStatus.OK, (files(__package__) / name).read_bytes(), content_type)
    if path == "/status.json":
        return Response(HTTPStatus.OK, snapshot().encode(), _JSON)
    if path == "/metrics":
        return Response(HTTPStatus.OK, metrics_of(snapshot()), CONTENT_TYPE_LATEST)
    if path == "/health":
        problems = snapshot().problems
        workers = [asdict(state) for state in supervisor.states()]
        health = {"healthy": not problems, "problems": problems, "workers": workers}
        status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        return Response(status, json.dumps(health).encode(), _JSON)
    return Response(HTTPStatus.NOT_FOUND, b"Try /, /status.json, /metrics or /health.\n")
