"""What came with the third release: adapters, own parts, finished models, and sites."""

import hashlib
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedprompt.broker.provisioning.folder import Roster
from fedprompt.broker.rounds.verdict import Votes
from fedprompt.core.records import read_record
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.edge_runtime.api.heat import HeatMaps
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.formats.bundle import Bundle, FileEntry
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.views import usable_views
from fedprompt.methods.own_part import with_own_part
from fedprompt.protocol.calls import types_of
from fedprompt.site.calls import TO_DEVICE, TO_SITE
from tests.released.folders import RELEASES, unpacked
from tests.released.readings import PASSWORD, answers_from, holds, settings_in
from tests.sites.conftest import Shop
from tests.support.fleet import aggregator
from tests.support.scenes import Walk
from tests.support.waiting import PATIENCE_S, wait_until

BUNDLE, SERVING = "fedbprompt/bundle", "fedbprompt/device/serving.safetensors"


@pytest.fixture(params=RELEASES[2:], ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    """Works in a copy of one release's folder."""
    monkeypatch.chdir(folder := unpacked(request.param, tmp_path / "release"))
    return folder


@pytest.fixture
def shop(release, mosquitto, monkeypatch):
    """It has yet to be opened. Its galleries list their outputs by paths from its folder."""
    monkeypatch.chdir(folder := release / "shop")
    with closing(Shop(folder, mosquitto, Bundle.open(release / BUNDLE))) as stopped:
        yield stopped


def read(name):
    return json.loads(Path(name).read_text())


def sign_in(shop, name):
    session = shop.api.post("/v1/session", json={"name": name, "password": PASSWORD}).json()
    shop.api.headers["authorization"] = f"Bearer {session['token']}"
    return session["role"]


def test_it_holds_no_path_of_the_machine_that_froze_it(release):
    roots = (b"/tmp/", b"/home/", b"/root/", b"/Users/", b"site-packages")
    for path in filter(Path.is_file, release.rglob("*")):
        assert not any(root in path.read_bytes() for root in roots), path


def test_a_device_has_its_adapters_and_its_own_part():
    bundle, person = Bundle.open(BUNDLE), np.load("people.npy")[0]
    shared = Prompts.load("fedbprompt/device/latest.safetensors", bundle)
    whole = with_own_part(shared, LocalState.load(Path("fedbprompt/device"), bundle).tensors)
    assert not np.array_equal(whole.tensors["adapters"], shared.tensors["adapters"])
    vector = Embedder(bundle, whole, engine="cpu")(person)[0]
    np.testing.assert_allclose(vector, read("expected.json")["with_own_part"], atol=1e-4)
    assert Votes(Path("fedbprompt/aggregator")).verdict_on(shared.digest) == "passed"


def test_a_bundle_in_fp16_keeps_its_views():
    views = {path.name: FileEntry.of(path) for path in Path("fedbprompt/fp16").glob("view-*")}
    assert views and usable_views(Bundle.open("fedbprompt/fp16")).files == views
    vector = Embedder("fedbprompt/fp16", SERVING, engine="cpu")(np.load("people.npy")[0])[0]
    assert vector @ read("expected.json")["vector"] > 0.99


def assert_serves_and_goes_on_learning(folder, expected, mosquitto, data):
    model = Embedder(folder / "bundle", folder / "device/serving.safetensors", engine="cpu")
    vector = model(np.load("people.npy")[0])[0]
    np.testing.assert_allclose(vector, read(expected)["finished"], atol=1e-3)
    own = {"id": "door", "state": folder / "device", "data": data, "check": False}
    with (
        aggregator(model.bundle, folder / "aggregator", mosquitto.address, rounds=2) as hub,
        Device(model, mqtt=mosquitto.url, **own) as device,
    ):
        assert device.wait(PATIENCE_S)
    assert [summary.updates for summary in hub.archive.history.values()] == [1, 1]


def test_a_finished_model_serves_its_neck_and_goes_on_learning(mosquitto, sites):
    assert_serves_and_goes_on_learning(Path("finished"), "expected.json", mosquitto, sites["c"])


def test_so_does_one_with_prompts(mosquitto, sites, tmp_path):
    folder = unpacked(RELEASES[2] / "prompted", tmp_path / "prompted")
    assert Prompts.load(folder / "device/serving.safetensors", None).tensors["prompts"].any()
    assert_serves_and_goes_on_learning(folder, folder / "expected.json", mosquitto, sites["c"])


def test_a_roster_knows_its_sites():
    roster = read_record(Roster, Path("fedbprompt/roster.json"))
    assert (roster.site_of("door"), roster.url_of("shop")) == ("shop", "mqtts://shop.local:8883")


def test_the_config_files_of_a_site_and_its_device_mean_what_they_did():
    assert holds(settings_in(Path("shop")), read("shop/expected.json")["settings"])


def test_a_heat_map_and_a_saved_report_are_read(command, release):
    expected = read(release / "shop/expected.json")
    heat = HeatMaps(release / "shop/door").of("cam", 0, 2**32).seconds
    assert heat == expected["heat"] and any(map(any, heat))
    line = "edge_runtime report --json --chain"
    saved, stored = (command(line, f"A=release/shop/{own}") for own in ("report.json", "shop"))
    assert json.loads(saved) == json.loads(stored)


def test_every_call_between_a_site_and_a_device_is_read_whole():
    for call in map(json.loads, Path("shop/calls.jsonl").read_text().splitlines()):
        calls = {"site": TO_SITE, "device": TO_DEVICE}[call["to"]]
        method, _, arguments = calls._read(call["request"].encode())
        _, taken, given = types_of(calls.methods[method])
        sent = json.loads(json.loads(call["request"])["arguments"])
        assert holds(json.loads(taken(**arguments).model_dump_json()), sent), method
        result = given.dump_json((calls.result(method, call["reply"].encode()),))
        assert holds(json.loads(result), json.loads(json.loads(call["reply"])["content"])), method


def test_a_site_knows_its_operators(shop):
    assert shop.open().api.get("/v1/people").status_code == 401
    assert [sign_in(shop, name) for name in ("ana", "bo")] == ["admin", "viewer"]


@pytest.mark.parametrize("state", ["shop", "restored"])
def test_a_site_and_its_backup_give_the_same_answers(state, shop, command):
    if state == "restored":
        command(
            "edge_runtime gallery restore --state release/shop/restored",
            shop.folder / "backup.sqlite",
        )
    shop.open(state=shop.folder / state)
    if state == "shop":
        sign_in(shop, "bo")
    expected = read(shop.folder / "expected.json")["answers"]
    for path, answer in answers_from(shop.api, expected).items():
        assert holds(answer, expected[path]), path
    awaited = {own.name: own.awaited_erasures for own in shop.service.devices()}
    assert awaited == {"door": 0, "yard": 1}


def test_a_device_sends_its_spool_and_counts_its_recording_once(shop):
    sign_in(shop.open(), "ana")
    crop, (_, crossings) = read("expected.json")["crop"], shop.counts()
    with shop.staying("door", walks=[Walk(6, 1)], at=600):
        assert shop.counts()[1] == crossings + 2  # this run's, and the one that had waited
        content = shop.api.get(f"/v1/sightings/{crop['sighting']}/crops/0").content
        assert hashlib.sha256(content).hexdigest() == crop["sha256"]
    shop.run("door", at=90)
    assert shop.counts()[1] == crossings + 2


def test_a_device_hears_of_the_name_and_the_erasure_that_it_missed(shop):
    expected = read("expected.json")
    shop.open()
    with shop.staying("yard", walks=[Walk(6, 1)], at=600) as yard:
        wait_until(lambda: not any(own.awaited_erasures for own in shop.service.devices()))
        assert yard.gallery.service.person_of(expected["named"]).name == "Anastasia"
        assert yard.gallery.service.person_of(expected["forgotten"]["sighting"]) is None
        assert yard.gallery.service.is_forgotten(expected["forgotten"]["fleet_id"])


def test_an_erasure_reaches_the_files_that_a_gallery_has_listed(shop):
    shop.open()
    assert b"Anastasia" in (backup := Path("backup.sqlite")).read_bytes()
    erased = shop.service.forget(shop.service.named("Anastasia").number).erased
    assert b"Anastasia" not in backup.read_bytes() and any(backup.name in own for own in erased)
