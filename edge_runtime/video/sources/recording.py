"""Every frame of a recording, on a disk or behind a URL, with the time when it was recorded."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime

import av
from pydantic import TypeAdapter

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.decoding import Decoder
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import Timeline, Watchdog

log = logging.getLogger(__name__)

# An iPhone keeps the first through editing and exporting, which renew the second.
_CREATION_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_FIRST_CREDIBLE_YEAR = 2002  # a clock that was never set starts in 1904, 1970, 2000 or 2001
_MAX_AHEAD_S = 86400.0  # a local time that is marked as UTC can be ahead of ours
_SLACK_S = 0.5  # between the length that a file declares and what it holds
_TS_PACKET_BYTES = (188, 192, 204)


class Recording:
    """Numbers and times a recording's frames. Opened again, it goes on where it had got to."""

    def __init__(self, origin: Origin) -> None:
        self.count = 0  # the number of the last frame given
        self._origin = origin
        self._label = origin.name if origin.is_live else origin.place
        self._began = time.time()
        self._seconds = 0.0

    def frames(self, decoder: Decoder, watchdog: Watchdog | None = None) -> Iterator[Frame]:
        decoder.stream.codec_context.thread_type = "AUTO"  # decode ahead while a frame is in use
        start = self._start(decoder.container.metadata)
        timeline = Timeline()
        period_s = 1 / decoder.rate
        is_numbered = decoder.container.format.name == "image2"
        for number, picture in enumerate(decoder.recorded_pictures(watchdog), 1):
            if number == 1:
                log.info("%s: %s", self._origin.name, decoder.describe(picture))
            seconds = timeline.place(decoder.stamp_s(picture), period_s, math.inf)
            if is_numbered and picture.pts is not None:
                number = picture.pts + 1  # a broken picture must not shift those after it
            if number > self.count:
                self.count = number
                self._seconds = seconds
                yield Frame(picture, number, seconds, start + seconds)

    def report_losses(self, decoder: Decoder, known_cut: str | None = None) -> None:
        """Call it after the last frame."""
        if sign := known_cut or decoder.read_error or _sign_of_truncation(decoder):
            log.warning(
                "%s is truncated (%s). It was processed as far as it goes: %d frames, %.1f s.",
                self._label,
                sign,
                self.count,
                self._seconds,
            )
        elif decoder.damaged_packets:
            log.warning(
                "%s is damaged: %d of its frames could not be decoded, and were skipped.",
                self._label,
                decoder.damaged_packets,
            )

    def _start(self, metadata: Mapping[str, str]) -> float:
        if self._origin.start:
            return self._origin.start.timestamp()
        if created := _creation_time(metadata):
            log.info("%s: recorded at %s, by its own account", self._origin.name, created)
            return created.timestamp()
        return self._began


def _creation_time(metadata: Mapping[str, str]) -> datetime | None:
    """One with no zone, as AVI has, is local time."""
    for tag in _CREATION_TAGS:
        with suppress(KeyError, ValueError):
            created = TypeAdapter(datetime).validate_python(metadata[tag])
            is_set = created.year >= _FIRST_CREDIBLE_YEAR
            if is_set and created.timestamp() < time.time() + _MAX_AHEAD_S:
                return created
    return None


def _sign_of_truncation(decoder: Decoder) -> str | None:
    """FFmpeg takes most cuts for an ordinary end."""
    container = decoder.container
    kind = container.format.name
    if kind == "image2":
        return None
    declared_s = _declared_s(decoder)
    if declared_s - decoder.reached_s > max(_SLACK_S, 2 / decoder.rate):
        return f"it should last {declared_s:.1f} s"
    if decoder.ends_in_damage:
        return "its last frame is incomplete"
    if kind == "mpegts" and all(max(container.size or 0, 0) % size for size in _TS_PACKET_BYTES):
        return "its last packet is incomplete"
    if kind.startswith("matroska") and not container.duration:
        return "its recorder never closed it"
    return None


def _declared_s(decoder: Decoder) -> float:
    stream = decoder.stream
    if decoder.container.format.name == "avi":  # whose duration FFmpeg scales to what is left
        return float(stream.frames * (stream.time_base or 0))
    if not decoder.has_timestamps:
        return 0.0
    return (decoder.container.duration or 0) / av.time_base
