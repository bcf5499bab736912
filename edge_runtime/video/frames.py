"""One picture of a source. It stays as the decoder gave it until a stage needs its pixels."""

from dataclasses import dataclass
from functools import cached_property

import av
import numpy as np


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded picture and its place in time. Sizes and pixels are of the upright picture."""

    picture: av.VideoFrame
    number: int  # from 1, counting those that were dropped
    seconds: float  # since the source began
    time: float = 0.0  # when it was recorded, in seconds since 1970
    connection: int = 0  # a new one is a cut

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        width, height = self.picture.width, self.picture.height
        return (height, width) if self._turns % 2 else (width, height)

    @cached_property
    def pixels(self) -> np.ndarray:
        """RGB, (H, W, 3)."""
        return self.resized(*self.size)

    def resized(self, width: int, height: int, layout: str = "rgb24") -> np.ndarray:
        """Scaled and converted in one pass. The layout may also be bgr24 or gray."""
        if self._turns % 2:
            width, height = height, width
        pixels = self.picture.to_ndarray(width=width, height=height, format=layout)
        return np.ascontiguousarray(np.rot90(pixels, self._turns))

    @cached_property
    def _turns(self) -> int:
        return round(self.picture.rotation / 90)
