"""A site on loopback, from the real programs: a broker, the site with its console, and devices."""

import http.client
import json
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

from fedprompt.broker.monitoring.snapshot import SNAPSHOT, read_snapshot
from fedprompt.broker.transport.embedded import embedded_broker, free_port
from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import usable_cores
from fedprompt.demo.processes import Processes
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.web.guard import read_token
from fedprompt.web.server import TOKEN_VARIABLE, Listener

log = logging.getLogger(__name__)

Cameras: TypeAlias = Mapping[str, Mapping[str, Any]]  # each one's table in a config file

_NAME = "demo"
_USUAL_PORT = 8000
_POLL_S = 0.5
_ANSWER_S = 10.0
_NOBODY_TUNES_S = 20.0  # after which no round is waited for


def console_port(wanted: int | None) -> int:
    """Return that port if it is free. Without one, return the usual one, or else any."""
    try:
        with Listener(LOOPBACK, wanted or _USUAL_PORT, "console", "--port"):
            return wanted or _USUAL_PORT
    except FedPromptError:
        if wanted:
            raise
        return free_port()


@dataclass(frozen=True)
class Site:
    """A running site. Its state and that of its devices are kept in `folder`."""

    bundle: Path
    folder: Path
    logs: Path
    port: int
    broker: str
    program: Processes

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @contextmanager
    def devices(self, cameras_of: Mapping[str, Cameras], *flags: object) -> Iterator[Processes]:
        """Run these devices. Recordings play at their own pace, and all begin now."""
        paced = {"real-time": True, "start": datetime.now().astimezone().isoformat()}
        threads = max(1, usable_cores() // len(cameras_of))
        join = ["--site", _NAME, "--site-mqtt", self.broker, "--threads", threads]
        with Processes(self.logs, is_quiet=True) as devices:
            for name, cameras in cameras_of.items():
                tables = {
                    camera: {**own, **paced} if isinstance(own["source"], Path) else own
                    for camera, own in cameras.items()
                }
                config = self.folder / f"{name}.toml"
                settings = {"id": name, "bundle": self.bundle, "events": events_of(name)}
                config.write_text("".join(_toml(settings | {"cameras": tables})), "utf-8")
                devices.start(name, "edge_runtime", ["run", "--config", config, *join, *flags])
            try:
                yield devices
            except BaseException:
                devices.kill()  # Ctrl-C stops the site too, which they would wait for
                raise

    def await_cameras(self, devices: Processes, count: int) -> None:
        """Wait until the console lists so many cameras."""
        while len(self.get("cameras") or ()) < count:
            self.pause(devices)

    def await_end(self, devices: Processes, seconds: float = math.inf) -> None:
        """Wait until every recording has ended, or for so long at most."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if (cameras := self.get("cameras")) and all(own["ended"] for own in cameras):
                return
            self.pause(devices)

    def learn(self, devices: Processes, rounds: int, state: Path) -> None:
        """Run an aggregator for the devices, until its last round."""
        run = ["--rounds", rounds, "--keep-rounds", rounds + 1, "--state", state]
        with Processes(self.logs, is_quiet=True) as aggregator:
            serve = ["serve", "--bundle", self.bundle, "--mqtt", self.broker, *run]
            aggregator.start("aggregator", "fedprompt", serve)
            tuned_at = time.monotonic()
            while aggregator.are_running:
                self.pause(devices)
                seen = read_snapshot(state) if (state / SNAPSHOT).exists() else None
                if not seen or seen.round or {own.part for own in seen.devices} != {"serves only"}:
                    tuned_at = time.monotonic()
                elif time.monotonic() - tuned_at > _NOBODY_TUNES_S:
                    raise FedPromptError(
                        "The devices told too few people apart to learn from them. "
                        "Use more people, or a --backbone that was trained for ReID."
                    )
            aggregator.check()

    def pause(self, devices: Processes) -> None:
        """Wait a moment, and raise if a program has failed."""
        time.sleep(_POLL_S)
        self.program.check()
        devices.check()

    def get(self, route: str) -> Any:
        """Ask the site's API. None is no answer, as while it starts."""
        token = read_token(None, TOKEN_VARIABLE)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection = http.client.HTTPConnection(LOOPBACK, self.port, _ANSWER_S)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", f"/v1/{route}", headers=headers)
            if (answer := connection.getresponse()).status == http.client.OK:
                return json.load(answer)
        return None


@contextmanager
def open_site(bundle: Path, folder: Path, logs: Path, port: int) -> Iterator[Site]:
    with embedded_broker(free_port()) as broker, Processes(logs, is_quiet=True) as program:
        place = ["--name", _NAME, "--mqtt", broker, "--state", folder / "site", "--api", port]
        program.start("site", "fedprompt", ["site", *place])
        yield Site(bundle.resolve(), folder, logs, port, str(broker), program)


def events_of(device: str) -> str:
    """The name of a device's file of events, in the site's folder."""
    return f"{device}.events.jsonl"


def _toml(table: Mapping[str, Any], keys: Sequence[str] = ()) -> Iterator[str]:
    """Write each value on a line, under its dotted key."""
    for key, value in table.items():
        path = [*keys, json.dumps(key, ensure_ascii=False)]
        if isinstance(value, Mapping):
            yield from _toml(value, path)
        else:
            text = json.dumps(value, ensure_ascii=False, default=str).replace("${", "$${")
            yield f"{'.'.join(path)} = {text}\n"
