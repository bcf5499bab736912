"""One picture of a source. It stays as the decoder gave it until a stage needs its pixels."""

import threading
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from fedprompt.edge_runtime.video.fields import is_interlaced, top_field
from fedprompt.edge_runtime.video.orientation import Orientation, orientation_of

# FFmpeg's numbers for BT.709, FCC, BT.470, SMPTE 170M, SMPTE 240M and BT.2020.
_CONVERTIBLE_COLORSPACES = (1, 4, 5, 6, 7, 9)
_UNSPECIFIED = 2


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded picture and its place in time. Sizes and pixels are of the upright picture."""

    picture: av.VideoFrame
    number: int  # from 1, counting those that were dropped
    seconds: float  # since the source began
    time: float = 0.0  # when it was recorded, in seconds since 1970
    connection: int = 0  # a new one is a cut
    rotate: int = field(default=0, kw_only=True)  # degrees clockwise, after any turn that it states
    is_stale: bool = field(default=False, kw_only=True)  # its stream had moved on when it was taken
    # Left, top, right and bottom, as shares: the part that a detector needs to look at.
    focus: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        width, height = self.picture.width, self.picture.height
        return (height, width) if self._orientation.transposes else (width, height)

    @cached_property
    def pixels(self) -> np.ndarray:
        """RGB, (H, W, 3)."""
        return self.resized(*self.size)

    def resized(self, width: int, height: int, layout: str = "rgb24") -> np.ndarray:
        """Scaled and converted in one pass, from 0 to 255. The layout may also be bgr24 or gray."""
        if self._orientation.transposes:
            width, height = height, width
        picture = self._progressive
        # These change no pixel, but PyAV 17 stops at the reserved values that some cameras send.
        picture.color_trc = picture.color_primaries = _UNSPECIFIED
        stored_as = (picture.width, picture.height, picture.format.name)
        scaler = _scaler(threading.get_ident(), stored_as, (width, height, layout))
        is_tagged = picture.colorspace in _CONVERTIBLE_COLORSPACES
        scaled = scaler.reformat(
            picture,
            width,
            height,
            layout,
            src_colorspace=None if is_tagged else Colorspace.ITU601,
            dst_colorspace=None if is_tagged else Colorspace.ITU601,
            src_color_range=picture.color_range,
            dst_color_range=ColorRange.JPEG,
            interpolation=Interpolation.AREA,  # the cheapest that counts every pixel
            threads=1,
        )
        return np.ascontiguousarray(self._orientation.upright(scaled.to_ndarray()))

    @cached_property
    def _progressive(self) -> av.VideoFrame:
        return top_field(self.picture) if is_interlaced(self.picture) else self.picture

    @cached_property
    def _orientation(self) -> Orientation:
        return orientation_of(self.picture).turned(self.rotate)


@lru_cache(maxsize=128)
def _scaler(
    thread: int, stored_as: tuple[int, int, str], wanted_as: tuple[int, int, str]
) -> VideoReformatter:
    """One for each thread and conversion, as setting one up can cost more than using it."""
    return VideoReformatter()
