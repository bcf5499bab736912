"""Events as JSON Lines."""

import json
import sys
from pathlib import Path

from fedprompt.edge_runtime.events.line_file import LineFile, mend_last_line
from fedprompt.protocol.event_records import sent_record_of
from fedprompt.protocol.events import Event


class JsonLinesSink:
    """Prints events, or appends them to a file."""

    def __init__(self, path: Path | None, device: str | None = None) -> None:
        self.name = "events"
        self._device = device
        if path:
            mend_last_line(path, _is_torn)
        self._file = LineFile(path) if path else None

    def write(self, event: Event) -> bool:
        record = sent_record_of(event, self._device)
        line = json.dumps(record) + "\n" if record else ""
        if self._file:
            return self._file.append(line)
        if line:
            sys.stdout.write(line)
            sys.stdout.flush()
        return bool(line)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _is_torn(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.startswith((b"{", b"\0"))  # anything else is not ours to cut
    return False
