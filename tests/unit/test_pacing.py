"""Transfers over slow and broken links, in simulated time."""

import os
from collections import Counter, deque

import pytest

from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.transport.pacing import WINDOW, SendWindow, Uploads
from fedprompt.protocol.mqtt import chunks
from fedprompt.protocol.mqtt.messages import Offer
from tests.support.fleet import TOPICS
from tests.support.rehearsal import Rehearsal

STEP_S = 0.1


@pytest.fixture
def rehearse(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1200)  # as many as a ViT-B/16's update has
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def begin(devices):
        policy = Policy(rules=Rules(min_clients=devices, rounds=1))
        return Rehearsal(bundle, tmp_path, policy, devices)

    return begin


def is_chunk(message):
    return message.topic.endswith(("/update", "/prompts"))


class Bottleneck:
    """Carries the messages under one prefix in order, each chunk in `chunk_s`."""

    def __init__(self, fleet, prefix, chunk_s, delay_s=0.0):
        self._fleet, self._prefix, self._chunk_s, self._delay_s = fleet, prefix, chunk_s, delay_s
        self.queue, self.free_at, self.longest_wait_s = deque(), 0.0, 0.0

    def takes(self, message):
        if not message.topic.startswith(f"fedprompt/default/{self._prefix}"):
            return False
        now = self._fleet.now
        self.free_at = max(self.free_at, now) + (self._chunk_s if is_chunk(message) else 0)
        self.queue.append((self.free_at + self._delay_s, message))
        self.longest_wait_s = max(self.longest_wait_s, self.free_at - now)
        return True

    def stall(self, seconds):
        self.queue = deque((at + seconds, message) for at, message in self.queue)
        self.free_at = max(self.free_at, self._fleet.now) + seconds

    def deliver(self):
        while self.queue and self.queue[0][0] <= self._fleet.now:
            self._fleet.deliver(self.queue.popleft()[1])


def run(fleet, bottlenecks, until):
    fleet.loses = lambda message: any(own.takes(message) for own in bottlenecks)
    began, ticked_at = fleet.now, fleet.now
    while not until():
        assert fleet.now < began + 600
        fleet.now += STEP_S
        for own in bottlenecks:
            own.deliver()
        while fleet.workers.jobs:
            fleet.workers.do_one()
        is_tick = fleet.now - ticked_at >= 1
        ticked_at = fleet.now if is_tick else ticked_at
        for name, wire in fleet.wires.items():
            if is_tick or name == "aggregator":
                fleet.step(name)
            while wire.inbox:
                fleet.step(name)
    return fleet.now - began


def copies(fleet, kind):
    """How often each chunk was sent, on each topic."""
    return Counter((m.topic, m.payload) for m in fleet.sent if m.topic.endswith(kind))


def test_a_slow_aggregator_gets_each_chunk_once_and_is_never_idle(rehearse):
    fleet = rehearse(15)
    inbound = Bottleneck(fleet, "devices", chunk_s=0.4)
    seconds = run(fleet, [inbound], lambda: fleet.round)
    sent = copies(fleet, "/update")
    assert set(sent.values()) == {1}
    assert seconds < 1.05 * len(sent) * 0.4
    assert inbound.longest_wait_s < 20  # or heartbeats would come too late


@pytest.mark.parametrize("stall_s", [0, 20])
def test_a_slow_far_device_is_kept_busy_and_a_stall_repeats_nothing(rehearse, stall_s):
    fleet = rehearse(1)
    both = [Bottleneck(fleet, side, chunk_s=1.5, delay_s=0.3) for side in ("devices", "aggregator")]
    for kind in ("/prompts", "/update"):
        run(fleet, both, lambda kind=kind: copies(fleet, kind))
        for own in both:
            own.stall(stall_s)
    run(fleet, both, lambda: fleet.round)
    sent = copies(fleet, TOPICS.prompts_for("d0")) + copies(fleet, "/update")
    assert set(sent.values()) == {1}
    assert fleet.now < 1.1 * len(sent) * 1.5 + 2 * stall_s


def test_a_break_that_the_broker_did_not_notice_costs_no_heartbeat(rehearse):
    fleet = rehearse(1)
    uplink = Bottleneck(fleet, "devices", chunk_s=1.5)
    run(fleet, [uplink], lambda: len(copies(fleet, "/update")) > 5)
    fleet.wires[0].cut()
    uplink.queue.clear()  # with the will
    uplink.free_at = fleet.now
    fleet.wires[0].mend()
    assert run(fleet, [uplink], lambda: max(copies(fleet, "/update").values()) == 2) < 1


def test_prompts_that_the_whole_fleet_wants_are_published_once(rehearse):
    fleet = rehearse(10)
    hub = fleet.wires["aggregator"]
    hub.backlog = 1000  # the broker takes nothing until all have asked
    run(fleet, [], lambda: fleet.now > 2)
    hub.backlog = 0
    run(fleet, [], lambda: all(member.held for member in fleet.members))
    size = len(fleet.members[0].held.content)
    assert copies(fleet, "/prompts").total() < 1.5 * chunks.chunk_count(size)


def test_a_request_that_crossed_its_chunks_is_not_served_twice(rehearse):
    fleet = rehearse(15)
    inbound = Bottleneck(fleet, "devices", chunk_s=0.4)
    run(fleet, [inbound], lambda: fleet.now > 30)
    fleet.members[0].held = None  # so its requests wait behind the others' updates
    fleet.restart(0)
    fleet.sent.clear()
    run(fleet, [inbound], lambda: fleet.round)
    assert set(copies(fleet, TOPICS.prompts_for("d0")).values()) == {1}


def test_a_fast_link_gets_the_whole_window_and_few_requests():
    uploads, now, under_way = Uploads(), 0.0, deque()
    for device in range(100):
        offer = Offer(tuned_from="0", transfer="0", size=20 * chunks.CHUNK_BYTES)
        uploads.offered(str(device), offer, now)
    requests, most = 0, 0
    for _ in range(100 * 20):
        for device, request in uploads.requests(now):
            under_way.extend((device, index) for index in request.chunks)
            requests += 1
        most = max(most, len(under_way))
        now += 0.0005
        uploads.received(*under_way.popleft(), now)
    assert WINDOW - 20 < most <= WINDOW
    assert requests < 100 * 3


def test_the_aggregator_queues_a_seconds_worth_of_prompts():
    window, backlog = SendWindow(), 0
    for tick in range(100):  # the broker takes five chunks a second
        while window.has_room(backlog, now=tick / 5):
            window.published(is_chunk=True)
            backlog += 1
        assert 4 <= backlog <= 10
        backlog -= 1
