"""The JSON form of events, which every destination shares."""

import json
import os
import re
from collections.abc import Container
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from fedprompt.protocol.events import (
    Alerted,
    Connected,
    Crossed,
    Disconnected,
    Entered,
    Event,
    Exited,
    Forgotten,
    Identified,
    Left,
    Revised,
    Track,
)
from fedprompt.protocol.tracks import Person

_FORMAT_VERSION = 1
_NAME = re.compile(r'("(?:name|possibly)":) ("(?:[^"\\]|\\.)*")')
_FLEET_ID = re.compile(r'"fleet_id": "(\w+)"')
_TRACK_KEYS = ("frame", "seconds", "since", "track", "box")


def sent_record_of(event: Event, device: str | None) -> dict[str, Any] | None:
    """With the keys that tell it from every other event of a fleet."""
    record = record_of(event)
    return record and record | {"device": device, "id": event.id}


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
        case Entered():
            return _common_keys("entered", event) | _track_keys(event.track) | {"zone": event.zone}
        case Exited():
            stay = {"zone": event.zone, "dwell_s": round(event.dwell_s, 3)}
            return _common_keys("exited", event) | _track_keys(event.track) | stay
        case Crossed():
            way = {"line": event.line, "direction": event.direction}
            return _common_keys("crossed", event) | _track_keys(event.track) | way
        case Revised():
            keys = _later_keys(event)
            keys["previous_person"] = event.previous and event.previous.number
            keys["previous_fleet_id"] = event.previous and event.previous.fleet_id
            return _common_keys("revised", event) | keys
        case Alerted():
            return _common_keys("alert", event) | _later_keys(event)
        case Forgotten():
            return _common_keys("forgotten", event) | {
                "camera": None,
                "person": event.person,
                "fleet_id": event.fleet_id,
                "former_people": event.former_people,
                "former_fleet_ids": event.former_fleet_ids,
            }
    return None


def sighting_of(event: Event) -> int | None:
    """Give the key of the sighting that it tells of."""
    if isinstance(event, Revised | Alerted):
        return event.key
    return event.track.key if hasattr(event, "track") else None


def without_names(line: str) -> str:
    """Put null for each name in an event's JSON, and pad that to the same length."""
    return _NAME.sub(lambda name: f"{name[1]}null".ljust(len(name[0])), line)


def erase_names(path: Path, fleet_ids: Container[str], name: str | None = None) -> int:
    """Erase, from a file of events, this name and any others that these people had.

    Lines are written over where they are. That needs no room, and disturbs no writer or reader.
    Return how many there were.
    """
    count = offset = 0
    with path.open("r+b") as file:
        for line in file:
            if b'"name": "' in line or b'"possibly": "' in line:
                text = line.decode("latin-1")
                is_theirs = any(own in fleet_ids for own in _FLEET_ID.findall(text))
                if is_theirs or json.dumps(name) in dict(_NAME.findall(text)).values():
                    os.pwrite(file.fileno(), without_names(text).encode("latin-1"), offset)
                    count += 1
            offset += len(line)
        os.fsync(file.fileno())
    return count


def _common_keys(kind: str, event: Event) -> dict[str, object]:
    time = datetime.fromtimestamp(event.time, timezone.utc).isoformat(timespec="milliseconds")
    return {"format_version": _FORMAT_VERSION, "event": kind, "time": time, "camera": event.camera}


def _track_keys(track: Track) -> dict[str, object]:
    return {
        "frame": track.frame,
        "seconds": round(track.seconds, 3),
        "since": round(track.since, 3),
        "track": track.number,
        "sighting": _as_text(track.key),
        "box": [round(value, 1) for value in track.box],
        "status": _status_of(track),
        **_person_keys(track.person),
        "similarity": track.similarity and round(track.similarity, 3),
        "probability": track.probability,
        "possibly": track.possibly,
    }


def _later_keys(event: Revised | Alerted) -> dict[str, object]:
    """Give the keys of an event that may come when its track is long gone."""
    keys = _track_keys(event.track) if event.track else dict.fromkeys(_TRACK_KEYS)
    keys |= {"sighting": _as_text(event.key), "status": "known"}
    keys |= {**_person_keys(event.person), "similarity": None}
    return keys | {"probability": event.probability, "possibly": event.possibly}


def _as_text(key: int | None) -> str | None:
    """Write a sighting's key as the HTTP API does. It is too large for JavaScript's numbers."""
    return None if key is None else str(key)


def _person_keys(person: Person | None) -> dict[str, object]:
    return {
        "person": person and person.number,
        "fleet_id": person and person.fleet_id,
        "name": person and person.name,
    }


def _status_of(track: Track) -> str:
    if track.person is None:
        return "unknown"
    return "new" if track.similarity is None else "known"
