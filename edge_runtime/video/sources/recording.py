"""Every frame of a recording, on a disk or behind a URL, with the time when it was recorded."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone

import av
from av.container import InputContainer
from pydantic import TypeAdapter

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.decoding import Decoder
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import Timeline, Watchdog, without_wild_stamps

log = logging.getLogger(__name__)

# An iPhone keeps the first through editing and exporting, which renew the second.
_CREATION_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_FIRST_CREDIBLE_YEAR = 2002  # a clock that was never set starts in 1904, 1970, 2000 or 2001
_MAX_AHEAD_S = 86400.0  # a local time that is marked as UTC can be ahead of ours
_LONGEST_WAIT_S = 2.0  # for a frame in real time, as the video thread waits too
_SLACK_S = 0.5  # between the length that a file declares and what it holds
# These declare no length. FFmpeg guesses one from their last timestamps.
_ENDLESS_FORMATS = ("mpegts", "mpeg", "dhav")
_TS_PACKET_BYTES = (188, 192, 204)


class Recording:
    """Numbers and times a recording's frames. Opened again, it goes on where it had got to."""

    def __init__(self, origin: Origin) -> None:
        self.count = 0  # the number of the last frame given
        self._origin = origin
        self._label = origin.name if origin.is_live else origin.place
        self._began = time.time()
        self._seconds = 0.0
        self._wild_stamps = 0
        self._passed_over_s = 0.0  # of gaps, in real time

    def rate(self, decoder: Decoder) -> float:
        return self._origin.frame_rate or decoder.rate

    def frames(
        self, decoder: Decoder, watchdog: Watchdog | None = None, skipped: int = 0
    ) -> Iterator[Frame]:
        """Yield those not yet given. Numbered pictures may begin after `skipped` others."""
        decoder.stream.codec_context.thread_type = "AUTO"  # decode ahead while a frame is in use
        start = self._start(decoder)
        timeline = Timeline()
        period_s = 1 / self.rate(decoder)
        is_numbered = decoder.container.format.name == "image2"
        for number, (stamp_s, picture) in enumerate(self._stamped(decoder, watchdog), 1):
            if number == 1 and not skipped:
                self._announce(decoder, picture)
            seconds = timeline.place(stamp_s, period_s, math.inf)
            if is_numbered and picture.pts is not None:
                number = skipped + picture.pts + 1  # a broken one must not shift those after it
                seconds = (number - 1) * period_s
            if number > self.count:
                self.count = number
                self._seconds = seconds
                if self._origin.real_time:
                    self._wait_until(start + seconds)
                yield Frame(picture, number, seconds, start + seconds, rotate=self._origin.rotate)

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
        if self._wild_stamps:
            log.warning(
                "%s is damaged: %d of its timestamps were wild, and were replaced.",
                self._label,
                self._wild_stamps,
            )

    def _wait_until(self, moment: float) -> None:
        wait_s = moment - self._passed_over_s - time.time()
        if wait_s > _LONGEST_WAIT_S:
            self._passed_over_s += wait_s
        elif wait_s > 0:
            time.sleep(wait_s)

    def _stamped(
        self, decoder: Decoder, watchdog: Watchdog | None
    ) -> Iterator[tuple[float | None, av.VideoFrame]]:
        """Give each picture with its timestamp, if that is to be believed."""
        pictures = decoder.recorded_pictures(watchdog)
        if self._origin.frame_rate:
            yield from ((None, picture) for picture in pictures)
            return
        self._wild_stamps = 0
        stamped = ((decoder.stamp_s(picture), picture) for picture in pictures)
        for stamp_s, picture in without_wild_stamps(stamped, 1 / decoder.rate):
            self._wild_stamps += stamp_s != decoder.stamp_s(picture)
            yield stamp_s, picture

    def _announce(self, decoder: Decoder, picture: av.VideoFrame) -> None:
        log.info("%s: %s", self._origin.name, decoder.describe(picture))
        if not (decoder.states_its_rate or self._origin.frame_rate or self.count):
            log.warning(
                "%s has no timestamps, and states no frame rate, so %g a second is assumed. If "
                "that is wrong, so is every time and dwell: give frame-rate under [cameras.%s].",
                self._label,
                decoder.rate,
                self._origin.name,
            )

    def _start(self, decoder: Decoder) -> float:
        if self._origin.start:
            return self._origin.start.timestamp()
        if self._origin.real_time:
            return self._began
        if created := _creation_time(decoder.container):
            log.info("%s: recorded at %s, by its own account", self._origin.name, created)
            return created.timestamp()
        if not self.count:
            log.info("%s: it states no start, so it is taken to begin now", self._origin.name)
        return self._began


def _creation_time(container: InputContainer) -> datetime | None:
    """One with no zone, as AVI and DAV have, is local time."""
    for created in _stated_times(container):
        is_set = created.year >= _FIRST_CREDIBLE_YEAR
        if is_set and created.timestamp() < time.time() + _MAX_AHEAD_S:
            return created
    return None


def _stated_times(container: InputContainer) -> Iterator[datetime]:
    for tag in _CREATION_TAGS:
        with suppress(KeyError, ValueError):
            yield TypeAdapter(datetime).validate_python(container.metadata[tag])
    if container.format.name == "dhav" and container.start_time:
        # Its timestamps are the recorder's wall clock, which FFmpeg reads as if it were UTC.
        clock = datetime.fromtimestamp(container.start_time / av.time_base, timezone.utc)
        yield clock.replace(tzinfo=None)


def _sign_of_truncation(decoder: Decoder) -> str | None:
    """FFmpeg takes most cuts for an ordinary end."""
    container = decoder.container
    kind = container.format.name
    if kind == "image2":
        return None
    declared_s = _declared_s(decoder)
    # Where a clock is about to wrap, FFmpeg makes the timestamps before that negative.
    reached_s = decoder.reached_s - min((container.start_time or 0) / av.time_base, 0)
    if declared_s and declared_s - reached_s > max(_SLACK_S, 2 / decoder.rate):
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
    if not decoder.has_timestamps or decoder.container.format.name in _ENDLESS_FORMATS:
        return 0.0
    return (decoder.container.duration or 0) / av.time_base
