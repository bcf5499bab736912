"""What earlier releases stored still opens whole, and what they offered is still there."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.limits import Limits
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.broker.provisioning.folder import Roster
from fedprompt.broker.storage.store import Store
from fedprompt.core.records import decode_record
from fedprompt.edge_runtime import CameraEmbedder, Classifier, Device, Embedder, Gallery
from fedprompt.edge_runtime.federation.privacy import Budget
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Update
from fedprompt.methods import METHODS
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.protocol.mqtt.chunks import Chunk
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.messages import Directive, Hello, Status, decode_message
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.trainer.backbones import load_backbone
from tests.manual.pages import ROOT
from tests.released.folders import RELEASES, unpacked
from tests.released.surface import surface
from tests.support.fleet import aggregator
from tests.support.waiting import PATIENCE_S

# Each needs its upgrade step in the changelog.
REMOVED = [
    "threshold",
    "gallery calibrate",
    "demo --video",
    "--share",
    "--no-share",
    "device share",
    "Device.sharing",
    "/sightings/ID",
]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    """Works in a copy of one release's fedbprompt folder."""
    folder = unpacked(request.param, tmp_path / "release")
    monkeypatch.chdir(folder / "fedbprompt")
    return json.loads((folder / "expected.json").read_text())


def people():
    return np.load("../people.npy")


def serving():
    return Embedder("bundle", "device/serving.safetensors")


def store():
    return Store(Path("aggregator"), Bundle.open("bundle"), {})


def gallery():
    return Gallery(serving(), "device/gallery.sqlite")


def record(kind, name):
    return decode_record(kind, Path(name).read_bytes(), name)


def budget():
    return Budget(Path("device"), Tuning(privacy_noise=5))


def test_no_name_flag_route_or_topic_is_gone(expected):
    gone = set(Path("../surface.txt").read_text().splitlines()) - surface()
    assert not [line for line in gone if not any(word in line for word in REMOVED)]
    assert all(word in (ROOT / "CHANGELOG.md").read_text() for word in REMOVED)


def test_a_bundle_and_its_prompts_give_the_same_vectors(expected):
    np.testing.assert_allclose(serving()(people()[0])[0], expected["vector"], atol=1e-4)
    standardised = CameraEmbedder(serving(), "camera-mean")(people()[9], learn=False)
    np.testing.assert_allclose(standardised[0], expected["camera"], atol=1e-3)
    assert load_backbone("backbone.safetensors").architecture == serving().bundle.architecture


@pytest.mark.parametrize("method", ["pep-fedpt", "gpr-niam", "pfeddc"])
def test_a_classifier_gives_the_same_answers(expected, method):
    classifier = Classifier(f"../{method}/bundle", state=f"../{method}/device")
    np.testing.assert_allclose(
        classifier.probabilities(people()[0])[0], expected[method], atol=1e-3
    )


def test_a_gallery_knows_its_people(expected):
    matches = [gallery().search(person).match for person in people()[:2]]
    assert [(m.person.name, m.camera) for m in matches] == [("Ana", None), (None, "hall")]


def test_a_gallery_keeps_its_crops_and_gets_the_tables_of_a_new_one(expected):
    """It fails if a released step of the schema is edited, where a step should be added."""

    def rows(path, query):
        with closing(sqlite3.connect(path)) as file:
            return file.execute(query).fetchall()

    crops = rows("device/gallery.sqlite", "SELECT sighting, jpeg FROM crops")
    opened = gallery()
    assert crops and all(jpeg in opened.crops(key) for key, jpeg in crops)
    Gallery(serving(), "new.sqlite")
    tables = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert rows("device/gallery.sqlite", tables) == rows("new.sqlite", tables)


def test_a_fleet_finishes_its_open_round(expected, mosquitto, sites):
    assert list(store().inbox(Limits()).receipts()) == ["yard"]
    assert store().invited() == {"door", "yard"}
    assert read_snapshot(Path("aggregator")).round == 1 and budget().spent > 0
    embedder, own = Embedder("bundle"), {"data": sites["c"], "tuning": {"steps": 1}, "check": False}
    assert LocalState.load(Path("device"), embedder.bundle).update.header.round == 1
    with (
        aggregator(embedder.bundle, Path("aggregator"), mosquitto.address, rounds=2) as resumed,
        Device(embedder, mqtt=mosquitto.url, id="door", state="device", **own) as device,
    ):
        assert device.wait(PATIENCE_S)
    assert [summary.updates for summary in resumed.archive.history.values()] == [1, 2]


def test_messages_and_credentials_are_understood(expected):
    def sent(topic):
        return Path("messages", topic.replace("/", ".")).read_bytes()

    topics = Topics()
    assert decode_message(Hello, sent(topics.hello))
    assert decode_message(Status, sent(topics.status("door"))).presence == "left"
    assert decode_message(Directive, sent(topics.directive("door"))).action == "done"
    update = bytes(Chunk.read(sent(topics.update("door")), 2**20).data)
    assert Update.decode(update, "It", Bundle.open("bundle")).header.sender == "door"
    holder, roster = record(Holder, "holder.json"), record(Roster, "roster.json")
    assert roster.devices == {"door": holder.certificate}


OPENERS = {
    "bundle/manifest.json": serving,
    "device/serving.safetensors": serving,
    "device/local.safetensors": lambda: LocalState.load(Path("device"), Bundle.open("bundle")),
    "device/privacy.json": budget,
    "device/gallery.sqlite": gallery,
    "aggregator/latest.safetensors": store,
    "aggregator/history.json": store,
    "aggregator/round.json": lambda: store().invited(),
    "aggregator/status.json": lambda: read_snapshot(Path("aggregator")),
    "camera-mean": lambda: CameraEmbedder(serving(), "camera-mean"),
    "backbone.safetensors": lambda: load_backbone("backbone.safetensors"),
    "roster.json": lambda: record(Roster, "roster.json"),
}


@pytest.mark.parametrize("name", OPENERS)
def test_a_file_of_a_later_release_is_refused_and_left_alone(expected, name):
    path = Path(name)
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 9")
    else:
        path.write_bytes(re.sub(rb'(format_version\\?": ?)\d', rb"\g<1>9", path.read_bytes()))
    before = path.read_bytes()
    with pytest.raises(FedPromptError, match=rf"{path.name} has format version 9.*Upgrade"):
        OPENERS[name]()
    assert path.read_bytes() == before


def test_a_bundle_of_a_later_releases_method_is_refused(bundle, monkeypatch):
    monkeypatch.delitem(METHODS, "fedbprompt")
    with pytest.raises(FedPromptError, match=r"'fedbprompt', which this fedprompt lacks\. Upgrade"):
        Embedder(bundle)
