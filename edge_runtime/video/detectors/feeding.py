"""From frames to the batch that a network takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.edge_runtime.video.detectors.presets import Preset
from fedprompt.edge_runtime.video.frames import Frame

_PADDING = 114  # the grey that the YOLO families are trained with
_WIDEST_VIEW = 2.4  # a width over a height. A wider frame would shrink its people too far.
_MOST_VIEWS = 8
_VIEW_STEP = 0.8  # from one tile to the next, in tiles, so that a person fits in what they share
_HALF_VIEW_STEP = 0.6  # the same where a view is two tiles, which then share a quarter of it


@dataclass(frozen=True)
class Placement:
    """The size that a frame is scaled to, and the column at which each of its tiles starts."""

    width: int
    height: int
    starts: tuple[int, ...] = (0,)

    @property
    def tile_width(self) -> int:
        return self.width - self.starts[-1]


class Feeder:
    """Scales, cuts and colours frames as one preset asks."""

    def __init__(self, preset: Preset, size: Size, takes_bytes: bool) -> None:
        self._preset = preset
        self._size = size
        mean = np.array(preset.colours.mean, np.float32)[:, None, None]
        std = np.array(preset.colours.std, np.float32)[:, None, None]
        self._gain = np.ones_like(std) if takes_bytes else 1 / (255 * std)
        self._offset = np.zeros_like(mean) if takes_bytes else -mean / std

    def place(self, frame: Frame) -> Placement:
        """Cut a panorama into overlapping views of a usual shape, and fit each to the input."""
        frame_width, frame_height = frame.size
        beyond_one_view = max(frame_width / frame_height / _WIDEST_VIEW - 1, 0)
        count, step = 1 + min(ceil(beyond_one_view / _VIEW_STEP), _MOST_VIEWS - 1), _VIEW_STEP
        if self._preset.is_tiled and frame_width > frame_height:
            count, step = 2 * count, _HALF_VIEW_STEP
        span = 1 + (count - 1) * step  # in tiles
        width, height = self._fitted(frame_width / span, frame_height)
        if count == 1:
            return Placement(width, height)
        whole = max(width, round(width * span / 16) * 16)  # which FFmpeg scales to without a copy
        starts = np.linspace(0, whole - width, count).round().astype(int)
        return Placement(whole, height, tuple(starts.tolist()))

    def batch(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> np.ndarray:
        """(B, 3, H, W), with an image for each tile of each frame."""
        tiles = []
        for frame, placement in zip(frames, placements, strict=True):
            pixels = frame.resized(placement.width, placement.height, self._preset.colours.order)
            tiles += [pixels[:, start : start + placement.tile_width] for start in placement.starts]
        return self._images(tiles)

    def probe(self) -> np.ndarray:
        """(3, H, W): a fixed picture of coloured blocks, with nobody in it."""
        height, width = self._size
        blocks = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        return self._images([blocks[np.arange(height) // 29][:, np.arange(width) // 19]])[0]

    def _fitted(self, width: float, height: float) -> tuple[int, int]:
        most_height, most_width = self._size
        scale = min(most_width / width, most_height / height) * self._preset.max_stretch
        return (
            max(1, round(min(most_width, width * scale))),
            max(1, round(min(most_height, height * scale))),
        )

    def _images(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        images = np.empty((len(tiles), 3, *self._size), np.float32)
        for image, tile in zip(images, tiles, strict=True):
            height, width, _ = tile.shape
            image[:, :height, :width] = tile.transpose(2, 0, 1)
            image[:, height:] = _PADDING
            image[:, :, width:] = _PADDING
        if (self._gain != 1).any():
            images *= self._gain
        if self._offset.any():
            images += self._offset
        return images
