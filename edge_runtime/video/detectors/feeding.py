"""From frames to the batch that a network takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.edge_runtime.video.detectors.presets import Preset
from fedprompt.edge_runtime.video.frames import Frame

_PADDING = 114  # the grey that the YOLO families are trained with
_TILED_WIDTH = 1.6  # in inputs, so the two tiles share a quarter of the frame


@dataclass(frozen=True)
class Placement:
    """The size that a frame is scaled to, and the column at which each of its tiles starts."""

    width: int
    height: int
    starts: tuple[int, ...] = (0,)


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
        height, width = self._size
        frame_width, frame_height = frame.size
        if self._preset.is_tiled and frame_width > frame_height:
            both = round(width * _TILED_WIDTH / 16) * 16  # which FFmpeg scales to without a copy
            return Placement(both, height, starts=(0, both - width))
        scale = min(width / frame_width, height / frame_height) * self._preset.max_stretch
        return Placement(
            max(1, round(min(width, frame_width * scale))),
            max(1, round(min(height, frame_height * scale))),
        )

    def batch(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> np.ndarray:
        """(B, 3, H, W), with an image for each tile of each frame."""
        tiles = []
        for frame, placement in zip(frames, placements, strict=True):
            pixels = frame.resized(placement.width, placement.height, self._preset.colours.order)
            tiles += [pixels[:, start : start + self._size[1]] for start in placement.starts]
        return self._images(tiles)

    def probe(self) -> np.ndarray:
        """(3, H, W): a fixed picture of coloured blocks, with nobody in it."""
        height, width = self._size
        blocks = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        return self._images([blocks[np.arange(height) // 29][:, np.arange(width) // 19]])[0]

    def _images(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        images = np.empty((len(tiles), 3, *self._size), np.float32)
        for image, tile in zip(images, tiles, strict=True):
            height, width, _ = tile.shape
            image[:, :height, :width] = tile.transpose(2, 0, 1)
            image[:, height:] = _PADDING
            image[:, :, width:] = _PADDING
        images *= self._gain
        if self._offset.any():
            images += self._offset
        return images
