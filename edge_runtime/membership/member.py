"""A device as a member of a site: it builds the parts, and says how the device is doing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from fedprompt import __version__
from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.crops.embedding import version_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.membership.answering import Answering, ticket
from fedprompt.edge_runtime.membership.following import Follower
from fedprompt.edge_runtime.membership.link import MemberLink
from fedprompt.edge_runtime.membership.uplink import Uplink
from fedprompt.identity.service import IdentityService, LabelledPerson
from fedprompt.protocol.calls import Forwarder
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.mqtt.messages import Gain
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.protocol.sync import MAX_PROBLEMS, MAX_TEXT, DeviceStatus, Shapes
from fedprompt.site.calls import FOR_A_REQUEST, MAX_PEOPLE_ASKED, TO_DEVICE

log = logging.getLogger(__name__)

_CLOCK_IS_WRONG_S = 60.0


@dataclass(frozen=True)
class Condition:
    """What only the whole device knows of itself."""

    cameras: Sequence[CameraHealth]
    problems: Sequence[str]
    warnings: Sequence[str]
    gain: Gain | None
    replayed: tuple[float, float] | None


class Member:
    """Making one joins the gallery to the site. From then on, the site is asked who is who."""

    def __init__(
        self,
        gallery: Gallery,
        address: Address,
        topics: SiteTopics,
        device: str,
        supervisor: Supervisor,
    ) -> None:
        self._gallery = gallery
        self._own = gallery.service
        self._site = topics.site
        self._follower = Follower(gallery.crop_embedder)
        self.answering = Answering(self._follower, self._own.crops)
        self.uplink = Uplink(address, topics, device, supervisor, self._answer)
        self._shapes: dict[str, Shapes] = {}
        self._ready_for: str | None = None  # the next prompts, once their vectors were all sent
        self._own.join(self._site)
        gallery.service = cast(IdentityService, Forwarder(self._call))

    @property
    def problem(self) -> str | None:
        return self._follower.problem

    @property
    def warning(self) -> str | None:
        if abs(shift_s := self.uplink.shift_s) < _CLOCK_IS_WRONG_S:
            return None
        return (
            f"This device's clock is {abs(shift_s):,.0f} s from the site's, which reports go by. "
            "Run NTP on both."
        )

    @contextmanager
    def running(self, condition: Callable[[], Condition]) -> Iterator[None]:
        """Enter it once the gallery is maintained."""
        self._replica = self._own.replica(self.uplink.answers.append)
        with self.uplink.running(self._replica, self._follower, partial(self._status, condition)):
            yield

    def link(self, new_worker: Callable[[str], Worker], footage: Mapping[str, int]) -> MemberLink:
        return MemberLink(self.uplink, self._replica, self._gallery, new_worker, footage)

    def note_shapes(self, camera: str, zones: list[str], lines: list[str], version: str) -> None:
        shapes = Shapes(zones=zones, lines=lines, version=version, ticket=ticket.get())
        self._shapes = self._shapes | {camera: shapes}
        self.uplink.wake()

    def _status(self, condition: Callable[[], Condition]) -> DeviceStatus:
        now, crops = condition(), self._gallery.crop_embedder
        served, gain = crops.live.prompts, now.gain
        if crops.ready_for != self._ready_for:
            self._ready_for = None if self._replica.waiting() else crops.ready_for
        cameras = {own.name for own in now.cameras}
        problems = [
            text for text in now.problems if text != self.problem
        ]  # the site says so itself
        return DeviceStatus(
            version=__version__,
            engine=crops.live.engine.partition(" (")[0],
            fingerprint=crops.live.bundle.manifest.fingerprint,
            serves=version_of(crops.live),
            round=served.header.round if served else 0,
            gain=gain.tuned - gain.untuned - gain.margin if gain else None,
            matching=version_of(crops.matching),
            ready_for=self._ready_for,
            replayed=now.replayed,
            cameras=list(now.cameras),
            shapes={name: own for name, own in self._shapes.items() if name in cameras},
            problems=[text[:MAX_TEXT] for text in problems[:MAX_PROBLEMS]],
            warnings=[text[:MAX_TEXT] for text in now.warnings[:MAX_PROBLEMS]],
        )

    def _answer(self, request: bytes) -> bytes:
        return TO_DEVICE.reply_to(
            request, lambda method, _, arguments: getattr(self.answering, method)(**arguments)
        )

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Stand for the gallery's service, and pass on what only the site can answer."""
        if method in FOR_A_REQUEST:
            return self.uplink.call(method, *args, context=(ticket.get(),))
        result = getattr(self._own, method)(*args, **kwargs)
        return self._with_other_views(result) if method == "labelled_people" else result

    def _with_other_views(self, people: list[LabelledPerson]) -> list[LabelledPerson]:
        """Add how other devices saw them, so that a box with one camera learns across cameras."""
        numbers = [own.person.number for own in people if own.person.number > 0]
        views = defaultdict(list)
        if numbers:
            self.uplink.await_first_contact()
        try:
            for start in range(0, len(numbers), MAX_PEOPLE_ASKED):
                for view in self.uplink.site.elsewhere(numbers[start : start + MAX_PEOPLE_ASKED]):
                    views[view.person].append(view)
        except FedPromptError as error:
            log.info("%s Learning from this device's own cameras alone.", error)
        width = self._gallery.crop_embedder.live.width
        return [
            replace(
                own,
                proxies={
                    view.sighting_of(own.person): view.vector
                    for view in views[own.person.number]
                    if view.vector.shape == (width,)
                },
            )
            for own in people
        ]
