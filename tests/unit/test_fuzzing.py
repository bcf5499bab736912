"""Whatever arrives, a parser gives a value or a FedPromptError, and the aggregator goes on."""

import copy
import json
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedprompt import FedPromptError
from fedprompt.broker.limits import Limits, admitted
from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.storage.store import first_prompts
from fedprompt.formats.bundle import MANIFEST, Bundle
from fedprompt.formats.compression import compress
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import HEADER_KEY
from fedprompt.protocol.mqtt.chunks import Chunk, Transfer
from fedprompt.protocol.mqtt.link import Message
from tests.support.fleet import TOPICS, flat_update
from tests.support.rehearsal import Rehearsal

fuzz = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
TEXT = st.text(st.characters(), max_size=20)  # with lone surrogates
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.just(10**400),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)


def with_a_field_changed(data, fields):
    holder = root = copy.deepcopy(fields)
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else [0]))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.booleans())):
            holder[key] = data.draw(VALUES)
            return json.dumps(root)
        holder = holder[key]


def with_bytes_changed(data, content):
    at = data.draw(st.integers(0, min(len(content), 900)))
    return content[:at] + data.draw(st.binary(max_size=8)) + content[at + data.draw(SKIPS) :]


SKIPS = st.sampled_from([0, 1, 4, 8, 10**6])


@pytest.fixture(scope="module")
def start(bundle):
    return first_prompts(bundle, "0", {})


@fuzz
@given(st.data())
def test_manifests(bundle, tmp_path, data):
    content = (bundle.folder / MANIFEST).read_bytes()
    if data.draw(st.booleans()):
        (tmp_path / MANIFEST).write_text(with_a_field_changed(data, json.loads(content)))
    else:
        (tmp_path / MANIFEST).write_bytes(with_bytes_changed(data, content))
    with suppress(FedPromptError):
        assert Bundle.open(tmp_path).spec == bundle.spec


@fuzz
@given(st.data())
def test_chunks(data):
    whole = Transfer.of(b"prompts" * 9).chunk(0)
    with suppress(FedPromptError):
        assert Chunk.read(with_bytes_changed(data, whole), 1000) == Chunk.read(whole, 1000)


@fuzz
@given(st.data())
def test_prompt_files(bundle, start, data):
    if data.draw(st.booleans()):
        content = with_bytes_changed(data, start.content)
    else:
        header = with_a_field_changed(data, {"checksum": "0", **start.header.model_dump()})
        content = safetensors.numpy.save(start.tensors, {HEADER_KEY: header})
    with suppress(FedPromptError):
        assert Prompts.decode(content, "It", bundle).header == start.header


@fuzz
@given(st.data(), st.sampled_from(["fp32", "fp16", "int8"]))
def test_updates_with_good_checksums_and_any_tensor(bundle, start, data, encoding):
    sent, _ = compress(flat_update(start, "a").tensors, start.tensors, encoding, {})
    name = data.draw(st.sampled_from([*sent, "prototype_classes", "scale/x", "scale/bias"]))
    shapes = arrays.array_shapes(min_dims=0, min_side=0, max_side=3) | st.just((50,))
    kinds = st.sampled_from(["f2", "f4", "f8", "i1", "i4", "u1", "?"])
    tensors = sent | {name: data.draw(arrays.arrays(kinds, shapes))}
    content = Update.create(start, tensors, sender="a", samples=1).encode()
    with suppress(FedPromptError):
        taken = admitted(content, "a", start, bundle, Limits()).expanded(start).tensors
        assert {name: t.shape for name, t in taken.items()} == bundle.spec.shapes
        assert all(t.dtype == np.float32 and np.abs(t).max() < 1e5 for t in taken.values())


@settings(fuzz, max_examples=25)
@given(st.data())
def test_both_sides_outlive_changed_messages(bundle, tmp_path_factory, monkeypatch, data):
    monkeypatch.setattr("os.fsync", lambda _: None)
    fleet = Rehearsal(bundle, tmp_path_factory.mktemp("state"), Policy(), devices=2)
    fleet.run_until(lambda: fleet.round)
    for real in data.draw(st.lists(st.sampled_from(range(len(fleet.sent))), min_size=8)):
        topic, payload = fleet.sent[real].topic, fleet.sent[real].payload
        if payload.startswith(b"{"):
            fields = json.loads(payload)
            fingerprint = {"fingerprint": fields.pop("fingerprint", None)}  # or a device would stop
            payload = json.dumps(json.loads(with_a_field_changed(data, fields)) | fingerprint)
            fleet.deliver(Message(topic, payload.encode()))
        else:
            fleet.deliver(Message(topic, with_bytes_changed(data, payload)))
    fleet.deliver(Message(TOPICS.status("x").replace("/x/", f"/%{data.draw(TEXT)!a}/"), b"{}"))
    fleet.run_until(lambda: fleet.round > 2 and fleet.now > 2, within_s=700)
    snapshot = fleet.aggregator.reporter.current()
    assert json.loads(snapshot.encode())["running"]
    assert b"fedprompt_round" in metrics_of(snapshot)
