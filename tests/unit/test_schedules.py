"""The whole protocol under seeded schedules of faults, with no broker and no real time."""

import errno
import json
import os
import random
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.transport import pacing
from fedprompt.broker.transport.pacing import Downloads
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import encode_tensors
from fedprompt.protocol.mqtt import chunks
from fedprompt.protocol.mqtt.link import Message
from tests.support.fleet import TOPICS
from tests.support.rehearsal import Rehearsal


class Disk:
    is_full = False

    def fsync(self, _):
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 4096)  # six for the tiny bundle
    monkeypatch.setattr(os, "fsync", (own := Disk()).fsync)
    return own


@pytest.fixture
def rehearse(bundle, tmp_path_factory):
    def begin(devices, kept_rounds=10_000, **rules):
        folder, policy = tmp_path_factory.mktemp("state"), Policy(rules=Rules(**rules))
        return Rehearsal(bundle, folder, policy, devices, kept_rounds)

    return begin


def shares(fleet, number):
    before, after = (
        Prompts.load(fleet.store.archive.path_of(n), None).tensors["bias"]
        for n in (number - 1, number)
    )
    moved = {member.name: (after - before)[member.index] for member in fleet.members}
    return {name: share for name, share in moved.items() if abs(share) > 1e-4}


def disturb(fleet, disk, rng):
    name = rng.choice([*fleet.wires, "aggregator", "aggregator"])
    wire, chance = fleet.wires[name], rng.random()
    newest = wire.inbox[-1] if wire.inbox else None
    if chance < 0.003:
        fleet.restart(name)
    elif chance < 0.006:
        wire.cut()
    elif chance < 0.009:
        disk.is_full = True
    elif chance < 0.02 and isinstance(newest, Message):
        wire.inbox.pop()
    elif chance < 0.04 and isinstance(newest, Message):
        wire.inbox.append(newest)
    elif chance < 0.06:
        rng.shuffle(wire.inbox)
    elif chance < 0.12:
        fleet.now += rng.expovariate(0.5)
    elif chance < 0.25:
        wire.mend()
        disk.is_full = False
    elif chance < 0.35 and fleet.workers.jobs:
        fleet.workers.do_one()
    else:
        fleet.step(name)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([None, 3]))
def test_what_is_acknowledged_counts_once_and_the_fleet_recovers(
    rehearse, disk, seed, needed, sample
):
    fleet, rng = rehearse(4, min_clients=needed, sample=sample, deadline_s=40), random.Random(seed)
    for _ in range(2500):
        disturb(fleet, disk, rng)
    disk.is_full, reached = False, fleet.round
    for wire in fleet.wires.values():
        wire.mend()
    fleet.run_until(lambda: all(m.held and m.held.header.round > reached for m in fleet.members))
    for number in range(1, fleet.round + 1):
        counted = shares(fleet, number)
        assert counted.keys() >= fleet.acknowledged[number]
        assert len(counted) >= needed
        np.testing.assert_allclose(list(counted.values()), 1 / len(counted), atol=1e-5)


@pytest.mark.parametrize("topic", [TOPICS.update("d0"), TOPICS.prompts_for("d0")])
def test_only_the_missing_chunks_are_sent_again(rehearse, topic):
    fleet = rehearse(1, rounds=1)

    def times_sent():
        own = (m.payload for m in fleet.sent if m.topic == topic)
        return Counter(chunks.Chunk.read(payload, 2**20).index for payload in own)

    fleet.loses = lambda m: m.topic == topic and times_sent().total() == 4
    fleet.run_until(lambda: fleet.round)
    assert times_sent() == {0: 1, 1: 1, 2: 1, 3: 2, 4: 1, 5: 1}


def test_uploads_never_outrun_the_window(rehearse, monkeypatch):
    monkeypatch.setattr(pacing, "WINDOW", 32)
    fleet, queued = rehearse(30, min_clients=30), []

    def is_done():
        inbox = fleet.wires["aggregator"].inbox
        queued.append(sum(getattr(m, "topic", "").endswith("/update") for m in inbox))
        return fleet.round

    fleet.run_until(is_done)
    assert len(shares(fleet, 1)) == 30
    assert 16 < max(queued) <= 32


def test_a_sample_takes_turns(rehearse):
    fleet = rehearse(6, min_clients=2, sample=2)
    fleet.run_until(lambda: fleet.round == 20)
    drawn = [shares(fleet, number) for number in range(1, 21)]
    assert {len(each) for each in drawn} == {2}
    assert len(set().union(*drawn)) == 6


def test_endless_rounds_take_bounded_room(rehearse, monkeypatch):
    monkeypatch.setattr("fedprompt.broker.storage.archive._SUMMARISED_ROUNDS", 8)
    fleet, files = rehearse(2, kept_rounds=3), []
    for number in (10, 40):
        fleet.run_until(lambda: fleet.round == number and not fleet.workers.jobs)  # noqa: B023
        files.append(len(list(fleet.store.folder.rglob("*"))))
    assert files[0] == files[1]
    assert fleet.store.archive.kept() == [0, 38, 39, 40]
    assert list(fleet.store.archive.history) == list(range(33, 41))


def test_a_full_disk_is_reported_acknowledges_nothing_and_is_waited_out(rehearse, disk):
    fleet, disk.is_full = rehearse(1), True
    fleet.run_until(lambda: fleet.now > 100)
    assert "No space left" in fleet.aggregator.reporter.current().problems[0]
    assert (fleet.round, fleet.acknowledged) == (0, {})
    disk.is_full = False
    fleet.run_until(lambda: fleet.round and not fleet.aggregator.reporter.current().problems)


def test_time_without_a_broker_does_not_count_towards_the_deadline(rehearse):
    fleet = rehearse(2, deadline_s=60)
    fleet.loses = lambda message: message.topic == TOPICS.update("d1")
    fleet.run_until(lambda: fleet.acknowledged)
    fleet.wires["aggregator"].cut()
    fleet.run_until(lambda: fleet.now > 200)
    fleet.loses = lambda _: False
    fleet.wires["aggregator"].mend()
    fleet.run_until(lambda: fleet.round)
    assert shares(fleet, 1).keys() == {"d0", "d1"}


def test_the_calendar_may_jump(rehearse, monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(time, "time", lambda: rng.uniform(0, 4e9))
    fleet = rehearse(3, min_clients=3)
    fleet.run_until(lambda: fleet.round == 3, within_s=20)
    assert len(shares(fleet, 3)) == 3


def test_a_round_that_needs_a_refused_device_asks_it_again(rehearse):
    fleet = rehearse(2, min_clients=2, deadline_s=40)
    fleet.run_until(lambda: fleet.members[0].held)
    marker, good = fleet.members[0], fleet.members[0].update_for
    marker.update_for = lambda start: start and chunks.Transfer.of(b"damaged")
    fleet.restart(0)
    fleet.run_until(lambda: fleet.aggregator.reporter.current().refusals)
    marker.update_for, reached = good, fleet.round
    fleet.run_until(lambda: fleet.round > reached)


def test_an_update_with_half_a_character_in_its_header_is_refused(rehearse):
    def odd(start):
        header = Update.create(start, start.tensors, sender="d0", samples=1).header.model_dump()
        text = json.dumps(header | {"fingerprint": "\ud800"}).encode()
        return chunks.Transfer.of(
            encode_tensors(SimpleNamespace(encode=lambda: text), start.tensors)
        )

    fleet = rehearse(2)
    fleet.members[0].update_for = lambda start: start and odd(start)
    fleet.run_until(lambda: fleet.round > 1 and fleet.aggregator.reporter.current().refusals)
    assert fleet.aggregator.reporter.current().encode()


def test_a_device_that_keeps_asking_starves_no_other():
    downloads, served = Downloads(), set()
    downloads.requested("greedy", "1", [0, 1, 2])
    downloads.requested("modest", "2", [3])
    for _ in range(2):
        served.update(downloads.next(fleet_size=2, now=0)[0])
        downloads.requested("greedy", "1", [0, 1, 2])
    assert served == {"greedy", "modest"}
