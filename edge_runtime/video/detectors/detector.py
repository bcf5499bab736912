"""From frames to the boxes of the people in them."""

import logging
import threading
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import usable_cores
from fedprompt.edge_runtime.video.boxes import MIN_SCORE, STARTS_A_TRACK, Boxes
from fedprompt.edge_runtime.video.detectors import default
from fedprompt.edge_runtime.video.detectors.engine_choice import EngineChoice
from fedprompt.edge_runtime.video.detectors.feeding import Feeder, Placement
from fedprompt.edge_runtime.video.detectors.merging import join_tiles, suppress
from fedprompt.edge_runtime.video.detectors.network import Network, as_onnx
from fedprompt.edge_runtime.video.detectors.presets import PRESETS, check_format
from fedprompt.edge_runtime.video.detectors.recognising import choose_format, choose_person_class
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.formats.tensorfile import Tensors

log = logging.getLogger(__name__)


class Detector:
    """A person detector in ONNX or OpenVINO IR, or without a path the default one.

    Scores come on one scale for all families. `score`, which is on the model's own, becomes 0.5.
    """

    def __init__(
        self,
        path: Path | None = None,
        *,
        format: str | None = None,
        score: float | None = None,
        person_class: int | None = None,
        engine: str = "auto",
        threads: int | None = None,
    ) -> None:
        if score is not None and not 0 < score < 1:
            raise FedPromptError(f"--detector-score is {score}. Give a number above 0 and below 1.")
        format = None if format is None else check_format(format)
        threads = threads or usable_cores()
        if path is None:
            wants_fastestdet = format in ("fastestdet", "fastestdet-tiled")
            path = default.fetch(default.FASTESTDET if wants_fastestdet else default.DEFAULT)
        elif format is None and default.FASTESTDET.files[0].is_at(path):
            format = "fastestdet-tiled"  # which was measured to suit these weights
        self._running = threading.Lock()  # the API searches photos beside the cameras
        with as_onnx(path) as onnx_path:
            self._network = network = Network(path, onnx_path, threads)

            plain = Feeder(PRESETS["rt-detr"], network.size, network.takes_bytes)
            (outputs,) = network(plain.probe()[None])
            self.format = choose_format(network, outputs, format)
            self._preset = preset = PRESETS[self.format]
            self._person = choose_person_class(network, preset.layout, outputs, person_class)
            self._score = score or preset.score
            self._weakest = self._score * preset.weak_share

            self._feeder = Feeder(preset, network.size, network.takes_bytes)
            choice = EngineChoice(network, preset, self._feeder.probe(), self._scores, threads)
            network.runner = choice.open(engine)
            is_default = all(own.is_at(path.with_name(own.name)) for own in default.DEFAULT.files)
            is_default &= path.name == default.DEFAULT.files[0].name
            self._windows = choice.open_windows() if is_default else None
        log.info(
            "Detecting with %s (%s, %dx%d, class %d, score %g), with %s",
            *(path, self.format, *network.size, self._person, self._score, self.engine),
        )

    @property
    def engine(self) -> str:
        """Which engine runs the graph."""
        return self._network.runner.engine.description

    @property
    def has_windows(self) -> bool:
        """Whether it looks at a frame's `focus` alone."""
        return self._windows is not None

    def __call__(self, frames: Sequence[Frame]) -> list[Boxes]:
        """In one batch, where the graph takes one."""
        placements = [self._feeder.place(frame) for frame in frames]
        with self._running:
            outputs = iter(self._outputs(frames, placements))
        found = []
        for frame, placement in zip(frames, placements, strict=True):
            tiles = [self._people(next(outputs), start) for start in placement.starts]
            boxes = self._boxes(tiles, placement, frame)
            found.append(_in_focus(boxes, frame) if self._windows else boxes)
        return found

    def _outputs(self, frames: Sequence[Frame], placements: list[Placement]) -> list[Tensors]:
        """Those of each tile of each frame."""
        if not self._windows:
            return self._network(self._feeder.batch(frames, placements))
        outputs = []
        for frame, placement in zip(frames, placements, strict=True):
            images = self._feeder.batch([frame], [placement])
            if frame.focus is None or len(images) > 1:
                outputs += self._network(images)
            else:
                box = frame.focus * np.tile((placement.width, placement.height), 2)
                outputs.append(self._windows(images[0], box))
        return outputs

    def _scores(self, outputs: Tensors) -> np.ndarray:
        _, scores = self._preset.layout.read(outputs, self._network.size, self._person)
        return scores

    def _people(self, outputs: Tensors, start: int) -> np.ndarray:
        """One tile's rows, in pixels of the scaled frame."""
        corners, scores = self._preset.layout.read(outputs, self._network.size, self._person)
        strong = np.flatnonzero(scores >= self._weakest)
        rows = np.column_stack([corners[strong], scores[strong]]).astype(float)
        rows[:, [0, 2]] += start
        rows = suppress(rows[np.isfinite(rows).all(1)], self._preset.same_box_iou)
        tops, bottoms = rows[:, [1, 3]].clip(0, self._network.size[0]).T
        return rows[bottoms - tops >= self._preset.min_height]

    def _boxes(self, tiles: list[np.ndarray], placement: Placement, frame: Frame) -> Boxes:
        rows = tiles[0]
        for tile, (before, start) in zip(tiles[1:], pairwise(placement.starts), strict=True):
            rows = join_tiles(rows, tile, start, before + placement.tile_width)
            rows = suppress(rows, self._preset.same_box_iou)
        scale = np.divide(frame.size, (placement.width, placement.height))
        own_scale = (self._weakest, self._score, 1)
        scores = np.interp(rows[:, 4], own_scale, (MIN_SCORE, STARTS_A_TRACK, 1))
        return Boxes(rows[:, :4] * np.tile(scale, 2), scores)


def _in_focus(boxes: Boxes, frame: Frame) -> Boxes:
    """What the edge of a window cuts through can look like a person."""
    if frame.focus is None:
        return boxes
    centres = (boxes.corners[:, :2] + boxes.corners[:, 2:]) / 2 / frame.size
    beyond = np.maximum(frame.focus[:2] - centres, centres - frame.focus[2:])
    return boxes.only((beyond <= 0).all(1))
