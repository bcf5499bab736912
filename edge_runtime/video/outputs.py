"""What a run writes as text: events in JSON Lines, and boxes in MOT format."""

import json
import logging
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from fedprompt.core.errors import StorageError
from fedprompt.core.files import writing
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.identifying import Tracklet

log = logging.getLogger(__name__)

_MAX_DELAY_S = 10.0  # that a MOT row waits for its person
_FORMAT_VERSION, _UNKNOWN = 1, -1


class Events:
    """Appended to a file, which is opened for each so that it can be rotated, or printed."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._reminders = path, Reminders(log)
        self._append("")

    def of_visit(self, camera: str, event: str, visit: Tracklet) -> None:
        sighting = visit.sighting
        person, similarity = (sighting.person, sighting.similarity) if sighting else (None, None)
        self.write(
            camera,
            event,
            frame=visit.last_frame,
            seconds=round(visit.last_seen, 3),
            since=round(visit.began, 3),
            track=visit.number,
            box=[round(float(value), 1) for value in visit.box],
            status="unknown" if not person else "new" if similarity is None else "known",
            person=person and person.number,
            fleet_id=person and person.fleet_id,
            name=person and person.name,
            similarity=similarity and round(similarity, 3),
        )

    def write(self, camera: str, event: str, **fields: object) -> None:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        common = {"format_version": _FORMAT_VERSION, "event": event, "time": now, "camera": camera}
        try:
            self._append(json.dumps(common | fields) + "\n")
        except StorageError as error:  # a full disk must not stop the cameras
            self._reminders.warn("", f"{error} Events are lost until then.")

    def _append(self, text: str) -> None:
        if self._path is None:
            sys.stdout.write(text)
            sys.stdout.flush()
            return
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as stream:
                stream.write(text)


class MotWriter:
    """A frame waits until its people are known, so that a track has its id from the start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = path.open("w")
        self._waiting: deque[tuple[int, float, list[tuple[Tracklet, Sequence[float]]]]] = deque()

    def add(self, frame: Frame, visits: Sequence[Tracklet]) -> None:
        self._waiting.append((frame.number, frame.seconds, [(v, v.box.tolist()) for v in visits]))
        while self._waiting:
            _, seconds, boxes = self._waiting[0]
            is_settled = all(visit.sighting or visit.has_ended for visit, _ in boxes)
            if not is_settled and frame.seconds - seconds < _MAX_DELAY_S:
                break
            self._write_oldest()

    def close(self) -> None:
        try:
            while self._waiting:
                self._write_oldest()
        finally:
            with suppress(OSError):
                self._stream.close()

    def _write_oldest(self) -> None:
        (number, _, boxes), taken = self._waiting.popleft(), set[int]()
        with writing(self._path):
            for visit, (left, top, right, bottom) in boxes:
                person = visit.person if visit.person and visit.person not in taken else _UNKNOWN
                taken.add(person)
                box = f"{left + 1:.1f},{top + 1:.1f},{right - left:.1f},{bottom - top:.1f}"
                self._stream.write(f"{number},{person},{box},1,-1,-1,-1\n")
            self._stream.flush()
