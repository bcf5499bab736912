"""A site's routes for what only its devices have: cameras, an engine and a detector."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor, WorkerState
from fedprompt.identity.roster import DeviceState
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.exchange import NoAnswerError
from fedprompt.site.calls import PICTURE_PATHS, Device, HttpAnswer, HttpRequest
from fedprompt.site.devices import Devices, Presence

_NO_FRAME: dict[str, Any] = {"time": None, "width": None, "height": None, "tracks": []}
_ASKED_AT_ONCE = 16

Reach = Callable[[Presence, float], Device]  # with the seconds to wait for an answer

_LIST_S = 1.0
_CAMERA_S = 2.5
_PICTURE_S = 30.0


@dataclass(frozen=True)
class SiteHealth:
    """Whether the site and all of its devices do their jobs, and if not, why."""

    healthy: bool
    problems: list[str]
    workers: list[WorkerState]
    warnings: list[str]


def add_device_routes(
    app: FastAPI,
    service: IdentityService,
    devices: Devices,
    reach: Reach,
    supervisor: Supervisor,
    problems: Callable[[], list[str]],
) -> None:
    @app.exception_handler(NoAnswerError)
    def explain(_: Request, error: NoAnswerError) -> JSONResponse:
        return JSONResponse({"detail": f"{error} Try again when it is back."}, 504)

    @app.get("/v1/health", responses={503: {"model": SiteHealth}})
    def health(response: Response) -> SiteHealth:
        found = problems()
        response.status_code = 503 if found else 200
        return SiteHealth(not found, found, supervisor.states(), devices.warnings())

    @app.get("/v1/devices")
    def list_devices() -> list[DeviceState]:
        """Each device, with the erasures that it has yet to confirm."""
        return devices.states()

    @app.get("/v1/cameras")
    def list_cameras() -> list[dict[str, Any]]:
        """Every device's cameras, as DEVICE/CAMERA. Those of one that does not answer are down."""
        cameras = {
            name: own.model_dump() | _NO_FRAME | {"name": name, "connected": False}
            for name, own in devices.cameras().items()
        }
        with ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
            for answered in pool.map(cameras_of, devices.connected()):
                cameras |= answered
        return list(cameras.values())

    def cameras_of(device: Presence) -> dict[str, dict[str, Any]]:
        with suppress(FedPromptError, ValueError, KeyError, TypeError):
            answer = reach(device, _LIST_S).http(HttpRequest(method="GET", path="/v1/cameras"))
            named = (_renamed(device, own) for own in json.loads(answer.body))
            return {own["name"]: own for own in named}
        return {}

    @app.api_route(
        "/v1/cameras/{rest:path}", methods=["GET", "PUT", "DELETE"], include_in_schema=False
    )
    async def camera(rest: str, request: Request) -> Response:
        owners = [own for own in devices.everyone() if rest.startswith(f"{own.name}/")]
        if not owners:
            raise HTTPException(404, "The site has no such camera. See /v1/cameras.")
        device = max(owners, key=lambda own: (own.is_connected, len(own.name)))
        if not device.is_connected:
            raise NoAnswerError(f"{device.name} is out of reach.")
        path = f"/v1/cameras/{rest.removeprefix(f'{device.name}/')}"
        answer = await relayed(request, path, device, _CAMERA_S)
        if answer.status == 200 and path.endswith("/view"):
            return JSONResponse(_renamed(device, json.loads(answer.body)))
        return _response(answer)

    async def picture(request: Request) -> Response:
        """As on a device. One of the site's embeds the picture, and keeps nothing of it."""
        matching = service.matching()
        wanted = matching and (matching.fingerprint, matching.prompts)
        for device in devices.connected():
            if device.status and (device.status.fingerprint, device.status.matching) == wanted:
                answer = await relayed(request, request.url.path, device, _PICTURE_S)
                return _response(answer)
        raise NoAnswerError("No device is there to look at the picture.")

    for path in PICTURE_PATHS:
        app.post(path, operation_id=f"post{path.replace('/', '_')}")(picture)

    async def relayed(request: Request, path: str, device: Presence, wait_s: float) -> HttpAnswer:
        ticket = None
        if request.method != "GET":
            ticket = devices.new_ticket(device.name, may_enrol=path.startswith("/v1/people"))
        onward = HttpRequest(
            method=request.method,
            path=path,
            query=request.url.query,
            content_type=request.headers.get("content-type"),
            body=await request.body(),
            ticket=ticket,
        )
        return await run_in_threadpool(reach(device, wait_s).http, onward)


def _renamed(device: Presence, camera: dict[str, Any]) -> dict[str, Any]:
    return camera | {"name": device.member.camera(camera["name"])}


def _response(answer: HttpAnswer) -> Response:
    """A device never chooses the type, so it cannot serve a page or a script as the site."""
    media_type = "image/jpeg" if answer.is_jpeg else "application/json"
    return Response(answer.body, answer.status, media_type=media_type)
