"""Updates are synced in groups and averaged as they come, and neither changes a round."""

import os
import random

import numpy as np
import pytest

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.storage.inbox import Inbox
from fedprompt.formats.prompts import Update
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.protocol.mqtt.chunks import Transfer
from tests.support.faults import failing
from tests.support.rehearsal import Rehearsal

DEVICES = 6


@pytest.fixture
def fleet(bundle, tmp_path, monkeypatch):
    """Two of its updates are large and cancel, so a float64 sum would depend on their order."""

    def update_of(member):
        rng = np.random.default_rng(member.index)
        size, samples = {0: (90, 500), 1: (-90, 500)}.get(member.index, (0, 1 + member.index))
        tensors = {
            name: np.float32(size + 1e-7 * rng.standard_normal(tensor.shape))
            for name, tensor in start.tensors.items()
        }
        return Update.create(start, tensors, sender=member.name, samples=samples)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    policy = Policy(rules=Rules(min_clients=DEVICES, rounds=1))
    fleet = Rehearsal(bundle, tmp_path, policy, DEVICES)
    start = fleet.store.latest
    updates = {member.name: update_of(member) for member in fleet.members}
    for member in fleet.members:
        transfer = Transfer.of(updates[member.name].encode())
        member.update_for = lambda start, own=transfer: start and own
    fleet.calm_result = next_prompts(bundle, start, updates, updates.get).content
    return fleet


def let_in(fleet, names):
    """Only these devices' updates get through, until they are acknowledged and folded in."""
    fleet.loses = lambda m: m.topic.endswith("/update") and m.topic.split("/")[-2] not in names
    fleet.run_until(lambda: fleet.acknowledged[1] >= set(names) and not fleet.workers.jobs)


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_arrival_and_no_kill_changes_a_byte(fleet, seed):
    rng = random.Random(seed)
    for member in rng.sample(fleet.members, DEVICES):
        let_in(fleet, [member.name])
        if rng.random() < 0.3:
            fleet.restart("aggregator")
    fleet.run_until(lambda: fleet.round)
    assert fleet.store.latest.content == fleet.calm_result


def test_closing_does_not_read_again_what_was_folded_in(fleet, monkeypatch):
    let_in(fleet, ["d1", "d2", "d3", "d4", "d5"])
    read, update_from = [], Inbox.update_from
    monkeypatch.setattr(Inbox, "update_from", lambda *own: read.append(own[1]) or update_from(*own))
    fleet.loses = lambda _: False
    fleet.run_until(lambda: fleet.round)
    assert set(read) <= {"d0"}
    assert fleet.store.latest.content == fleet.calm_result


def test_an_error_while_folding_costs_only_time(fleet):
    let_in(fleet, ["d3"])
    with failing(FedBPrompt, "contribution", MemoryError()) as calls:
        let_in(fleet, ["d0"])
    assert calls
    fleet.loses = lambda _: False
    fleet.run_until(lambda: fleet.round)
    assert fleet.store.latest.content == fleet.calm_result


def test_a_group_shares_one_sync_of_its_folder_and_none_is_acknowledged_before(fleet, monkeypatch):
    synced = set()
    durable_names = set()
    groups = []
    early = []

    def fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        for folder in fleet.store.folder.glob("updates/*"):
            if folder.stat().st_ino == os.fstat(descriptor).st_ino:
                kept = {p for p in folder.glob("*.safetensors") if p.stat().st_ino in synced}
                groups.append(len(kept - durable_names))
                durable_names.update(kept)

    monkeypatch.setattr(os, "fsync", fsync)
    fleet.loses = lambda _: early.append(len(fleet.acknowledged[1]) > len(durable_names))
    while len(fleet.workers.jobs) < DEVICES:  # as behind a slow disk
        fleet.now += 0.05
        assert fleet.now < 100
        for name in fleet.wires:
            fleet.step(name)
    fleet.run_until(lambda: fleet.round)
    assert groups == [DEVICES]
    assert early and not any(early)
