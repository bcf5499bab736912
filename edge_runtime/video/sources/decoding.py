"""The pictures of an open container, decoded in hardware where that works."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer

from fedprompt.edge_runtime.video.sources import gstreamer
from fedprompt.edge_runtime.video.sources.failures import HardwareError, NoVideoError
from fedprompt.edge_runtime.video.sources.origin import HARDWARE_DECODERS, MAX_RATE, Origin
from fedprompt.edge_runtime.video.sources.timing import Watchdog

log = logging.getLogger(__name__)

USUAL_RATE = 25.0

_MAX_GUESSED_RATE = 61  # above this, FFmpeg has found the clock's tick and not the camera's
# Before release 19, PyAV stops at a title that is not UTF-8 unless it is told otherwise.
_IS_STRICT = int(av.__version__.partition(".")[0]) < 19
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if _IS_STRICT else {}

_SAMPLE_SIDE = 256  # decoders refuse very small pictures


def open_container(file: Any, hardware: str | None, **settings: Any) -> InputContainer:
    hardware = hardware if hardware in HARDWARE_DECODERS else None  # GStreamer is a process apart
    acceleration = HWAccel(hardware, allow_software_fallback=True) if hardware else None
    try:
        return av.open(file, "r", hwaccel=acceleration, **_ANY_METADATA, **settings)
    except (av.error.MemoryError, av.error.ExternalError) as error:  # a device that is full
        if hardware:
            raise HardwareError(error.strerror) from None
        raise


def _video_track(container: InputContainer) -> av.VideoStream:
    """The first that is more than an album's cover. FFmpeg can draw text files, which are not."""
    for stream in container.streams.video:
        is_cover = av.stream.Disposition.attached_pic in stream.disposition
        if not is_cover and container.format.name != "tty":
            if stream.codec_context is None:
                raise NoVideoError("PyAV has no decoder for it", "Use H.264, H.265 or MJPEG.")
            return stream
    raise NoVideoError("it has no video track", "Check its URL.")


class Decoder:
    """Decodes a container's video track, past any damage, and notes how far that went."""

    def __init__(self, container: InputContainer, hardware: str | None) -> None:
        self.container = container
        self.stream = _video_track(container)
        self.damaged_packets = 0
        self.ends_in_damage = False
        self.reached_s = -math.inf  # the latest timestamp of any track
        self.read_error: str | None = None
        self._hardware = hardware
        self._is_in_gstreamer = False

    @property
    def rate(self) -> float:
        """The average comes second, as gaps in a recording lower it."""
        guessed = self.stream.guessed_rate or 0
        average = self.stream.average_rate or 0
        if 0 < guessed < _MAX_GUESSED_RATE:
            return float(guessed)
        return float(average) if 0 < average < MAX_RATE else USUAL_RATE

    @property
    def has_timestamps(self) -> bool:
        """If not, as in MJPEG over HTTP, FFmpeg makes them up from a rate that it assumes."""
        return av.format.Flags.no_timestamps not in av.format.Flags(self.container.format.flags)

    @property
    def states_its_rate(self) -> bool:
        """Bare H.264 may, inside the bitstream. Bare MJPEG and numbered pictures cannot."""
        if self.container.format.name == "image2":
            return False
        return self.has_timestamps or bool(self.stream.codec_context.framerate)

    def stamp_s(self, picture: av.VideoFrame) -> float | None:
        # AVI stores no times for showing, and those that FFmpeg infers can be out of order.
        is_avi = self.container.format.name == "avi"
        stamp = picture.dts if is_avi or picture.pts is None else picture.pts
        time_base = self.stream.time_base
        return None if stamp is None or time_base is None else float(stamp * time_base)

    def describe(self, picture: av.VideoFrame) -> str:
        context = self.stream.codec_context
        # FFmpeg falls back to software in silence. Only a picture from a device changes format.
        is_hardware = context.is_hwaccel and context.pix_fmt != picture.format.name
        where = f"hardware ({self._hardware})" if is_hardware else "software"
        if self._is_in_gstreamer:
            where = f"GStreamer ({gstreamer.ELEMENTS[str(self._hardware)]})"
        return f"{picture.width}x{picture.height} {context.name}, decoded in {where}"

    def live_pictures(self, watchdog: Watchdog) -> Iterator[av.VideoFrame]:
        kind = str(self._hardware)
        if kind in gstreamer.ELEMENTS and self.stream.codec_context.name in gstreamer.PARSERS:
            self._is_in_gstreamer = True
            with closing(gstreamer.GStreamerDecoder(self.stream, kind)) as outside:
                yield from self._pictures(outside.decode, watchdog)
        else:
            yield from self._pictures(self._decode, watchdog)

    def _pictures(
        self, decode: Callable[[av.Packet], Iterable[av.VideoFrame]], watchdog: Watchdog | None
    ) -> Iterator[av.VideoFrame]:
        for packet in self.container.demux():
            if watchdog:
                watchdog.check()
            self._note(packet)
            if packet.stream is None or packet.stream.index != self.stream.index:
                continue
            for picture in decode(packet):
                yield picture
                if watchdog:
                    watchdog.feed()

    def recorded_pictures(self, watchdog: Watchdog | None = None) -> Iterator[av.VideoFrame]:
        """Yield every picture. When reading fails, end with those still in the decoder."""
        try:
            yield from self._pictures(self._decode, watchdog)
        except av.FFmpegError as error:
            self.read_error = error.strerror
            yield from self._decode(None)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        context = self.stream.codec_context
        try:
            pictures = self.stream.decode(packet)
        except av.FFmpegError as error:
            if context.is_hwaccel and not isinstance(error, av.InvalidDataError):
                raise HardwareError(error.strerror) from None
            self.damaged_packets += 1  # the picture heals at the next key frame
            self.ends_in_damage = True
            return []
        if context.is_hwaccel:  # PyAV 17 loses these on the way from a device
            for picture in pictures:
                picture.color_range = context.color_range
                picture.colorspace = context.colorspace
        return pictures

    def _note(self, packet: av.Packet) -> None:
        if packet.size:
            self.ends_in_damage = packet.is_corrupt
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.time_base:
            end_s = (stamp + (packet.duration or 0)) * float(packet.time_base)
            self.reached_s = max(self.reached_s, end_s)


class Hardware:
    """The kind of hardware that decodes one source, or None for software."""

    def __init__(self, origin: Origin) -> None:
        self._name = origin.name
        kinds = [kind for kind in HARDWARE_DECODERS if origin.decoder in ("auto", kind)]
        self.kind = next(filter(_can_decode, kinds), None)
        if origin.decoder in gstreamer.ELEMENTS:
            self.kind = origin.decoder
            if not gstreamer.is_installed():
                self.give_up(HardwareError(f"{gstreamer.PROGRAM} is not installed"))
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
