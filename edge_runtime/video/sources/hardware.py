"""Choosing a hardware decoder, and doing without it when it fails."""

import logging
from functools import cache
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available

from fedprompt.edge_runtime.video.sources.origin import HARDWARE_DECODERS, Origin

log = logging.getLogger(__name__)

_SAMPLE_SIDE = 256  # decoders refuse very small pictures


class HardwareError(Exception):
    """The hardware decoder has failed. Give it up, and open the video again."""


class Hardware:
    """The kind of hardware that decodes one source, or None for software."""

    def __init__(self, origin: Origin) -> None:
        self._name = origin.name
        kinds = [kind for kind in HARDWARE_DECODERS if origin.decoder in ("auto", kind)]
        self.kind = next(filter(_can_decode, kinds), None)
        if self.kind is None and origin.decoder in HARDWARE_DECODERS:
            log.warning(
                "%s: this machine or this build of PyAV cannot decode with %s. Using software.",
                origin.name,
                origin.decoder,
            )

    def give_up(self, error: HardwareError) -> None:
        log.warning(
            "%s: decoding with %s fails (%s). Using software.", self._name, self.kind, error
        )
        self.kind = None


@cache
def _can_decode(kind: str) -> bool:
    """PyAV lists what it was built with, and a device may open though it has no decoder."""
    return kind in hwdevices_available() and any(_decodes(kind, c) for c in ("h264", "hevc"))


def _decodes(kind: str, codec: str) -> bool:
    try:
        acceleration = HWAccel(kind, allow_software_fallback=False)
        decoder: Any = av.CodecContext.create(codec, "r", hwaccel=acceleration)
        return decoder.is_hwaccel and any(map(decoder.decode, [*_sample(codec), None]))
    except (av.FFmpegError, RuntimeError, ValueError):
        return False


def _sample(codec: str) -> list[av.Packet]:
    """One black picture."""
    encoder: Any = av.CodecContext.create(codec, "w")
    encoder.width = encoder.height = _SAMPLE_SIDE
    encoder.pix_fmt = "yuv420p"
    encoder.options = {"x265-params": "log-level=none"} if codec == "hevc" else {}
    black = av.VideoFrame.from_ndarray(np.zeros((_SAMPLE_SIDE, _SAMPLE_SIDE, 3), np.uint8))
    return encoder.encode(black) + encoder.encode(None)
