"""From a device's settings to a running pipeline: its sources, and where its events go."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedprompt.core.urls import is_loopback
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.events.file_outputs import FileOutputs
from fedprompt.edge_runtime.events.json_lines import JsonLinesSink
from fedprompt.edge_runtime.events.sink import Sink
from fedprompt.edge_runtime.events.video_part import container_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.edge_runtime.site_link import LocalLink
from fedprompt.edge_runtime.video.config import CameraConfig
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.given import GivenBoxes
from fedprompt.edge_runtime.video.pipeline import Camera, Pipeline
from fedprompt.edge_runtime.video.sources.opening import check_source, open_source
from fedprompt.edge_runtime.video.sources.source import Source
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder, read_credentials
from fedprompt.protocol.mqtt.topics import event_topic
from fedprompt.site.delivery.destinations import STDOUT, Destination, TopicUrl, WebhookUrl
from fedprompt.site.delivery.receivers import Publisher, Webhook
from fedprompt.site.delivery.sink import Delivery, ReceiverMaker

log = logging.getLogger(__name__)


class EventOutputs:
    """Everywhere that a device's events go. Building it reads the credentials, and nothing else.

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
    ) -> None:
        self.files = [own for own in destinations if isinstance(own, Path)]
        self._prints = not destinations or STDOUT in destinations
        self._holder = holder
        self._device = str(holder.device)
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

    @property
    def delay_s(self) -> float | None:
        """How long the oldest undelivered event has waited. None if none is ever queued."""
        return self._delivery.delay_s if self._delivery else None

    @contextmanager
    def opened(self, service: IdentityService, supervisor: Supervisor) -> Iterator[list[Sink]]:
        paths = [*self.files, None] if self._prints else self.files
        sinks: list[Sink] = [JsonLinesSink(path, self._device) for path in paths]
        if not self._receivers:
            yield sinks
            return
        self._delivery = Delivery(self._receivers, service, self._device)
        with self._delivery.running(supervisor):
            yield [self._delivery, *sinks]  # so that an event in a file is sure to be sent too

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
        address = address.opened_by(self._holder, folder, is_shared=self._share_a_folder)
        topic = event_topic(url.topic, self._device)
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
        if not (url.tls or is_loopback(url.host)):
            log.warning("Anyone on the way to %s can read the events. Use https://", url)
        return lambda _: Webhook(url, credentials)


def _places(address: Address) -> set[tuple[str, int]]:
    return {(node.host, node.port) for node in address.nodes}


class Cameras:
    """Reads every input when it is built, so that a mistake shows before anything is written."""

    def __init__(self, configs: Mapping[str, CameraConfig], events: EventOutputs) -> None:
        self._configs = configs
        self.events = events
        self._origins = {name: config.origin(name) for name, config in configs.items()}
        self._boxes: dict[str, GivenBoxes] = {}
        self.wake = threading.Event()  # set when a live source has a new frame
        for name, config in configs.items():
            check_source(self._origins[name])
            if config.video_out:
                container_of(config.video_out)
            if config.detections:
                self._boxes[name] = GivenBoxes(config.detections)

    @property
    def are_live(self) -> bool:
        return any(origin.is_live for origin in self._origins.values())

    @contextmanager
    def pipeline(
        self, detector: Detector | None, gallery: Gallery, supervisor: Supervisor, layouts: Layouts
    ) -> Iterator[Pipeline]:
        gallery.service.note_cameras(list(self._configs))
        with ExitStack() as stack:
            sources = {
                name: stack.enter_context(open_source(origin, self.wake, supervisor))
                for name, origin in self._origins.items()
            }
            events = stack.enter_context(self.events.opened(gallery.service, supervisor))
            files = FileOutputs(gallery.service)
            for path in self.events.files:
                files.add_events(path, lambda: any(own.is_live for own in sources.values()))
            cameras = [
                Camera(
                    source,
                    self._boxes.get(name),
                    _sinks_of(self._configs[name], source, files),
                    partial(layouts.of, name),
                )
                for name, source in sources.items()
            ]
            stack.enter_context(files.rotated(supervisor))
            pipeline = Pipeline(cameras, detector, partial(LocalLink, gallery), events, supervisor)
            yield stack.enter_context(closing(pipeline))


def _sinks_of(config: CameraConfig, source: Source, files: FileOutputs) -> list[Sink]:
    sinks: list[Sink] = []
    if config.video_out:
        sinks.append(files.video_sink(config.video_out, lambda: source.is_live))
    if config.mot_out:
        sinks.append(files.mot_sink(config.mot_out, lambda: source.is_live))
    return sinks
