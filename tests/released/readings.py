"""What this code makes of a site's files, as JSON. Freezing stores it, and tests ask again."""

import csv
import hashlib
import io
import json
from contextlib import closing
from datetime import datetime

from fastapi.testclient import TestClient

from fedprompt.broker.config import AggregatorConfig
from fedprompt.edge_runtime.api.routes import create_api
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.protocol import events as types
from fedprompt.protocol.tracks import Person
from fedprompt.site.config import SiteConfig
from fedprompt.site.delivery.json_lines import JsonLinesSink

NINE = 1_740_988_800.0  # on 3 March 2025, in Berlin
PASSWORD = "this guards nothing at all"
_CONFIGS = {
    "device.toml": DeviceConfig,
    "aggregator.toml": AggregatorConfig,
    "site.toml": SiteConfig,
    "member.toml": DeviceConfig,
}


def holds(new, old):
    """Whether all of `old` is in `new`, whose objects may have more keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(k in new and holds(new[k], old[k]) for k in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    if isinstance(old, float) and isinstance(new, float):
        return abs(new - old) < 1e-6
    if isinstance(old, str) and old.startswith("\ufefftable,"):  # a sheet may have more columns
        return holds(*(_cells_of(sheet) for sheet in (new, old)))
    return new == old


def _cells_of(sheet):
    return [dict(enumerate(row)) for row in csv.reader(io.StringIO(sheet))]


def answers_of(gallery, paths):
    api = TestClient(create_api(None, gallery, None, list), base_url="http://127.0.0.1")
    return answers_from(api, paths)


def answers_from(api, paths):
    """By path. A picture is given as its hash, and an error as its status."""
    return {path: _content_of(api.get(path)) for path in paths}


def settings_in(folder):
    """What its config files set, with paths from that folder."""

    def plain(value):
        """A time is given as a number, since its zone is the machine's."""
        return value.timestamp() if isinstance(value, datetime) else str(value)

    loaded = {path.name: _CONFIGS[path.name].load(path) for path in folder.glob("*.toml")}
    text = json.dumps(
        {n: c.model_dump(exclude_unset=True) for n, c in loaded.items()}, default=plain
    )
    return json.loads(text.replace(f"{folder}/", ""))


def write_events(path):
    """One of each kind. Their ids are random."""
    ana, other = Person(1, "a" * 16, "Ana"), Person(2, "b" * 16, None)
    seen = {"number": 3, "frame": 12, "seconds": 1.2, "since": 0.5, "box": (1.0, 2.0, 33.0, 66.0)}
    known = types.Track(**seen, person=ana, similarity=0.75)
    key, doubt = 2**62 + 1, {"probability": 0.9, "possibly": "Ana"}
    former = {"former_people": (3,), "former_fleet_ids": ("c" * 16,)}
    events = [
        (types.Connected, {"frame": 1}),
        (types.Identified, {"track": types.Track(**seen, person=other)}),
        (types.Revised, {"track": known, "person": ana, "previous": other}),
        (types.Revised, {"track": None, "person": ana, "previous": other}),
        (types.Entered, {"track": known, "zone": "queue"}),
        (types.Exited, {"track": known, "zone": "queue", "dwell_s": 0.25}),
        (types.Crossed, {"track": known, "line": "gate", "direction": "in"}),
        (types.Left, {"track": types.Track(**seen)}),
        (types.Disconnected, {}),
        (types.Identified, {"track": types.Track(**seen, person=other, key=key, **doubt)}),
        (types.Revised, {"track": None, "key": key, "person": other, "previous": None, **doubt}),
        (types.Alerted, {"track": known, "key": key, "person": ana, "probability": 0.99}),
        (types.Forgotten, {"person": 4, "fleet_id": "d" * 16, **former}),
    ]
    with closing(JsonLinesSink(path, "door")) as sink:
        for second, (kind, fields) in enumerate(events):
            sink.write(kind(camera="Front door", time=NINE + second, **fields))


def _content_of(response):
    if response.is_error:
        return response.status_code
    kind = response.headers["content-type"]
    if kind == "image/jpeg":
        return hashlib.sha256(response.content).hexdigest()
    return response.json(object_hook=_lasting) if kind == "application/json" else response.text


def _lasting(answer):
    """Retention stands still while a machine is off, so its end moves."""
    return {key: value for key, value in answer.items() if key != "expires_at"}
