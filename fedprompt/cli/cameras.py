"""The part of `edge_runtime run` that watches cameras: its options, and what they open."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedprompt.cli.options import DEFAULT_DETECTOR
from fedprompt.core.errors import FedPromptError, require_extra

if TYPE_CHECKING:
    from fedprompt.edge_runtime.events.sink import Sink
    from fedprompt.edge_runtime.gallery.gallery import Gallery

log = logging.getLogger(__name__)

Sources = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]SOURCE", help="A video file, a stream's URL or a camera's number. Repeats."
    ),
]
Detector = Annotated[
    Path | None,
    typer.Option(metavar="FILE.onnx", help=f"A person detector. Default: {DEFAULT_DETECTOR}."),
]
PersonClass = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="The detector's class of people. Default: COCO's."),
]
Detections = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="MOT boxes in place of a detector. One for each source."),
]
MotOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Write MOT boxes with people's ids. One for each source."),
]
VideoOut = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE.mp4", help="Write an annotated video. One for each source."),
]
EventsOut = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Append events here. Default: print them.")
]


@dataclass(frozen=True, kw_only=True)
class CameraOptions:
    source: Sequence[str]
    detector: Path | None
    person_class: int | None
    detections: Sequence[Path]
    mot_out: Sequence[Path]
    video_out: Sequence[Path]
    events: Path | None

    def check(self) -> None:
        given = [name for name, value in vars(self).items() if value or value == 0]
        if given and not self.source:
            raise FedPromptError(f"{_flag(given[0])} needs video. Give it with --source.")
        if self.detections and (self.detector or self.person_class is not None):
            raise FedPromptError("--detections takes the place of a detector. Give only one.")
        for name in ("detections", "mot_out", "video_out"):
            if (count := len(getattr(self, name))) not in (0, len(self.source)):
                raise FedPromptError(
                    f"There are {len(self.source)} of --source and {count} of {_flag(name)}. "
                    "Give one for each source, in the same order."
                )


class Cameras:
    """Opens every input at once, so that a mistake shows before anything is written."""

    def __init__(self, given: CameraOptions, threads: int | None, stack: ExitStack) -> None:
        require_extra("video", "--source")
        from fedprompt.edge_runtime.events.annotated_video import container_of
        from fedprompt.edge_runtime.video.detector import Detector
        from fedprompt.edge_runtime.video.given import GivenBoxes
        from fedprompt.edge_runtime.video.sources import parse_sources

        origins, self._given, self._wake = parse_sources(given.source), given, threading.Event()
        self.are_live = any(origin.is_live for origin in origins)
        if self.are_live and given.detections:
            raise FedPromptError(
                "--detections count frames, so they fit files only. Use --detector."
            )
        for path in given.video_out:
            container_of(path)
        detector = given.detector or DEFAULT_DETECTOR
        _check_apart(
            [detector, *given.detections, *(Path(o.place) for o in origins if not o.is_live)],
            [*given.mot_out, *given.video_out, *filter(None, [given.events])],
        )
        self._sources = [stack.enter_context(closing(o.open(self._wake))) for o in origins]
        self._boxes = [GivenBoxes(path) for path in given.detections]
        self._detector = None if self._boxes else Detector(detector, threads, given.person_class)

    def problems(self) -> list[str]:
        return [source.problem for source in self._sources if source.problem]

    def watch(self, gallery: Gallery, between: Callable[[], None]) -> None:
        """Until every file has ended."""
        from fedprompt.core.workers import Supervisor
        from fedprompt.edge_runtime.events.annotated_video import AnnotatedVideoSink
        from fedprompt.edge_runtime.events.json_lines import JsonLinesSink
        from fedprompt.edge_runtime.events.mot import MotSink
        from fedprompt.edge_runtime.video.pipeline import Camera, Pipeline

        given, events = self._given, JsonLinesSink(self._given.events)
        cameras = []
        for index, source in enumerate(self._sources):
            sinks: list[Sink] = [MotSink(path) for path in given.mot_out[index : index + 1]]
            sinks += [AnnotatedVideoSink(path) for path in given.video_out[index : index + 1]]
            cameras.append(Camera(source, self._boxes[index] if self._boxes else None, sinks))
        one = self._detector
        detector = (lambda frames: [one(frame) for frame in frames]) if one else None
        with closing(Pipeline(cameras, detector, gallery, [events], Supervisor())) as pipeline:
            while not pipeline.has_ended:
                self._wake.clear()
                if not pipeline.step() and self.are_live:
                    self._wake.wait(0.2)
                between()
        if failed := pipeline.failed_workers():
            raise FedPromptError(f"Results are missing, as these failed: {', '.join(failed)}.")


def _check_apart(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    taken = {path.expanduser().resolve() for path in inputs}
    for path in outputs:
        if path.is_dir():
            raise FedPromptError(f"{path} is a folder. Give the name of a file to write.")
        if path.resolve() in taken:
            raise FedPromptError(f"{path} is named twice, and would be overwritten. Give another.")
        taken.add(path.resolve())


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
