"""A URL or a local camera as a source, read by a worker that connects again when it must."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.connecting import OpenVideo, connect
from fedprompt.edge_runtime.video.sources.credentials import Trust
from fedprompt.edge_runtime.video.sources.decoding import (
    USUAL_RATE,
    Decoder,
    Hardware,
)
from fedprompt.edge_runtime.video.sources.failures import (
    HardwareError,
    NoVideoError,
    RefusedLoginError,
    explained,
)
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.recording import Recording
from fedprompt.edge_runtime.video.sources.timing import Pacer, Timeline, Watchdog

log = logging.getLogger(__name__)

MAX_DELAY_S = 1.0
MAX_LIVE_FRAMES = 32
MAX_RECORDED_FRAMES = 4

_RESTS_AFTER_REFUSALS_S = (60.0, 300.0, 1800.0)  # a camera locks an account that keeps trying
_STALE_AFTER_S = 0.1  # behind the newest frame
_MAX_LEAP_S = 5.0  # timestamps that outrun our own clock by more have been reset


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
        self._refusals = 0  # of its login, in a row
        if not origin.verify:
            log.warning(
                "%s: any certificate is accepted, so whoever poses as the camera gets its login. "
                "Give the camera's own as its certificate, in place of that.",
                origin.name,
            )

    @property
    def has_ended(self) -> bool:
        return self._queue.is_closed and len(self._queue) == 0

    @property
    def is_connected(self) -> bool:
        return self._is_receiving or len(self._queue) > 0 or not self.is_live

    def next_frame(self) -> Frame | None:
        frame = self._queue.take()
        is_stale = frame and self.is_live and self._queue.newest_s - frame.seconds > _STALE_AFTER_S
        return replace(frame, is_stale=True) if frame and is_stale else frame

    def read(self, worker: Worker) -> None:
        """Read one connection from its start to its end, as the worker's step."""
        if self._refusals and worker.stopping.wait(self._rest_s):
            return
        try:
            self._read(worker)
            return
        except HardwareError as error:
            self._hardware.give_up(error)
            return
        except Exception as error:
            cause = explained(error)
            is_refused = isinstance(cause, RefusedLoginError) and self._origin.user is not None
            self._refusals = self._refusals + 1 if is_refused else 0
            failure = str(cause)
            if is_refused:
                failure += f" So as not to lock the account, it waits {self._rest_s / 60:g} min."
        finally:
            self._is_receiving = False
            self._wake.set()
        if not worker.stopping.is_set():
            self._fail(worker, failure)  # out here, so that the error with the URL is not chained

    def interrupt(self) -> None:
        self._queue.close()

    @property
    def _rest_s(self) -> float:
        return _RESTS_AFTER_REFUSALS_S[: self._refusals][-1]

    def _read(self, worker: Worker) -> None:
        watchdog = Watchdog(worker.stopping)
        with connect(self._origin, self._trust, self._hardware.kind, watchdog) as connection:
            self.rate = connection.decoder.rate
            if not connection.is_recording:
                self._read_stream(connection, watchdog, worker)
            if self._stream.count:  # HLS marks its last playlist as finished when it stops
                raise NoVideoError("the stream ended")
            self._read_recording(connection, watchdog, worker)

    def _read_stream(self, connection: OpenVideo, watchdog: Watchdog, worker: Worker) -> NoReturn:
        if not self.is_live:
            raise NoVideoError("it has turned into a stream")
        for frame in self._stream.frames(connection.decoder, watchdog):
            self._is_receiving = True
            worker.recovered()
            self._queue.put_live(frame)
        raise connection.failure or NoVideoError("the stream ended")

    def _read_recording(self, connection: OpenVideo, watchdog: Watchdog, worker: Worker) -> None:
        watchdog.allow(math.inf)
        self.rate = self._recording.rate(connection.decoder)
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


class FrameQueue:
    """A bounded queue. Live frames push out the oldest, and recorded ones wait for room."""

    def __init__(self, wake: threading.Event) -> None:
        self.is_closed = False
        self.newest_s = 0.0  # of a live frame
        self._wake = wake
        self._frames: deque[Frame] = deque(maxlen=MAX_LIVE_FRAMES)
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._frames)

    def put_live(self, frame: Frame) -> None:
        with self._changed:
            self._frames.append(frame)
            self.newest_s = frame.seconds
            while frame.seconds - self._frames[0].seconds > MAX_DELAY_S:
                self._frames.popleft()
        self._wake.set()

    def put_recorded(self, frame: Frame) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or len(self) < MAX_RECORDED_FRAMES)
            self._frames.append(frame)
        self._wake.set()

    def take(self) -> Frame | None:
        with self._changed:
            self._changed.notify()
            return self._frames.popleft() if self._frames else None

    def close(self) -> None:
        """No more frames are wanted, or none will come."""
        with self._changed:
            self.is_closed = True
            self._changed.notify()
        self._wake.set()


class Stream:
    """Steps within a connection are the timestamps', and gaps between connections are our own."""

    def __init__(self, origin: Origin) -> None:
        self.count = 0  # the number of the last frame given
        self._origin = origin
        self._began = time.monotonic()
        self._connections = 0
        self._seconds = -math.inf

    def frames(self, decoder: Decoder, watchdog: Watchdog) -> Iterator[Frame]:
        """Yield one connection's frames. HLS comes a segment at a time, and is spread out."""
        is_paced = decoder.container.format.name == "hls"
        pacer = Pacer()
        period_s = 1 / decoder.rate
        last_arrival = time.monotonic()
        for position, picture in enumerate(decoder.live_pictures(watchdog)):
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
            placed = self.count, self._seconds, time.time(), self._connections
            yield Frame(picture, *placed, rotate=self._origin.rotate)

    def _count_connection(self, description: str) -> None:
        name = self._origin.name
        self._connections += 1
        log.info("%s: connected, %s", name, description)
        for setting in ("start", "frame_rate"):
            if getattr(self._origin, setting) and self._connections == 1:
                given = setting.replace("_", " ")
                log.warning(
                    "%s is a live stream, so the %s given for it has no effect.", name, given
                )
