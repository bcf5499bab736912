"""Each of a device's workers fails, shows it, stops no other, and recovers."""

import json
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
import uvicorn

from fedprompt import FedPromptError
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.edge_runtime.crops.reembedding import Reembedder
from fedprompt.edge_runtime.federation.client import FederatedClient
from fedprompt.edge_runtime.learning.tracks import Tracks
from fedprompt.identity import upkeep as retention
from fedprompt.identity.service import IdentityService
from fedprompt.identity.store.database import Database
from fedprompt.model.towers import Towers
from tests.support.faults import failing
from tests.support.fleet import aggregator
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.tiny import loud_prompts
from tests.support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")


def failed_workers(client):
    health = client.get("/v1/health")
    failed = {own["name"] for own in health.json()["workers"] if own["state"] == "restarting"}
    assert health.status_code == 503 or not failed
    return failed


def becomes_healthy(client):
    wait_until(lambda: client.get("/v1/health").status_code == 200, lambda: failed_workers(client))


@pytest.fixture
def hub(bundle, mosquitto, tmp_path):
    """Gives what the aggregator's status page says of the one device."""

    def view():
        return next(iter(read_snapshot(tmp_path / "hub").devices), None)

    with aggregator(bundle, tmp_path / "hub", mosquitto.address):
        yield view


@pytest.fixture
def camera(tmp_path):
    film(tmp_path / "a.mkv", Walk(0, 1), Walk(1, 1, lane=1))
    table = {"source": str(tmp_path / "a.mkv"), "detections": tmp_path / "a.txt"}
    return {"cameras": {"door": table}, "events": tmp_path / "events.jsonl", "stay": True}


def events_in(camera):
    return [json.loads(line)["event"] for line in camera["events"].read_text().splitlines()]


def test_retention_fails_visibly_and_resumes(device_app, caplog):
    with device_app(retention="1s") as (app, client):
        with failing(retention, "expire") as calls:
            app.gallery.identify([PEOPLE[0]], "door")
            wait_until(lambda: len(calls) > 2)
            assert failed_workers(client) == {"gallery retention"}
        wait_until(lambda: not app.gallery.people())
        becomes_healthy(client)
    assert caplog.text.count("Traceback") == 1


def test_retention_goes_on_while_reindexing_fails(device_app, bundle):
    with device_app(retention="1s") as (app, client):
        app.gallery.enrol("Ana", PEOPLE[1])
        with failing(Reembedder, "_embed_some"):
            app.gallery.identify([PEOPLE[0]], "door")
            app.model.load_prompts(loud_prompts(bundle))
            wait_until(lambda: failed_workers(client) == {"gallery reindexing"})
            wait_until(lambda: [person.name for person in app.gallery.people()] == ["Ana"])
        wait_until(lambda: not app.gallery.is_behind)
        becomes_healthy(client)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE crops SET jpeg = substr(jpeg, 1, 700) WHERE rowid IN (1, 3)",
        "UPDATE crops SET jpeg = NULL WHERE rowid IN (1, 3)",
        "UPDATE crops SET jpeg = 'text' WHERE rowid IN (1, 3)",
        "UPDATE vectors SET vector = x'00'",
    ],
)
def test_damaged_rows_do_not_keep_a_gallery_on_old_prompts(bundle, tmp_path, damage):
    embedder, path = Embedder(bundle, engine="cpu"), tmp_path / "gallery.sqlite"
    gallery = Gallery(embedder, path)
    ana = gallery.enrol("Ana", [PEOPLE[0], PEOPLE[0]])
    ben, cy = gallery.enrol("Ben", PEOPLE[1]), gallery.enrol("Cy", PEOPLE[2])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(damage)
    with Gallery(embedder, path) as gallery:
        embedder.load_prompts(loud_prompts(bundle))
        wait_until(lambda: not gallery.is_behind)
    assert [gallery.search(PEOPLE[n]).match.person for n in (0, 2)] == [ana, cy]
    assert gallery.people() == [ana, ben, cy]


def test_a_check_of_prompts_that_fails_stops_no_camera_and_is_tried_again(
    device_app, camera, hub, mosquitto
):
    with pytest.MonkeyPatch.context() as patch:
        validators = [lambda *_: 1 / 0]
        patch.setattr(Tracks, "validator", lambda _: validators[0])
        with device_app(**camera, mqtt=mosquitto.url, no_tune=True) as (app, client):
            wait_until(lambda: failed_workers(client) == {"checking prompts"})
            wait_until(lambda: hub() and "checking prompts: Unexpected Zero" in str(hub().note))
            wait_until(lambda: events_in(camera).count("left") == 2)
            assert app.model.round is None
            validators[0] = None
            wait_until(lambda: app.model.round == 0 and not hub().note)
            becomes_healthy(client)


def test_a_gallery_error_leaves_the_device_in_the_fleet(device_app, camera, hub, mosquitto):
    with device_app(**camera, mqtt=mosquitto.url, no_check=True) as (_, client):
        with failing(Database, "newest"):
            wait_until(lambda: hub() and "reading tracks" in str(hub().note))
            assert failed_workers(client) == {"reading tracks"} and hub().online
        wait_until(lambda: "that it needs to tune" in str(hub().note))
        becomes_healthy(client)


def test_a_tuner_that_failed_to_load_is_tried_again(device_app, hub, mosquitto, sites, caplog):
    tuning = {"mqtt": mosquitto.url, "data": sites["c"], "steps": 1, "no_check": True}
    with ExitStack() as stack:
        with failing(Towers, "load") as calls:
            app, client = stack.enter_context(device_app(**tuning))
            wait_until(lambda: len(calls) > 4 and hub() and "tuning: " in str(hub().note))
            assert failed_workers(client) == {"tuning"}
        wait_until(lambda: app.model.round)
        becomes_healthy(client)
    assert caplog.text.count("Traceback") == 1


@pytest.mark.parametrize(("error", "tries"), [(KeyError("x"), 3), (FedPromptError("Mend it."), 1)])
def test_a_device_that_is_waited_for_gives_up(bundle, mosquitto, sites, tmp_path, error, tries):
    device = Device(Embedder(bundle), mqtt=mosquitto.url, id="a", state=tmp_path, data=sites["c"])
    with failing(Towers, "load", error) as calls, pytest.raises(type(error)), device:
        device.wait(PATIENCE_S)
    assert len(calls) == tries


def test_the_client_outlives_an_error_of_its_own(device_app, hub, mosquitto):
    with device_app(mqtt=mosquitto.url) as (app, client):
        wait_until(lambda: app.model.round == 0)
        with failing(FederatedClient, "_send_status"):
            wait_until(lambda: failed_workers(client) == {"fleet client"})
        becomes_healthy(client)
        assert hub().online


def test_health_lists_both_links_to_the_broker(device_app, mosquitto):
    with device_app(mqtt=mosquitto.url) as (_, client):
        names = {worker["name"] for worker in client.get("/v1/health").json()["workers"]}
    assert "broker link" in names


def test_an_aggregator_with_another_bundle_is_waited_out(
    device_app, bundle, other_bundle, mosquitto, tmp_path
):
    with device_app(mqtt=mosquitto.url) as (app, client):
        with aggregator(other_bundle, tmp_path / "wrong", mosquitto.address):
            wait_until(lambda: failed_workers(client) == {"following the aggregator"})
        with aggregator(bundle, tmp_path / "right", mosquitto.address):
            wait_until(lambda: app.model.round == 0)
            becomes_healthy(client)


def test_an_http_500_is_logged_with_its_cause(device_app, caplog):
    with device_app() as (_, client):
        with failing(IdentityService, "everyone"):
            answer = client.get("/v1/people")
        assert answer.status_code == 500 and "injected" not in answer.text
    (record,) = [r for r in caplog.records if r.name.startswith("fedprompt") and r.exc_info]
    assert "status 500" in record.getMessage() and record.exc_info[0] is ZeroDivisionError


def test_the_api_is_served_again_after_its_server_dies(device_app):
    with device_app() as (_, client):
        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address, timeout=30) as kept_open:
            kept_open.sendall(b"GET /nothing HTTP/1.1\r\nHost: localhost\r\n\r\n")
            kept_open.recv(1)
            with failing(uvicorn.Server, "on_tick") as calls:
                wait_until(lambda: len(calls) > 1)
            while kept_open.recv(4096):  # it is closed, rather than left waiting
                pass
        becomes_healthy(client)
