"""Everywhere that events go, and telling each of those places of erasures."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.identity.erasures import Audience
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder, read_credentials
from fedprompt.protocol.mqtt.topics import event_topic
from fedprompt.site.config import GalleryConfig
from fedprompt.site.delivery.destinations import STDOUT, Destination, TopicUrl, WebhookUrl
from fedprompt.site.delivery.json_lines import JsonLinesSink
from fedprompt.site.delivery.receivers import Publisher, Webhook
from fedprompt.site.delivery.sink import Delivery, ReceiverMaker

EventSink: TypeAlias = Delivery | JsonLinesSink

_ANNOUNCED_EVERY_S = 0.25
_MAX_BACKOFF_S = 2.0
_LEFT_BEHIND_S = 2.0  # a thread that waits for a pipe


class EventOutputs:
    """A device's or a site's outputs. Building it reads the credentials, and nothing else.

    The fleet's credentials open only the fleet's broker, or any broker of a device without a fleet.
    """

    def __init__(
        self,
        destinations: Sequence[Destination],
        holder: Holder,
        *,
        credentials: Path | None = None,
        fleet_broker: str | None = None,
        fleet_credentials: Path | None = None,
        is_trusted: bool = False,
    ) -> None:
        self._is_trusted = is_trusted
        self.files = [own for own in destinations if isinstance(own, Path)]
        self._prints = not destinations or STDOUT in destinations
        self._holder = holder
        self._device = holder.device
        self._credentials = credentials
        self._fleet_broker = Address.parse(fleet_broker) if fleet_broker else None
        self._fleet_credentials = fleet_credentials
        urls = [own for own in destinations if isinstance(own, TopicUrl | WebhookUrl)]
        self._share_a_folder = len(urls) > 1
        self._receivers = {
            url: self._publisher(url, number) if isinstance(url, TopicUrl) else self._webhook(url)
            for number, url in enumerate(urls, 1)
        }
        self._delivery: Delivery | None = None

    @classmethod
    def of(cls, config: GalleryConfig, holder: Holder, broker: str | None) -> "EventOutputs":
        return cls(
            config.destinations,
            holder,
            credentials=config.events_credentials,
            fleet_broker=broker,
            fleet_credentials=config.credentials,
            is_trusted=config.trusted_network,
        )

    @property
    def delay_s(self) -> float | None:
        """How long the oldest undelivered event has waited. None if none is ever queued."""
        return self._delivery.delay_s if self._delivery else None

    @contextmanager
    def opened(self, service: IdentityService, supervisor: Supervisor) -> Iterator[list[EventSink]]:
        """Give the sinks, which are safe from any thread. Erasures are announced to them."""
        paths = [*self.files, None] if self._prints else self.files
        lines = [JsonLinesSink(path, self._device, service.is_forgotten) for path in paths]
        with suppress(StorageError):  # the gallery reports it
            for path in self.files:
                service.note_output("events", str(path.resolve()))
            if self._prints:
                service.note_output("receiver", "standard output, or the log that keeps it")
            for url in self._receivers:
                service.note_output("receiver", str(url))
        audiences: dict[Audience, Sequence[EventSink]] = {"lines": lines} if lines else {}
        with ExitStack() as stack:
            if self._receivers:
                self._delivery = Delivery(self._receivers, service, self._device)
                stack.enter_context(self._delivery.running(supervisor))
                # First, so that an event in a file is sure to be sent too.
                audiences = {"receivers": [self._delivery], **audiences}

            for audience, sinks in audiences.items():  # apart, as a pipe may stall
                with suppress(FedPromptError):  # the worker meets it again
                    _announce_erasures(service, audience, sinks)
                step = partial(_keep_announcing, service, audience, sinks)
                stack.enter_context(
                    supervisor.running(
                        f"erasures to {audience}",
                        step,
                        max_backoff_s=_MAX_BACKOFF_S,
                        patience_s=_LEFT_BEHIND_S,
                    )
                )
            yield [sink for sinks in audiences.values() for sink in sinks]

    def flush(self, stopping: threading.Event) -> None:
        if self._delivery:
            self._delivery.flush(stopping)

    def _publisher(self, url: TopicUrl, number: int) -> ReceiverMaker:
        address = url.address
        fleets = self._fleet_broker
        if fleets and _places(address) <= _places(fleets):
            folder = self._fleet_credentials
            address = replace(address, client_id=fleets.client_id)
        else:
            folder = self._credentials or (None if fleets else self._fleet_credentials)
        address = address.opened_by(
            self._holder, folder, is_shared=self._share_a_folder, is_trusted=self._is_trusted
        )
        topic = event_topic(url.topic, self._device or self._holder.site)
        address = address.for_role(f"events{number}")
        return lambda had_outage: Publisher(address, topic, had_outage=had_outage)

    def _webhook(self, url: WebhookUrl) -> ReceiverMaker:
        credentials = read_credentials(
            self._credentials,
            self._holder,
            tls=url.tls,
            logs_in=url.user is not None,
            is_shared=True,
        )
        url.check_link(is_trusted=self._is_trusted)
        return lambda _: Webhook(url, credentials)


def _places(address: Address) -> set[tuple[str, int]]:
    return {(node.host, node.port) for node in address.nodes}


def _keep_announcing(
    service: IdentityService, audience: Audience, sinks: Sequence[EventSink], worker: Worker
) -> None:
    _announce_erasures(service, audience, sinks)
    worker.recovered()
    worker.rest(_ANNOUNCED_EVERY_S)


def _announce_erasures(
    service: IdentityService, audience: Audience, sinks: Sequence[EventSink]
) -> None:
    """Each is marked only once it is written, so a kill has it sent again."""
    for turn, event in service.unannounced_erasures(audience).items():
        for sink in sinks:
            sink.announce(event)
        service.mark_announced(audience, turn)
