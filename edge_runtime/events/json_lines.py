"""Events as JSON Lines."""

import json
import sys
from pathlib import Path

from fedprompt.core.files import writing
from fedprompt.edge_runtime.events.records import record_of
from fedprompt.edge_runtime.events.types import Event


class JsonLinesSink:
    """Prints events, or appends them to a file. That is opened for each, so it can be rotated."""

    def __init__(self, path: Path | None) -> None:
        self.name = "events"
        self._path = path
        self._append("")

    def write(self, event: Event) -> bool:
        if record := record_of(event):
            self._append(json.dumps(record) + "\n")
        return bool(record)

    def close(self) -> None:
        """Nothing is held open."""

    def _append(self, text: str) -> None:
        if self._path is None:
            sys.stdout.write(text)
            sys.stdout.flush()
            return
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as stream:
                stream.write(text)
