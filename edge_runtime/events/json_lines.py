"""Events as JSON Lines."""

import json
import sys
from datetime import datetime, timezone
from pathlib import Path

from fedprompt.core.files import writing
from fedprompt.edge_runtime.events.types import (
    Connected,
    Disconnected,
    Event,
    Identified,
    Left,
    Track,
)

_FORMAT_VERSION = 1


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


def record_of(event: Event) -> dict[str, object] | None:
    """The keys that other systems read. None for an event that is not for them."""
    match event:
        case Connected():
            return _common_keys("connected", event) | {"frame": event.frame}
        case Disconnected():
            return _common_keys("disconnected", event)
        case Identified():
            return _common_keys("identified", event) | _track_keys(event.track)
        case Left():
            return _common_keys("left", event) | _track_keys(event.track)
    return None


def _common_keys(kind: str, event: Event) -> dict[str, object]:
    time = datetime.fromtimestamp(event.time, timezone.utc).isoformat(timespec="milliseconds")
    return {"format_version": _FORMAT_VERSION, "event": kind, "time": time, "camera": event.camera}


def _track_keys(track: Track) -> dict[str, object]:
    person = track.person
    return {
        "frame": track.frame,
        "seconds": round(track.seconds, 3),
        "since": round(track.since, 3),
        "track": track.number,
        "box": [round(value, 1) for value in track.box],
        "status": _status_of(track),
        "person": person and person.number,
        "fleet_id": person and person.fleet_id,
        "name": person and person.name,
        "similarity": track.similarity and round(track.similarity, 3),
    }


def _status_of(track: Track) -> str:
    if track.person is None:
        return "unknown"
    return "new" if track.similarity is None else "known"
