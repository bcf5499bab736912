"""A site's counts and its cameras' health, as entities that Home Assistant finds over MQTT.

The site is one of Home Assistant's devices, and each camera another. Each has a discovery message
that lists its entities, and each entity has a topic under the site's public/. All are retained, so
Home Assistant may start at any time, and repeated, as a broker may restart without them. Nothing
here holds a person's name, number or vector.
"""

import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fedprompt import __version__
from fedprompt.analytics.occupancy import Occupancy
from fedprompt.analytics.types import Report
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.mqtt.link import Message
from fedprompt.protocol.mqtt.topics import SiteTopics

UPDATE_S = 5.0
REPEAT_S = 60.0

_EXPIRES_AFTER_S = 180  # without a repeat, an entity turns unavailable
_REPORT_EVERY_S = 15.0  # at most
_REPORT_CPU_SHARE = 0.02  # of one core, so a busy day's totals are renewed less often

_PEOPLE_NOW = {"platform": "sensor", "state_class": "measurement", "icon": "mdi:account-group"}
# Not total_increasing, which would take a count that a revision has lowered for a new day's.
_DAILY_TOTAL = {
    "platform": "sensor",
    "state_class": "total",
    "last_reset_value_template": "{{ value_json.since }}",
    "icon": "mdi:counter",
}
_DWELL = {"platform": "sensor", "device_class": "duration", "unit_of_measurement": "s"}
_STATUS = {"platform": "binary_sensor", "payload_on": "True", "payload_off": "False"}
_CONNECTED = _STATUS | {"device_class": "connectivity", "entity_category": "diagnostic"}
_PROBLEM = _STATUS | {"device_class": "problem", "entity_category": "diagnostic"}
_FRAME_RATE = {"platform": "sensor", "unit_of_measurement": "fps", "entity_category": "diagnostic"}


@dataclass(frozen=True)
class _Entity:
    """One sensor of the site, or of one of its cameras."""

    camera: str | None
    path: tuple[str, ...]  # the last levels of its topic
    name: str
    settings: Mapping[str, Any]
    value: float | None  # None is unknown

    @property
    def kind(self) -> str:
        """Its topic, below the site's public/."""
        levels = self.path if self.camera is None else ("cameras", self.camera, *self.path)
        return "/".join(quote(level, safe="") for level in levels)


def last_will(topics: SiteTopics) -> Message:
    """What the broker is to say for a site that it has lost."""
    return Message(topics.public("availability"), b"offline", is_retained=True)


class HomeAssistant:
    """Keeps Home Assistant up to date with one site.

    `publish` sends a retained message, and may lose it. `cameras` gives the health of those that
    the site hears of, under the names that its reports use.
    """

    def __init__(
        self,
        topics: SiteTopics,
        publish: Callable[[str, bytes], None],
        service: IdentityService,
        cameras: Callable[[], Mapping[str, CameraHealth]],
    ) -> None:
        self._topics = topics
        self._publish = publish
        self._service = service
        self._cameras = cameras
        self._will = last_will(topics)
        self._sent: dict[str, bytes] = {}
        self._repeat_at = -math.inf
        self._report: Report | None = None
        self._report_at = -math.inf
        # These stay once they are known, as Home Assistant would lose a user's settings for them.
        self._known_cameras: set[str] = set()
        self._known_zones: set[tuple[str, str]] = set()
        self._known_lines: set[tuple[str, str]] = set()

    @contextmanager
    def running(self, supervisor: Supervisor) -> Iterator[None]:
        """Publish until the block ends, and then say that the site is offline."""

        def step(worker: Worker) -> None:
            self.update(time.monotonic())
            worker.recovered()
            worker.rest(UPDATE_S)

        try:
            with supervisor.running("Home Assistant", step):
                yield
        finally:
            self._publish(self._will.topic, self._will.payload)

    def repeat_soon(self) -> None:
        """Have the next update send everything, as after a new connection. Safe from any thread."""
        self._repeat_at = -math.inf

    def update(self, now: float) -> None:
        """Publish what has changed, and everything once a minute."""
        report = self._todays_report(now)
        occupancy = self._service.occupancy()
        entities = [
            *_site_entities(report, occupancy),
            *self._camera_entities(),
            *self._zone_entities(report, occupancy),
            *self._line_entities(report),
        ]
        messages = dict(self._discoveries(entities))
        for entity in entities:
            since = {"since": report.since} if entity.settings is _DAILY_TOTAL else {}
            messages[self._topics.public(entity.kind)] = _encoded({"value": entity.value} | since)
        messages[self._will.topic] = b"online"
        if now >= self._repeat_at:
            self._repeat_at, self._sent = now + REPEAT_S, {}
        for topic, payload in messages.items():
            if self._sent.get(topic) != payload:
                self._publish(topic, payload)
        self._sent = messages

    def _todays_report(self, now: float) -> Report:
        if self._report is None or now >= self._report_at:
            began = time.thread_time()
            self._report = self._service.report("today")
            cost_s = time.thread_time() - began
            self._report_at = now + max(_REPORT_EVERY_S, cost_s / _REPORT_CPU_SHARE)
        return self._report

    def _camera_entities(self) -> Iterator[_Entity]:
        cameras = dict(self._cameras())
        self._known_cameras.update(cameras)
        for camera in sorted(self._known_cameras):
            health = cameras.get(camera)
            is_connected = bool(health and health.connected)
            finds_nobody = health.finds_nobody if health else None
            fps = round(health.fps) if health else None
            yield _Entity(camera, ("connected",), "Connected", _CONNECTED, is_connected)
            yield _Entity(camera, ("finds-nobody",), "Finds nobody", _PROBLEM, finds_nobody)
            yield _Entity(camera, ("frame-rate",), "Frame rate", _FRAME_RATE, fps)

    def _zone_entities(self, report: Report, occupancy: Occupancy) -> Iterator[_Entity]:
        zones = {(own.camera, own.zone): own for own in report.zones}
        self._known_zones.update(zones, occupancy.zones)
        for camera, zone in sorted(self._known_zones):
            today = zones.get((camera, zone))
            for key, name, settings, value in (
                ("occupancy", "occupancy", _PEOPLE_NOW, occupancy.zones.get((camera, zone), 0)),
                ("visits", "visits today", _DAILY_TOTAL, today.visits if today else 0),
                ("dwell", "median dwell today", _DWELL, today.median_dwell_s if today else None),
            ):
                yield _Entity(camera, ("zones", zone, key), f"{zone} {name}", settings, value)

    def _line_entities(self, report: Report) -> Iterator[_Entity]:
        lines = {(own.camera, own.line): (own.crossed_in, own.crossed_out) for own in report.lines}
        self._known_lines.update(lines)
        for camera, line in sorted(self._known_lines):
            for way, count in zip(("in", "out"), lines.get((camera, line), (0, 0)), strict=True):
                name = f"{line} {way} today"
                yield _Entity(camera, ("lines", line, way), name, _DAILY_TOTAL, count)

    def _discoveries(self, entities: list[_Entity]) -> Iterator[tuple[str, bytes]]:
        """One message for the site and one for each camera, so that none outgrows a broker."""
        topics = self._topics
        components: dict[str | None, dict[str, Any]] = {}
        for entity in entities:
            key = _digest(entity.kind)
            components.setdefault(entity.camera, {})[key] = {
                **entity.settings,
                "name": entity.name,
                "unique_id": f"{topics.node_id}_{key}",
                "state_topic": topics.public(entity.kind),
                "value_template": "{{ value_json.value }}",
                "expire_after": _EXPIRES_AFTER_S,
            }
        for camera, own in components.items():
            device = {"identifiers": topics.node_id, "name": topics.site, "model": "Site"}
            if camera is not None:
                device = {
                    "identifiers": f"{topics.node_id}_{_digest(camera)}",
                    "name": f"{topics.site} {camera}",
                    "model": "Camera",
                    "via_device": topics.node_id,
                }
            discovery = {
                "device": device | {"manufacturer": "fedprompt"},
                "origin": {"name": "fedprompt", "sw_version": __version__},
                "availability_topic": self._will.topic,
                "components": own,
            }
            part = "site" if camera is None else _digest(camera)
            yield topics.discovery(part), _encoded(discovery)


def _site_entities(report: Report, occupancy: Occupancy) -> Iterator[_Entity]:
    yield _Entity(None, ("occupancy",), "Occupancy", _PEOPLE_NOW, occupancy.people)
    yield _Entity(None, ("people",), "People today", _DAILY_TOTAL, report.people)
    yield _Entity(None, ("visits",), "Visits today", _DAILY_TOTAL, report.visits)
    yield _Entity(None, ("dwell",), "Median dwell today", _DWELL, report.median_dwell_s)


def _digest(name: str) -> str:
    """An id for any name, in the few characters that Home Assistant allows."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _encoded(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()
