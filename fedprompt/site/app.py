"""A whole site: one gallery for the tracks of many devices, with its console and its events."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, cast

from fedprompt.core.durations import parse_duration
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.files import check_writable, exclusive_folder
from fedprompt.core.rotation import Rotation
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.identity.access import Access
from fedprompt.identity.limits import GALLERY, parse_budget
from fedprompt.protocol.calls import Context, Forwarder
from fedprompt.protocol.events import Alerted
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.exchange import Exchange, NoAnswerError
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.protocol.tracks import Alert, Answer
from fedprompt.site.calls import FOR_A_REQUEST, TO_DEVICE, TO_SITE, Device
from fedprompt.site.config import SiteConfig
from fedprompt.site.delivery.outputs import EventOutputs, EventSink
from fedprompt.site.devices import Devices, Presence
from fedprompt.site.endpoint import endpoint_of
from fedprompt.site.home_assistant import HomeAssistant, last_will
from fedprompt.site.prompts import SitePrompts
from fedprompt.web.server import Endpoint

log = logging.getLogger(__name__)

_THREADS = 96  # one for each device that waits for its report to be stored, and a few more
_ANSWER_S = 10.0
_NUDGES_EVERY_S = 0.2
_IDLE_S = 1.0


class SiteApp:
    """A site, built from a `SiteConfig`. Building one checks every setting.

    `with` starts it, and `run` returns once `stop` is called.
    """

    def __init__(self, config: SiteConfig) -> None:
        require_extra("gallery", "A site")
        self.config = config
        self.supervisor = Supervisor()
        self.api_url: str | None = None
        self._name = name = str(config.name)
        self._topics = SiteTopics(name, config.fleet)
        holder = Holder(fleet=config.fleet, device=None, site=name)
        self._address = Address.parse(config.mqtt).opened_by(
            holder, config.credentials, is_trusted=config.trusted_network
        )
        self._events = EventOutputs.of(config, holder, config.mqtt)
        for path in (config.state_folder / GALLERY, *self._events.files):
            check_writable(path)
        self._endpoint = endpoint_of(config, config.state_folder) if config.api else None
        self._stopping = threading.Event()
        self._alerts = queue.SimpleQueue[Alert | None]()

    def __enter__(self) -> SiteApp:
        with ExitStack() as stack:
            self._open_gallery(stack)
            self._deliver_events(stack)
            budget = parse_budget(self.config.disk_budget)
            stack.enter_context(self.service.maintained(self.supervisor, budget))
            self._meet_devices(stack)
            if self._endpoint:
                self._serve_api(self._endpoint, stack)
            log.info("The site %s is open. Its devices give --site %s", self._name, self._name)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> None:
        self._stopping.wait()

    def stop(self) -> None:
        """Make `run` return. Safe from any thread."""
        self._stopping.set()

    def problems(self) -> list[str]:
        """Why the site is not healthy."""
        found = [*self.supervisor.problems(), self.service.problem()]
        if not self._link.connected:
            found.append(f"The broker at {self._address} is out of reach, and so is every device.")
        return list(filter(None, [*found, *self.devices.problems()]))

    def _open_gallery(self, stack: ExitStack) -> None:
        config = self.config
        stack.enter_context(exclusive_folder(config.state_folder))
        access = Access(config.state_folder / GALLERY)
        if not (service := stack.enter_context(access.running(self.supervisor))):
            raise FedPromptError(f"Another program has {access.path} open. Stop it first.")
        self.service = service
        service.check()
        self._host = service.host(self._name)
        if config.retention:
            service.store_setting("retention_s", parse_duration(config.retention))
        service.store_rules(config.timezone, config.visit_gap)
        self._prompts = SitePrompts(service, self._host, self._reach)
        self.devices = Devices(service, self._host, lambda: self._prompts.width)
        self._host.live_states = self.devices.states
        self._host.fetch_crops = self._crops_of
        self._host.on_retired = self.devices.forget_retired

    def _deliver_events(self, stack: ExitStack) -> None:
        rotations = [Rotation(path, self.service) for path in self._events.files]
        sinks = stack.enter_context(self._events.opened(self.service, self.supervisor))
        for sink in sinks:
            stack.enter_context(closing(sink))
        step = partial(self._send_alerts, sinks, rotations)
        wake = partial(self._alerts.put, None)
        stack.enter_context(
            self.supervisor.running("alerts", step, wake=wake, patience_s=_ANSWER_S)
        )
        stack.enter_context(self.service.listening(self._hear))

    def _meet_devices(self, stack: ExitStack) -> None:
        topics, supervisor = self._topics, self.supervisor
        self._link = link = Link(
            self._address, [topics.from_devices], last_will(topics), supervisor=supervisor
        )
        cameras = partial(self.devices.cameras, only_heard=True)
        home = HomeAssistant(topics, partial(link.publish, retain=True), self.service, cameras)

        def on_connected() -> None:
            home.repeat_soon()
            link.publish(topics.to_all("nudge"), b"")

        self._exchange = Exchange(
            link,
            topics.down,
            topics.sender,
            self._answer,
            threads=_THREADS,
            on_connected=on_connected,
        )
        stack.enter_context(link)
        stack.enter_context(home.running(supervisor))
        stack.enter_context(self._exchange.running(supervisor, "devices' requests"))
        stack.enter_context(supervisor.running("news for devices", self._nudge))
        stack.enter_context(
            supervisor.running(
                "picking prompts",
                lambda worker: self._prompts.step(self.devices.everyone(), worker),
                wake=self._exchange.abandon,
                max_backoff_s=_ANSWER_S,
            )
        )

    def _serve_api(self, endpoint: Endpoint, stack: ExitStack) -> None:
        from fedprompt.site.api import add_site_routes, create_app
        from fedprompt.site.relay import add_device_routes

        api = create_app("fedprompt site", self.supervisor, endpoint.token, endpoint.operators)
        add_device_routes(
            api, self.service, self.devices, self._reach, self.supervisor, self.problems
        )
        add_site_routes(api, self.service)
        self.api_url = stack.enter_context(endpoint.serving(api, self.supervisor))
        log.info("API: %s", self.api_url)

    def _answer(self, device: str, request: bytes) -> bytes:
        def perform(method: str, context: Context, arguments: dict[str, Any]) -> Any:
            if method == "sync":
                return self.devices.sync(device, **arguments)
            member = self.devices.named(device).member
            if method in FOR_A_REQUEST:
                with self.devices.acting_for(device, next(iter(context), None), method):
                    return getattr(self.service, method)(**arguments)
            if method == "prompts":
                return self._prompts.content_of(**arguments)
            return self._host.elsewhere(member, **arguments)

        return TO_SITE.reply_to(request, perform)

    def _reach(self, device: Presence, timeout_s: float = _ANSWER_S) -> Device:
        def call(method: str, *args: Any) -> Any:
            reply = self._exchange.ask(device.name, TO_DEVICE.request(method, args, {}), timeout_s)
            try:
                return TO_DEVICE.result(method, reply)
            except ValueError as error:
                raise FedPromptError(
                    f"{device.name} gave an answer that cannot be read. Upgrade it or the site."
                ) from error

        return cast(Device, Forwarder(call))

    def _crops_of(self, key: int) -> list[bytes]:
        if not (device := self.devices.holder_of(key)):
            return []
        if not device.is_connected:
            raise NoAnswerError(f"The crops are on {device.name}, which is out of reach.")
        return self._reach(device).crops(key)

    def _nudge(self, worker: Worker) -> None:
        for name in self.devices.with_news():
            self._exchange.nudge(name)
        worker.recovered()
        worker.rest(_NUDGES_EVERY_S)

    def _hear(self, answer: Answer) -> None:
        if isinstance(answer, Alert):
            self._alerts.put(answer)

    def _send_alerts(
        self, sinks: Sequence[EventSink], rotations: Sequence[Rotation], worker: Worker
    ) -> None:
        """One sink that fails must not keep an alert from the others."""
        errors = []
        with suppress(queue.Empty):
            while alert := self._alerts.get(timeout=_IDLE_S):
                event = Alerted.of(alert, None)
                for sink in sinks:
                    try:
                        sink.write(event)
                    except (FedPromptError, OSError) as error:
                        errors.append(error)
                if errors:
                    raise errors[0]
        for rotation in rotations:
            rotation.tidy()
