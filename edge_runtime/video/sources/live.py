"""A URL or a local camera as a source, read by a worker that connects again when it must."""

import logging
import math
import threading
import time
from typing import NoReturn

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.buffering import FrameQueue
from fedprompt.edge_runtime.video.sources.connecting import Connection, connect
from fedprompt.edge_runtime.video.sources.decoding import USUAL_RATE, Decoder
from fedprompt.edge_runtime.video.sources.failures import NoVideoError, explained
from fedprompt.edge_runtime.video.sources.hardware import Hardware, HardwareError
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.recording import Recording
from fedprompt.edge_runtime.video.sources.timing import Pacer, Timeline, Watchdog
from fedprompt.edge_runtime.video.sources.tls import Trust

log = logging.getLogger(__name__)

_MAX_LEAP_S = 5.0  # timestamps that outrun our own clock by more have been reset


class LiveSource:
    """Decodes all the time and drops what is not taken, unless its URL proves to be a file."""

    def __init__(self, origin: Origin, wake: threading.Event) -> None:
        self.name = origin.name
        self.rate = USUAL_RATE
        self.is_live = True
        self.has_ended = False
        self._origin = origin
        self._wake = wake
        self._trust = Trust(origin)
        self._hardware = Hardware(origin)
        self._recording = Recording(origin)
        self._queue = FrameQueue()
        self._began = time.monotonic()
        self._is_receiving = False
        self._connections = 0
        self._count = 0
        self._seconds = -math.inf
        self._last_failure: str | None = None

    @property
    def is_connected(self) -> bool:
        return self._is_receiving or len(self._queue) > 0 or not self.is_live

    def next_frame(self) -> Frame | None:
        is_recording = not self.is_live
        frame = self._queue.take(wait=is_recording)
        self.has_ended = is_recording and frame is None
        return frame

    def read(self, worker: Worker) -> None:
        """The worker's step: one connection, from its start to its end."""
        try:
            self._read(worker)
            return
        except HardwareError:
            return
        except Exception as error:
            failure = str(explained(error))
        finally:
            self._is_receiving = False
            self._wake.set()
        if not worker.stopping.is_set():
            self._fail(worker, failure)  # out here, so that the error with the URL is not chained

    def interrupt(self) -> None:
        self._queue.close()

    def _read(self, worker: Worker) -> None:
        watchdog = Watchdog(worker.stopping)
        with connect(self._origin, self._trust, self._hardware, watchdog) as connection:
            decoder = Decoder(connection.container, self.name, self._hardware)
            self.rate = decoder.rate
            watchdog.feed()
            # A stream stays one, though its last playlist is marked as finished when it stops.
            if connection.is_recording and not self._count:
                self._read_recording(connection, decoder, watchdog, worker)
            elif connection.is_recording:
                raise NoVideoError("the stream ended")
            else:
                self._read_stream(connection, decoder, watchdog, worker)

    def _read_stream(
        self, connection: Connection, decoder: Decoder, watchdog: Watchdog, worker: Worker
    ) -> NoReturn:
        pacer = Pacer()
        period_s = 1 / decoder.rate
        arrived_at = time.monotonic()
        for position, picture in enumerate(decoder.pictures(watchdog)):
            now = time.monotonic()
            waited_s = now - arrived_at
            arrived_at = now
            if position == 0:
                timeline = Timeline(max(now - self._began, self._seconds + period_s))
                self._on_connected(worker)
            self._seconds = timeline.place(
                decoder.stamp_s(picture) if decoder.has_timestamps else None,
                likely_step_s=period_s if connection.comes_in_bursts else waited_s,
                max_step_s=waited_s + _MAX_LEAP_S,
            )
            if connection.comes_in_bursts:
                worker.rest(pacer.delay_s(self._seconds, now))
            self._count += 1
            frame = Frame(picture, self._count, self._seconds, time.time(), self._connections)
            self._queue.put_live(frame)
            self._wake.set()
        raise connection.failure or NoVideoError("the stream ended")

    def _read_recording(
        self, connection: Connection, decoder: Decoder, watchdog: Watchdog, worker: Worker
    ) -> None:
        watchdog.patience_s = math.inf
        for frame in self._recording.frames(decoder, watchdog):
            self.is_live = False
            worker.recovered()
            self._queue.put_recorded(frame)
            self._wake.set()
        failure = connection.failure
        if not self._recording.count:
            raise failure or NoVideoError("no frame of it can be decoded", "Check its URL.")
        if not worker.stopping.is_set():
            self._recording.report_losses(decoder, failure.cause if failure else None)
        self._end(worker)

    def _on_connected(self, worker: Worker) -> None:
        self._connections += 1
        self._is_receiving = True
        worker.recovered()
        if self._origin.start and self._connections == 1:
            log.warning("%s is a live stream, so the start given for it has no effect.", self.name)

    def _fail(self, worker: Worker, failure: str) -> None:
        if not self.is_live:  # the pipeline waits for a recording, so it cannot be left open
            log.warning(
                "%s ends early, after %d frames. %s", self.name, self._recording.count, failure
            )
            self._end(worker)
            return
        # The worker logs the first failure only, but a refused login after a timeout is news.
        if worker.problem and failure != self._last_failure:
            log.warning("%s: %s Trying again.", worker.name, failure)
        self._last_failure = failure
        raise FedPromptError(failure)

    def _end(self, worker: Worker) -> None:
        worker.stopping.set()
        self._queue.close()
