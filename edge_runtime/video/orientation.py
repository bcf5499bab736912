"""Which way up a picture is stored. FFmpeg gives EXIF's orientation as a display matrix too."""

from dataclasses import dataclass

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer

_EXIF_SIDE_DATA = 31


@dataclass(frozen=True, kw_only=True)
class Orientation:
    """One of the eight ways to turn and mirror a picture. Transposing comes first."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    def turned(self, degrees: int) -> "Orientation":
        """Follow it with quarter turns, clockwise."""
        if degrees == 0:
            return self
        once = Orientation(
            transposes=not self.transposes,
            flips_rows=self.flips_columns,
            flips_columns=not self.flips_rows,
        )
        return once.turned(degrees - 90)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        if self.transposes:
            pixels = pixels.swapaxes(0, 1)
        if self.flips_rows:
            pixels = pixels[::-1]
        if self.flips_columns:
            pixels = pixels[:, ::-1]
        return pixels


def orientation_of(picture: av.VideoFrame) -> Orientation:
    # `picture.side_data` makes a reference cycle, which would keep the pixels until a collection.
    try:
        side_data = SideDataContainer(picture)  # type: ignore[call-arg]
    except ValueError:  # PyAV 17 cannot list side data that has EXIF among it
        side_data = SideDataContainer(_without_exif(picture))  # type: ignore[call-arg]
    matrix = side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(transposes=True, flips_rows=b < 0, flips_columns=c < 0)
    return Orientation(flips_rows=d < 0, flips_columns=a < 0)


def _without_exif(picture: av.VideoFrame) -> av.VideoFrame:
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(
            width=picture.width,
            height=picture.height,
            format=picture.format,
            time_base=picture.time_base,
        ),
        graph.add("sidedata", f"mode=delete:type={_EXIF_SIDE_DATA}"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(picture)
    return graph.vpull()
