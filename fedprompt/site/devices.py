"""A site's devices while it runs: taking their reports, and knowing how each is doing."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cachetools import TTLCache

from fedprompt.analytics.visits import LONGEST_WALK_S
from fedprompt.core.errors import FedPromptError
from fedprompt.identity.actors import Actor, acting, current_actor
from fedprompt.identity.hosting import Host, Member
from fedprompt.identity.roster import DeviceState, encoded_status, state_of, status_of
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.sync import HEARTBEAT_S, DeviceStatus, Reply, Report, Shapes
from fedprompt.site.calls import TwinError

log = logging.getLogger(__name__)

AWAY_AFTER_S = 3 * HEARTBEAT_S

_SAVED_EVERY_S = 600.0  # when a device was last heard
_TICKETS = 1024
_TICKET_FOR_S = 60.0


@dataclass
class Presence:
    """A device as it was last heard."""

    member: Member
    status: DeviceStatus | None
    instance: str | None = None
    heard_at: float = -math.inf  # on the monotonic clock, like the next two
    saved_at: float = -math.inf
    twin_at: float = -math.inf  # when another with its id was last refused
    told_through: int = 0
    has_replayed: bool = False  # its files have ended, and all of them is here

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self.heard_at < AWAY_AFTER_S


@dataclass(frozen=True)
class _Ticket:
    """Who made a request that a device is serving, and how far it may go in their name."""

    actor: Actor
    may_enrol: bool


class Devices:
    """Safe from any thread. `width` gives that of the site's vectors, once it has its prompts."""

    def __init__(
        self, service: IdentityService, host: Host, width: Callable[[], int | None]
    ) -> None:
        self._service = service
        self._host = host
        self._width = width
        self._known = {own.number: Presence(own, status_of(own)) for own in host.members()}
        self._admitting = threading.Lock()
        self._waiting: list[tuple[Presence, Report, Future[Reply]]] = []
        self._storing = threading.Lock()
        self._shapes: dict[str, Shapes] = {}
        self._tickets: TTLCache[tuple[str, str | None], _Ticket] = TTLCache(_TICKETS, _TICKET_FOR_S)

    def everyone(self) -> list[Presence]:
        return sorted(self._known.copy().values(), key=lambda own: own.name)

    def connected(self) -> list[Presence]:
        return [own for own in self.everyone() if own.is_connected]

    def named(self, name: str) -> Presence:
        for own in self.connected():
            if own.name == name:
                return own
        raise FedPromptError(f"The device {name!r} has yet to report to this site.")

    def holder_of(self, key: int) -> Presence | None:
        return self._known.get(self._host.holder_of(key) or 0)

    def sync(self, name: str, report: Report) -> Reply:
        device = self._admit(name, report)
        stored = Future[Reply]()
        self._waiting.append((device, report, stored))
        with self._storing:  # whoever comes first stores for all who wait
            if not stored.done():
                self._store([self._waiting.pop(0) for _ in range(len(self._waiting))])
        reply = stored.result()
        has_ended = all(camera.ended for camera in report.status.cameras)
        device.has_replayed = has_ended and reply.has_taken and report.batch.is_all
        if report.settles and reply.has_taken:
            reply = replace(reply, awaits=self._still_replaying(report.status))
            if not reply.awaits:
                self._service.review(settles=True)
        reply = self._host.with_news_for(device.member, reply)
        device.told_through = reply.told_through
        device.heard_at = -math.inf if report.is_leaving else time.monotonic()
        return reply

    def with_news(self) -> list[str]:
        """Name those who would hear something new if they reported now."""
        newest = self._host.newest_news()
        last_erasure = self._host.last_erasure()
        return [
            own.name
            for own in self.connected()
            if newest.get(own.member.number, 0) > own.told_through
            or own.member.erased_through < last_erasure
        ]

    def states(self) -> list[DeviceState]:
        last_erasure = self._host.last_erasure()
        return [
            replace(
                state_of(own.member, last_erasure),
                connected=own.is_connected,
                problem=" ".join(self._problems_of(own)) or None,
            )
            for own in self.everyone()
        ]

    def problems(self) -> list[str]:
        return [f"{own.name}: {text}" for own in self.everyone() for text in self._problems_of(own)]

    def warnings(self) -> list[str]:
        heard = [(own.name, own.status) for own in self.connected() if own.status]
        return [f"{name}: {text}" for name, status in heard for text in status.warnings]

    def cameras(self, *, only_heard: bool = False) -> dict[str, CameraHealth]:
        """Give each by the site's name for it. Those of a device that is away are down."""
        cameras = {}
        for own in sorted(self.everyone(), key=lambda own: own.is_connected):
            down = {} if own.is_connected else {"connected": False, "fps": 0.0}
            if own.status and (own.is_connected or not only_heard):
                for camera in own.status.cameras:
                    cameras[own.member.camera(camera.name)] = camera.model_copy(update=down)
        return dict(sorted(cameras.items()))

    def forget_retired(self) -> None:
        with self._admitting:
            numbers = {own.number for own in self._host.members()}
            self._known = {number: own for number, own in self._known.items() if number in numbers}

    def new_ticket(self, device: str, *, may_enrol: bool) -> str:
        """Make a token that stands for the present actor, for that device to give back."""
        ticket = secrets.token_hex(16)
        with self._admitting:
            self._tickets[device, ticket] = _Ticket(current_actor(), may_enrol)
        return ticket

    @contextmanager
    def acting_for(self, device: str, ticket: str | None, method: str) -> Iterator[None]:
        """A viewer's search must not let a device enrol someone in that viewer's name."""
        given = self._ticket(device, ticket)
        if not given or (method == "enrol" and not given.may_enrol):
            raise FedPromptError("Search and enrol through the site's console or API.")
        with acting(*given.actor):
            yield

    def _still_replaying(self, ended: DeviceStatus) -> list[str]:
        """Name those whose files are within the same time. Their tracks may yet change its ids."""
        since, until = ended.replayed or (math.inf, -math.inf)
        return [
            own.name
            for own in self.connected()
            if own.status
            and own.status.replayed
            and not own.has_replayed
            and since - LONGEST_WALK_S <= own.status.replayed[1] <= until + LONGEST_WALK_S
        ]

    def _ticket(self, device: str, ticket: str | None) -> _Ticket | None:
        with self._admitting:
            return self._tickets.get((device, ticket))

    def _admit(self, name: str, report: Report) -> Presence:
        with self._admitting:
            namesakes = [own for own in self._known.values() if own.name == name]
            for own in namesakes:
                # A device that was killed and started again waits here for a few seconds.
                if own.is_connected and own.instance != report.instance:
                    own.twin_at = time.monotonic()
                    raise TwinError(
                        f"Another device with the id {name!r} is at this site, or has only just "
                        "stopped. If there are two, give each its own --id."
                    )
            device = next((own for own in namesakes if own.member.gallery == report.gallery), None)
            if device is None:
                device = Presence(self._host.admit(name, report.gallery), None)
                self._known[device.member.number] = device
            if not device.is_connected:
                log.info("%s is here", name)
                device.twin_at = -math.inf
            device.instance = report.instance
            device.heard_at = time.monotonic()
            return device

    def _store(self, group: list[tuple[Presence, Report, Future[Reply]]]) -> None:
        has_tracks = any(report.batch.tracks for _, report, _ in group)
        try:
            with self._host.together(is_urgent=not has_tracks):
                taken_in = [self._take(device, report) for device, report, _ in group]
        except Exception as error:
            if len(group) == 1:
                group[0][2].set_exception(error)
            for one in group if len(group) > 1 else []:  # so that one report fails no other
                self._store([one])
            return
        for (device, report, stored), (member, reply) in zip(group, taken_in, strict=True):
            device.member = member
            try:
                self._note_status(device, report.status)
            finally:
                stored.set_result(reply)

    def _take(self, device: Presence, report: Report) -> tuple[Member, Reply]:
        return self._host.take(device.member, report, self._width())

    def _note_status(self, device: Presence, status: DeviceStatus) -> None:
        """Store what has to be known of it while it is away."""
        device.status = status
        lasting = encoded_status(status)
        is_due = time.monotonic() - device.saved_at > _SAVED_EVERY_S
        device.member = replace(device.member, heard_at=time.time())
        try:
            if is_due or lasting != device.member.status:
                self._host.save(member := replace(device.member, status=lasting))
                device.member, device.saved_at = member, time.monotonic()
                self._service.note_cameras(list(self.cameras()))
            for camera, shapes in status.shapes.items():
                if self._shapes.get(camera := device.member.camera(camera)) != shapes:
                    given = self._ticket(device.name, shapes.ticket)
                    with acting(*given.actor) if given else acting("config"):
                        self._service.note_shapes(
                            camera, shapes.zones, shapes.lines, shapes.version
                        )
                    self._shapes[camera] = shapes
        except FedPromptError:
            pass  # the gallery reports it, and the next report tries again

    def _problems_of(self, device: Presence) -> Iterator[str]:
        status, matching = device.status, self._service.matching()
        if not (status and device.is_connected):
            yield "It is out of reach. Its tracks wait on it. If it is gone for good, retire it."
            return
        if time.monotonic() - device.twin_at < AWAY_AFTER_S:
            yield "A second device has the same id, and is refused. Give each its own --id."
        if matching and status.fingerprint != matching.fingerprint:
            yield (
                "It cannot follow the site's prompts, as it has another bundle, so each of its "
                "tracks counts as a new person. Give all devices the same --bundle."
            )
        yield from status.problems
        yield from (f"Its camera {own.name} is down." for own in status.cameras if own.is_down)
