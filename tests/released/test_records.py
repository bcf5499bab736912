"""Every key of every stored record and message is still read, with the value that it had."""

import json

import pytest
from safetensors import safe_open

from fedprompt.broker.monitoring.snapshot import Snapshot
from fedprompt.broker.provisioning.folder import Roster
from fedprompt.broker.rounds import verdict
from fedprompt.broker.storage import archive, store
from fedprompt.core.records import decode_record
from fedprompt.edge_runtime import layouts as zones
from fedprompt.edge_runtime import state_folder
from fedprompt.edge_runtime.api import heat
from fedprompt.edge_runtime.federation import privacy
from fedprompt.edge_runtime.inference import camera_embedder
from fedprompt.formats import reference
from fedprompt.formats.bundle import Manifest
from fedprompt.formats.prompts import PromptsHeader, UpdateHeader
from fedprompt.formats.tensorfile import decode_tensors
from fedprompt.formats.views import ViewIndex
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.messages import Directive, Hello, Status
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.messages import Answer, Question
from fedprompt.protocol.secure.participant import Participant
from fedprompt.trainer.backbones import checkpoints
from fedprompt.web import operators
from tests.released.folders import RELEASES
from tests.released.readings import holds

RECORDS = {
    "manifest.json": Manifest,
    "views.json": ViewIndex,
    "history.json": archive._History,
    "round.json": store._Invitations,
    "status.json": Snapshot,
    "rollback.json": archive._Request,
    "attempt.json": Attempt,
    "secure.json": Participant,
    "privacy.json": privacy._Ledger,
    "zones.json": zones._Drawings,
    "roster.json": Roster,
    "holder.json": Holder,
    "verdict.json": verdict._Stored,
    "operators.json": operators._File,
    "heat/*/*.json": heat._Hour,
    "*.hello": Hello,
    "*.status": Status,
    "*.directive": Directive,
    "*.question": Question,
    "*.answer": Answer,
}
HEADERS = {
    "prompts": PromptsHeader,
    "update": UpdateHeader,
    "local": state_folder._Header,
    "camera": camera_embedder._Header,
    "backbone": checkpoints._Header,
    "reference": reference._Header,
}


def found(*patterns):
    return [path for release in RELEASES for one in patterns for path in release.rglob(one)]


def test_no_json_file_goes_unread():
    others = ("expected.json", "tokenizer.json", "report.json")
    assert not set(found("*.json")) - set(found(*RECORDS, *others))


@pytest.mark.parametrize("pattern", RECORDS)
def test_a_record_is_read_whole(pattern):
    paths = found(pattern)
    assert paths
    for path in paths:
        content = path.read_bytes().removeprefix(b"FPSA")
        record = decode_record(RECORDS[pattern], content, path)
        assert holds(json.loads(record.encode()), json.loads(content)), path


def test_a_file_of_tensors_is_read_whole():
    kinds = set()
    for path in found("*.safetensors", "camera-mean"):
        if path.name == "weights.safetensors":  # it has no header; tuning reads it
            continue
        with safe_open(path, "numpy") as file:
            stored, names = json.loads(file.metadata()["fedprompt"]), set(file.keys())
        header, tensors = decode_tensors(HEADERS[stored["kind"]], path.read_bytes(), path)
        del stored["checksum"]
        assert holds(json.loads(header.encode()), stored) and tensors.keys() == names, path
        kinds.add(stored["kind"])
    assert kinds == HEADERS.keys()
