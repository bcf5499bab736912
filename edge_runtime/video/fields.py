"""Interlaced pictures, whose odd and even rows were filmed at different moments.

A walker in one has combed edges, which a detector does not know. One field alone has none.
"""

import threading
from functools import lru_cache
from typing import cast

import av
import av.filter
import numpy as np

_TELEVISION_HEIGHTS = (480, 486, 576, 1080)
_LUMA_FIRST = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv411p", "nv12")
_EVERY_NTH_COLUMN = 8
_TOOTH = 12  # grey levels, between one row and the next
_COMBED = 0.004  # of the places tried. Progressive footage had up to 0.0025.


def is_interlaced(picture: av.VideoFrame) -> bool:
    """Whether it says so, or shows it: many recorders store analogue video as if it were not."""
    if picture.interlaced_frame:
        return True
    if picture.height not in _TELEVISION_HEIGHTS or picture.format.name not in _LUMA_FIRST:
        return False
    plane = picture.planes[0]
    if plane.line_size < picture.width:  # stored from the bottom up
        return False
    luma = np.frombuffer(cast(bytes, plane), np.uint8).reshape(-1, plane.line_size)
    rows = luma[: picture.height // 4 * 4, : picture.width : _EVERY_NTH_COLUMN].astype(np.int16)
    first, second, third, fourth = (rows[start::4] for start in range(4))
    teeth = np.stack([first - second, third - second, third - fourth])
    return bool(((teeth.min(0) > _TOOTH) | (teeth.max(0) < -_TOOTH)).mean() > _COMBED)


def top_field(picture: av.VideoFrame) -> av.VideoFrame:
    """Every other row of it. No pixel is copied."""
    graph = _graph(threading.get_ident(), picture.width, picture.height, picture.format.name)
    graph.vpush(picture)
    return graph.vpull()


@lru_cache(maxsize=32)
def _graph(thread: int, width: int, height: int, layout: str) -> av.filter.Graph:
    graph = av.filter.Graph()
    source = graph.add("buffer", f"video_size={width}x{height}:pix_fmt={layout}:time_base=1/1000")
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    return graph
