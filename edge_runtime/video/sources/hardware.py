"""Choosing a hardware decoder, and doing without it when it fails."""

import logging
from functools import cache

import av
from av.codec.hwaccel import HWAccel, hwdevices_available

from fedprompt.edge_runtime.video.sources.origin import HARDWARE_DECODERS, Origin

log = logging.getLogger(__name__)


class HardwareError(Exception):
    """The hardware decoder has failed. Open the video again, which will be in software."""


class Hardware:
    """The kind of hardware that decodes one source, or None for software."""

    def __init__(self, origin: Origin) -> None:
        self._name = origin.name
        kinds = [kind for kind in HARDWARE_DECODERS if origin.decoder in ("auto", kind)]
        self.kind = next(filter(_is_usable, kinds), None)
        if self.kind is None and origin.decoder in HARDWARE_DECODERS:
            log.warning(
                "%s: this machine or this build of PyAV cannot decode with %s. Using software.",
                origin.name,
                origin.decoder,
            )

    @property
    def acceleration(self) -> HWAccel | None:
        return HWAccel(self.kind, allow_software_fallback=True) if self.kind else None

    def give_up(self, cause: str | None) -> None:
        log.warning(
            "%s: decoding with %s fails (%s). Using software.", self._name, self.kind, cause
        )
        self.kind = None


@cache
def _is_usable(kind: str) -> bool:
    """PyAV lists what it was built with. Only opening the device tells whether it is there."""
    if kind not in hwdevices_available():
        return False
    for codec in ("h264", "hevc"):
        try:
            if av.CodecContext.create(codec, "r", hwaccel=HWAccel(kind)).is_hwaccel:
                return True
        except av.FFmpegError:
            return False
    return False
