"""Every frame of a live stream, numbered and timed through all of its connections."""

import logging
import math
import time
from collections.abc import Iterator

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.decoding import Decoder
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import Pacer, Timeline, Watchdog

log = logging.getLogger(__name__)

_MAX_LEAP_S = 5.0  # timestamps that outrun our own clock by more have been reset


class Stream:
    """Steps within a connection are the timestamps', and gaps between connections are our own."""

    def __init__(self, origin: Origin) -> None:
        self.count = 0  # the number of the last frame given
        self._origin = origin
        self._began = time.monotonic()
        self._connections = 0
        self._seconds = -math.inf

    def frames(self, decoder: Decoder, watchdog: Watchdog) -> Iterator[Frame]:
        """Those of one connection. HLS comes a segment at a time, and is spread out again."""
        is_paced = decoder.container.format.name == "hls"
        pacer = Pacer()
        period_s = 1 / decoder.rate
        last_arrival = time.monotonic()
        for position, picture in enumerate(decoder.pictures(watchdog)):
            now = time.monotonic()
            waited_s = now - last_arrival
            last_arrival = now
            if position == 0:
                timeline = Timeline(max(now - self._began, self._seconds + period_s))
                self._count_connection(decoder.describe(picture))
            self._seconds = timeline.place(
                decoder.stamp_s(picture) if decoder.has_timestamps else None,
                likely_step_s=period_s if is_paced else waited_s,
                max_step_s=waited_s + _MAX_LEAP_S,
            )
            if is_paced:
                watchdog.rest(pacer.delay_s(self._seconds, now))
            self.count += 1
            yield Frame(picture, self.count, self._seconds, time.time(), self._connections)

    def _count_connection(self, description: str) -> None:
        name = self._origin.name
        self._connections += 1
        log.info("%s: connected, %s", name, description)
        if self._origin.start and self._connections == 1:
            log.warning("%s is a live stream, so the start given for it has no effect.", name)
