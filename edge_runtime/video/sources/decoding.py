"""The pictures of an open container."""

import logging
from collections.abc import Iterator
from typing import Any

import av
from av.container import InputContainer

from fedprompt.edge_runtime.video.sources.failures import NoVideoError
from fedprompt.edge_runtime.video.sources.hardware import Hardware, HardwareError
from fedprompt.edge_runtime.video.sources.timing import Watchdog

log = logging.getLogger(__name__)

USUAL_RATE = 25.0

_MAX_GUESSED_RATE = 61  # above this, FFmpeg has found the clock's tick and not the camera's
_MAX_RATE = 1000
# Before release 19, PyAV stops at a title that is not UTF-8 unless it is told otherwise.
_IS_STRICT = int(av.__version__.partition(".")[0]) < 19
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if _IS_STRICT else {}


def open_container(file: Any, hardware: Hardware | None, **settings: Any) -> InputContainer:
    acceleration = hardware.acceleration if hardware else None
    try:
        return av.open(file, "r", hwaccel=acceleration, **_ANY_METADATA, **settings)
    except (av.error.MemoryError, av.error.ExternalError) as error:  # a device that is full
        if hardware is None or acceleration is None:
            raise
        hardware.give_up(error.strerror)
        raise HardwareError from None


def video_track(container: InputContainer) -> av.VideoStream:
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

    def __init__(self, container: InputContainer, name: str, hardware: Hardware) -> None:
        self.container = container
        self.stream = video_track(container)
        self.damaged_packets = 0
        self.ends_in_damage = False
        self.reached_s = 0.0  # the latest timestamp of any track
        self._name = name
        self._hardware = hardware

    @property
    def rate(self) -> float:
        """The average comes second, as gaps in a recording lower it."""
        guessed = self.stream.guessed_rate or 0
        average = self.stream.average_rate or 0
        if 0 < guessed < _MAX_GUESSED_RATE:
            return float(guessed)
        return float(average) if 0 < average < _MAX_RATE else USUAL_RATE

    @property
    def has_timestamps(self) -> bool:
        """If not, as in MJPEG over HTTP, FFmpeg makes them up from a rate that it assumes."""
        return not self.container.format.flags & av.format.Flags.no_timestamps.value

    def stamp_s(self, picture: av.VideoFrame) -> float | None:
        # AVI stores no times for showing, and those that FFmpeg infers can be out of order.
        is_avi = self.container.format.name == "avi"
        stamp = picture.dts if is_avi or picture.pts is None else picture.pts
        time_base = self.stream.time_base
        return None if stamp is None or time_base is None else float(stamp * time_base)

    def pictures(self, watchdog: Watchdog | None = None) -> Iterator[av.VideoFrame]:
        is_first = True
        for packet in self.container.demux():
            if watchdog:
                watchdog.check()
            self._note(packet)
            if packet.stream.index != self.stream.index:
                continue
            for picture in self._decode(packet):
                if is_first:
                    self._announce(picture)
                    is_first = False
                yield picture
                if watchdog:
                    watchdog.feed()

    def held_pictures(self) -> list[av.VideoFrame]:
        """Those that are still in the decoder when reading has failed."""
        return self._decode(None)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self.stream.decode(packet)
        except av.FFmpegError as error:
            is_damage = isinstance(error, av.InvalidDataError)
            if self.stream.codec_context.is_hwaccel and not is_damage:
                self._hardware.give_up(error.strerror)
                raise HardwareError from None
            self.damaged_packets += 1  # the picture heals at the next key frame
            self.ends_in_damage = True
            return []

    def _note(self, packet: av.Packet) -> None:
        if packet.size:
            self.ends_in_damage = packet.is_corrupt
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.time_base:
            end_s = (stamp + (packet.duration or 0)) * float(packet.time_base)
            self.reached_s = max(self.reached_s, end_s)

    def _announce(self, picture: av.VideoFrame) -> None:
        context = self.stream.codec_context
        # FFmpeg falls back to software in silence. Only a picture from a device changes format.
        is_hardware = context.is_hwaccel and context.pix_fmt != picture.format.name
        log.info(
            "%s: %dx%d %s, decoded %s",
            self._name,
            picture.width,
            picture.height,
            context.name,
            f"in hardware ({self._hardware.kind})" if is_hardware else "in software",
        )
