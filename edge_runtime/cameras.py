"""From a device's settings to a running pipeline: its sources, and its outputs."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Protocol, cast

from fedprompt.core.errors import StorageError
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.events.file_outputs import FileOutputs
from fedprompt.edge_runtime.events.sink import Sink
from fedprompt.edge_runtime.events.video_part import container_of
from fedprompt.edge_runtime.gallery import Gallery
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.edge_runtime.resuming import ResumedSource
from fedprompt.edge_runtime.video.association import SiteLink
from fedprompt.edge_runtime.video.config import CameraConfig
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.given import GivenBoxes
from fedprompt.edge_runtime.video.pipeline import Camera, Pipeline
from fedprompt.edge_runtime.video.sources.opening import check_source, open_source
from fedprompt.edge_runtime.video.sources.source import Source
from fedprompt.geometry.layout import Layout
from fedprompt.identity.service import IdentityService
from fedprompt.site.delivery.outputs import EventOutputs


class OpenLink(Protocol):
    """Makes the way to the identity service."""

    def __call__(
        self, new_worker: Callable[[str], Worker], footage: Mapping[str, int]
    ) -> SiteLink: ...


class Cameras:
    """Reads every input when it is built, so that a mistake shows before anything is written."""

    def __init__(self, configs: Mapping[str, CameraConfig], events: EventOutputs) -> None:
        self.configs = configs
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

    def differ_only_in_shapes(self, other: "Cameras") -> bool:
        def without_shapes(configs: Mapping[str, CameraConfig]) -> object:
            shapes = set(Layout.model_fields)
            return [(name, own.model_dump(exclude=shapes)) for name, own in configs.items()]

        return without_shapes(self.configs) == without_shapes(other.configs)

    @contextmanager
    def pipeline(
        self,
        detector: Detector | None,
        gallery: Gallery,
        supervisor: Supervisor,
        layouts: Layouts,
        heat: Sink,
        open_link: OpenLink,
    ) -> Iterator[Pipeline]:
        gallery.service.note_cameras(list(self.configs))
        with ExitStack() as stack:
            footage: dict[str, int] = {}
            sources = {}
            for name, origin in self._origins.items():
                source = stack.enter_context(open_source(origin, self.wake, supervisor))
                begin = partial(self._begin_footage, gallery.service, footage, name)
                sources[name] = cast(Source, ResumedSource(source, origin, begin, self.wake))
            events = stack.enter_context(self.events.opened(gallery.service, supervisor))
            files = FileOutputs(gallery.service)
            with suppress(StorageError):
                for path in filter(None, (own.video_out for own in self.configs.values())):
                    gallery.service.note_output("video", str(path.resolve()))
            for path in self.events.files:
                files.add_events(path, lambda: any(own.is_live for own in sources.values()))
            cameras = [
                Camera(
                    source,
                    self._boxes.get(name),
                    _sinks_of(self.configs[name], source, files),
                    partial(layouts.of, name),
                    every_frame=self.configs[name].every_frame,
                )
                for name, source in sources.items()
            ]
            stack.enter_context(files.rotated(supervisor))
            link = partial(open_link, footage=footage)
            pipeline = Pipeline(cameras, detector, link, [*events, heat], supervisor)
            yield stack.enter_context(closing(pipeline))

    def _begin_footage(
        self, service: IdentityService, footage: dict[str, int], camera: str, number: int
    ) -> float:
        """An output that each run replaces needs the whole recording."""
        config = self.configs[camera]
        with suppress(StorageError):  # then nothing can be counted twice either
            # Two devices of a site that run one file must not get the same keys.
            footage[camera] = number = number ^ int(service.gallery_id(), 16) >> 2
            return service.begin_footage(
                number, from_start=bool(config.video_out or config.mot_out)
            )
        return 0.0


def _sinks_of(config: CameraConfig, source: Source, files: FileOutputs) -> list[Sink]:
    sinks: list[Sink] = []
    if config.video_out:
        sinks.append(files.video_sink(config.video_out, lambda: source.is_live))
    if config.mot_out:
        sinks.append(files.mot_sink(config.mot_out, lambda: source.is_live))
    return sinks
