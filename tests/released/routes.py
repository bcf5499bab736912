"""The HTTP routes that a device, a site and an aggregator have, as lines of the public surface."""

import tempfile
from functools import cache
from http import HTTPStatus
from pathlib import Path

import httpx
from fastapi import FastAPI

from fedprompt.broker.monitoring.server import _respond
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.site.relay import add_device_routes

_FIRST = Path(__file__).parent / "v1" / "fedbprompt"


def device_routes():
    return _routes_of(_device_schema())


def site_routes():
    """Those on its devices. It shares the ones on people with a lone device."""
    add_device_routes(app := FastAPI(), None, None, None, Supervisor(), list)
    return (f"site {line}" for line in _routes_of(app.openapi()))


def _routes_of(schema):
    for path, methods in schema["paths"].items():
        for method, own in methods.items():
            yield (route := f"{method.upper()} {path}")
            queries = (one["name"] for one in own.get("parameters", ()) if one["in"] == "query")
            yield from (f"{route} takes ?{name}" for name in queries)
            bodies = {"takes": own.get("requestBody", {}), "gives": own["responses"].get("200", {})}
            for verb, body in bodies.items():
                shape = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from (f"{route} {verb} {key}" for key in _keys(shape, schema))


def aggregator_routes():
    for path in ("/", "/status.json", "/metrics", "/health"):
        answer = _respond(path, lambda: read_snapshot(_FIRST / "aggregator"), Supervisor())
        if answer.status_code != HTTPStatus.NOT_FOUND:
            yield f"aggregator GET {path}"


@cache
def _device_schema():
    with tempfile.TemporaryDirectory() as state:
        config = DeviceConfig(bundle=_FIRST / "bundle", state=state, api="0", engine="cpu")
        with DeviceApp(config) as app, httpx.Client(base_url=app.api_url, trust_env=False) as api:
            return api.get("/openapi.json").json()


def _keys(shape, schema):
    """At any depth, joined by dots."""
    if "$ref" in shape:
        shape = schema["components"]["schemas"][shape["$ref"].rpartition("/")[2]]
    for name, own in shape.get("properties", {}).items():
        yield name
        yield from (f"{name}.{inner}" for inner in _keys(own, schema))
    for part in (*shape.get("anyOf", ()), *([shape["items"]] if "items" in shape else ())):
        yield from _keys(part, schema)
