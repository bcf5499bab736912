"""A URL or a local camera as a source, read by a worker that connects again when it must."""

import logging
import math
import threading
from typing import NoReturn

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.buffering import FrameQueue
from fedprompt.edge_runtime.video.sources.connecting import Connection, connect
from fedprompt.edge_runtime.video.sources.decoding import USUAL_RATE
from fedprompt.edge_runtime.video.sources.failures import NoVideoError, explained
from fedprompt.edge_runtime.video.sources.hardware import Hardware, HardwareError
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.recording import Recording
from fedprompt.edge_runtime.video.sources.streaming import Stream
from fedprompt.edge_runtime.video.sources.timing import Watchdog
from fedprompt.edge_runtime.video.sources.tls import Trust

log = logging.getLogger(__name__)


class LiveSource:
    """Decodes all the time and drops what is not taken, unless its URL proves to be a file."""

    def __init__(self, origin: Origin, wake: threading.Event) -> None:
        self.name = origin.name
        self.rate = USUAL_RATE
        self.is_live = True
        self._origin = origin
        self._wake = wake
        self._trust = Trust(origin)
        self._hardware = Hardware(origin)
        self._stream = Stream(origin)
        self._recording = Recording(origin)
        self._queue = FrameQueue(wake)
        self._is_receiving = False
        self._last_failure: str | None = None

    @property
    def has_ended(self) -> bool:
        return self._queue.is_closed and len(self._queue) == 0

    @property
    def is_connected(self) -> bool:
        return self._is_receiving or len(self._queue) > 0 or not self.is_live

    def next_frame(self) -> Frame | None:
        return self._queue.take()

    def read(self, worker: Worker) -> None:
        """The worker's step: one connection, from its start to its end."""
        try:
            self._read(worker)
            return
        except HardwareError as error:
            self._hardware.give_up(error)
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
        with connect(self._origin, self._trust, self._hardware.kind, watchdog) as connection:
            self.rate = connection.decoder.rate
            if not connection.is_recording:
                self._read_stream(connection, watchdog, worker)
            if self._stream.count:  # HLS marks its last playlist as finished when it stops
                raise NoVideoError("the stream ended")
            self._read_recording(connection, watchdog, worker)

    def _read_stream(self, connection: Connection, watchdog: Watchdog, worker: Worker) -> NoReturn:
        if not self.is_live:
            raise NoVideoError("it has turned into a stream")
        for frame in self._stream.frames(connection.decoder, watchdog):
            self._is_receiving = True
            worker.recovered()
            self._queue.put_live(frame)
        raise connection.failure or NoVideoError("the stream ended")

    def _read_recording(self, connection: Connection, watchdog: Watchdog, worker: Worker) -> None:
        watchdog.allow(math.inf)
        for frame in self._recording.frames(connection.decoder, watchdog):
            self.is_live = False
            worker.recovered()
            self._queue.put_recorded(frame)
        failure = connection.failure
        if not self._recording.count:
            raise failure or NoVideoError("no frame of it can be decoded", "Download it first.")
        if not worker.stopping.is_set():
            self._recording.report_losses(connection.decoder, failure.cause if failure else None)
        self._end(worker)

    def _fail(self, worker: Worker, failure: str) -> None:
        if not self.is_live:  # a run waits for its recordings, so one cannot be left open
            count = self._recording.count
            log.warning("%s ends early, after %d frames. %s", self.name, count, failure)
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
