"""A lone device: config files, a gallery with corrections, its backup, zones and events."""

import json
import shutil
from pathlib import Path

from fedprompt.broker.monitoring.snapshot import SNAPSHOT, read_snapshot
from fedprompt.broker.storage.archive import _Request
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.layouts import ZONES, Layouts
from fedprompt.edge_runtime.state_folder import adopt_folder
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Rollback
from fedprompt.geometry.layout import Layout
from fedprompt.identity.store import expiry
from fedprompt.identity.store.backups import back_up
from fedprompt.identity.store.doubts import CloseCall, replace_close_calls
from fedprompt.identity.store.history import store_rules
from fedprompt.identity.store.outbox import Outbox
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.tracks import Passage
from tests.released.freezing.models import PEOPLE
from tests.released.readings import NINE, answers_of, settings_in, write_events
from tests.support.brokers import Capture
from tests.support.fleet import aggregator
from tests.support.insides import database_of
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until

DOOR, TILL = "Front door", "till"
_EXPIRED = -1e11  # a `stored_at` before any retention


def freeze_site(out, reid, broker, scratch):
    (state := out / "device").mkdir(parents=True)
    for name in ("device.toml", "aggregator.toml"):
        shutil.copy(Path(__file__).with_name(name), out)
    (out / "till.password").write_text("not a secret\n")
    drawn = Layout(lines={"gate": [[0.25, 1], [0.25, 0]]}, zones={"mat": [[0, 0], [1, 0], [1, 1]]})
    Layouts(DeviceConfig.load(out / "device.toml").cameras, state).draw(DOOR, drawn)
    write_events(out / "events.jsonl")

    embedder = Embedder(reid / "bundle", reid / "device/serving.safetensors", engine="cpu")
    gallery = Gallery(embedder, state / "gallery.sqlite", retention="9999w")
    store_rules(database := database_of(gallery), "Europe/Berlin", "20min")
    _add_tallies(gallery)
    _add_walks(gallery)
    expected = _correct(gallery)
    _queue_events(database, (out / "events.jsonl").read_text().splitlines())
    back_up(database.path, out / "backup.sqlite", [ZONES])
    expected |= {
        "answers": answers_of(gallery, _paths_into(gallery)),
        "settings": settings_in(out),
        "drawn": drawn.model_dump(mode="json"),
    }
    (out / "expected.json").write_text(json.dumps(expected) + "\n")

    _freeze_health(out, embedder.bundle, broker, scratch)
    _freeze_rollback(out, Prompts.load(reid / "aggregator/latest.safetensors", None))
    _freeze_earlier_bundle(out / "moved", reid)


def _see(gallery, person, camera, start, **more):
    seen = gallery.identify(PEOPLE[person], camera, start=start, end=start + 5, **more)
    passage = ("in", camera, "gate") if camera == DOOR else ("stay", camera, "queue")
    gallery.service.store_passages(seen.key, [Passage(*passage, start + 1, start + 3)])
    return seen


def _add_tallies(gallery):
    for camera, start in ((DOOR, NINE - 86_400), (TILL, NINE - 86_380)):
        _see(gallery, 9, camera, start)
    database_of(gallery).run("UPDATE sightings SET stored_at = ?", _EXPIRED)
    expiry.expire(database_of(gallery))


def _add_walks(gallery):
    for person in range(3):
        _see(gallery, person, DOOR, NINE + 100 * person)
        _see(gallery, person, TILL, NINE + 101 * person + 20)
    gallery.service.store_passages(None, [Passage("out", DOOR, "gate", NINE + 400, NINE + 400)])


def _correct(gallery):
    """Return what no route shows."""
    first = _see(gallery, 3, DOOR, NINE + 500)
    second = _see(gallery, 3, TILL, NINE + 520)
    gallery.mark_staff(first.person.number)
    beside = _see(gallery, 4, TILL, NINE + 600, beside=[first])
    lookalike = _see(gallery, 5, DOOR, NINE + 700).person
    ana = gallery.enrol("Ana", PEOPLE[6])
    gallery.merge(_see(gallery, 7, DOOR, NINE + 800).person.number, beside.person.number)
    gallery.forget((gone := gallery.enrol("Gone", PEOPLE[8])).number)
    parted = gallery.split(first.person.number, [second])
    call = CloseCall(lookalike.number, ana.number, [], -0.5)
    replace_close_calls(database_of(gallery), lookalike.number, [call])
    return {
        "apart": [first.person.number, parted.number],
        "together": [first.person.number, beside.person.number],
        "forgotten": gone.fleet_id,
    }


def _queue_events(database, lines):
    """One receiver has had the first of them."""
    outbox = Outbox(database, ["ahead", "behind"])
    for line in lines:
        event = json.loads(line)
        outbox.add(line, event.get("fleet_id"), None)
    outbox.store()
    outbox.mark_delivered("ahead", outbox.next_for("ahead"))
    outbox.save_progress()


def _paths_into(gallery):
    views = ("people", "directory", "links", "map", "audit", "doubts", "report")
    yield from (f"/v1/{view}" for view in (*views, "report?staff=false&format=csv"))
    people = gallery.people()
    yield from (f"/v1/people/{number}" for number in range(1, people[-1].number + 2))
    for person in people:
        yield f"/v1/people/{person.number}/profile"
        yield from (f"/v1/sightings/{s.key}/crops/0" for s in gallery.show(person.number).sightings)


def _freeze_health(out, bundle, broker, scratch):
    """A camera's health, as a device says it and as the aggregator stores it."""
    film(scratch / "hall.mkv", Walk(0, 1))
    camera = {"source": str(scratch / "hall.mkv"), "detections": scratch / "hall.txt"}
    own = {"id": "hall", "state": scratch / "hall", "events": scratch / "events", "no_tune": True}
    config = DeviceConfig(bundle=bundle.folder, mqtt=broker.url, cameras={"hall": camera}, **own)
    hub = scratch / "hub"
    with Capture(broker.address) as capture, aggregator(bundle, hub, broker.address):
        wait_until(lambda: (hub / SNAPSHOT).exists())
        with DeviceApp(config) as app:
            app.run()
            wait_until(lambda: any(device.cameras for device in read_snapshot(hub).devices))
            shutil.copy(hub / SNAPSHOT, out)
            (out / "hall.status").write_bytes(capture.on(Topics().status("hall"))[-1])


def _freeze_rollback(out, latest):
    request = _Request(run=latest.header.run, rollbacks=0, rollback=Rollback(to=0, paused=True))
    (out / "rollback.json").write_bytes(request.encode())


def _freeze_earlier_bundle(out, reid):
    """A device's files, set aside by a start with another bundle."""
    shutil.copytree(reid / "device", out, ignore=shutil.ignore_patterns("*.json", "*.sqlite"))
    adopt_folder(out, Bundle.open(reid.with_name("pep-fedpt") / "bundle"))
