"""Events as JSON Lines."""

import io
import json
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedprompt.core.files import writing
from fedprompt.core.rotation import parts_of
from fedprompt.protocol.event_records import erase_names, sent_record_of, without_names
from fedprompt.protocol.events import Event, Forgotten
from fedprompt.site.delivery.line_file import LineFile, mend_last_line


class JsonLinesSink:
    """Prints events, or appends them to a file.

    An event may be on its way while its person is forgotten. So `is_forgotten` is asked about the
    fleet id of one with a name, both before it is written and after.
    """

    def __init__(
        self,
        path: Path | None,
        device: str | None = None,
        is_forgotten: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.name = "events"
        self.may_stall = path is None or (path.exists() and not path.is_file())
        self._device = device
        self._writing = threading.Lock()
        self._is_forgotten = is_forgotten
        self._announced: str | None = None  # the id of the last erasure's event
        self._has_announced = False  # since the last `write`, whose caller may await a recovery
        self._named: set[str] = set()  # the fleet ids of lines that may not be in the file yet
        if path:
            mend_last_line(path, _is_torn)
        self._file = LineFile(path) if path else None

    def write(self, event: Event) -> bool:
        with self._writing:
            has_announced, self._has_announced = self._has_announced, False
            return self._write(event) or has_announced

    def announce(self, event: Forgotten) -> None:
        """Return once it is written. After an error it waits in memory: give it again."""
        with self._writing:
            is_held = self._file and event.id == self._announced
            self._announced = event.id
            self._write(Event(camera="", time=0) if is_held else event)  # which only catches up
            self._has_announced = True

    def _write(self, event: Event) -> bool:
        record = sent_record_of(event, self._device)
        line = json.dumps(record) + "\n" if record else ""
        if record and (record.get("name") or record.get("possibly")):
            if self._is_forgotten(record["fleet_id"]):
                line = without_names(line)
            elif not self.may_stall:
                self._named.add(record["fleet_id"])
        if self._file:
            has_written = self._file.append(line)
            self._erase_late_names(self._file.path)
            return has_written
        if line:
            _print(line)
        return bool(line)

    def close(self) -> None:
        if self._file:
            with self._writing:
                self._file.close()
                self._erase_late_names(self._file.path)

    def _erase_late_names(self, path: Path) -> None:
        if forgotten := set(filter(self._is_forgotten, self._named)):
            with writing(path):
                for part in parts_of(path):
                    erase_names(part, forgotten)
        self._named.clear()


def _print(line: str) -> None:
    """Wait for room first. A write that waited would hold the lock that Python needs to exit."""
    with suppress(io.UnsupportedOperation):  # a program may have put a buffer there
        select.select([], [sys.stdout], [])
    sys.stdout.write(line)
    sys.stdout.flush()


def _is_torn(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.startswith((b"{", b"\0"))  # anything else is not ours to cut
    return False
