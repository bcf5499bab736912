"""The files that cameras' sinks write: replaced for a recording, and rotated for a stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedprompt.core.errors import StorageError
from fedprompt.core.rotation import HOUR_S, Retention, Rotation
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.edge_runtime.events.annotated_video import AnnotatedVideoSink
from fedprompt.edge_runtime.events.mot import MotSink
from fedprompt.site.delivery.line_file import empty, mend_last_line

_LONGEST_REST_S = 10.0

IsLive = Callable[[], bool]  # a URL may yet prove to be a recording


class FileOutputs:
    """Opens each camera's files, and keeps those of live sources under retention."""

    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._rotations: list[tuple[Rotation, IsLive]] = []

    def video_sink(self, path: Path, is_live: IsLive) -> AnnotatedVideoSink:
        rotation = Rotation(path, self._retention, HOUR_S)
        if is_live():
            self._begin_afresh(rotation, is_live)
        else:
            empty(path)
        return AnnotatedVideoSink(path, rotation.set_aside)

    def mot_sink(self, path: Path, is_live: IsLive) -> MotSink:
        if not is_live():
            return MotSink(path)
        rotation = Rotation(path, self._retention)
        mend_last_line(path, lambda _: True)
        self._begin_afresh(rotation, is_live)  # as frames count from 1 again
        return MotSink(path, appends=True)

    def add_events(self, path: Path, is_live: IsLive) -> None:
        """A start goes on with the file that is there."""
        if is_live():
            self._rotations.append((rotation := Rotation(path, self._retention), is_live))
            with suppress(StorageError):
                rotation.tidy()

    @contextmanager
    def rotated(self, supervisor: Supervisor) -> Iterator[None]:
        """On a thread, since no sink is called while a camera is down."""
        if not self._rotations:
            yield
            return
        with supervisor.running("output rotation", self._step):
            yield

    def _begin_afresh(self, rotation: Rotation, is_live: IsLive) -> None:
        self._rotations.append((rotation, is_live))
        with suppress(StorageError):  # the sink then meets the same error, and reports it
            rotation.set_aside()

    def _step(self, worker: Worker) -> None:
        rotations = [rotation for rotation, is_live in self._rotations if is_live()]
        errors = []
        for rotation in rotations:
            try:
                rotation.tidy()
            except StorageError as error:  # one file must not keep the others from expiring
                errors.append(error)
        if errors:
            raise errors[0]
        worker.recovered()
        worker.rest(min([_LONGEST_REST_S, *(own.period_s / 4 for own in rotations)]))
