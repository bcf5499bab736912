"""Heartbeats are answered only with news, and slow down in a large fleet."""

import json
import logging

import pytest

from fedprompt.broker.rounds import coordinator
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.transport import registry
from fedprompt.protocol.mqtt.link import Message
from tests.support.fleet import TOPICS
from tests.support.rehearsal import Rehearsal

STATUS = TOPICS.status("d0")
DIRECTIVE = TOPICS.directive("d0")


@pytest.fixture
def idle_fleet(bundle, tmp_path, monkeypatch, caplog):
    """Two devices that wait for a third, which is cut off."""

    def begin(*, is_large=False, deadline_s=600):
        if is_large:
            monkeypatch.setattr(registry, "_HEARTBEATS_PER_S", 0.01)
        policy = Policy(rules=Rules(min_clients=3, deadline_s=deadline_s))
        fleet = Rehearsal(bundle, tmp_path, policy, devices=3)
        fleet.wires[2].cut()
        let_pass(fleet, 100)
        return fleet

    monkeypatch.setattr("os.fsync", lambda _: None)
    caplog.set_level(logging.INFO)
    return begin


def let_pass(fleet, seconds):
    """Return how many statuses one device sent meanwhile, and how many directives it was sent."""
    fleet.sent.clear()
    end = fleet.now + seconds
    fleet.run_until(lambda: fleet.now >= end, within_s=seconds + 5)
    fleet.run_until(lambda: not any(wire.inbox for wire in fleet.wires.values()))
    topics = [message.topic for message in fleet.sent]
    return topics.count(STATUS), topics.count(DIRECTIVE)


def as_released(fleet):
    """As if the devices were of a release that lacks `heard`."""

    def deliver(message, deliver=fleet.deliver):
        if message.topic.endswith("/status"):
            fields = json.loads(message.payload)
            fields.pop("heard")
            message = Message(message.topic, json.dumps(fields).encode())
        deliver(message)

    fleet.deliver = deliver


def test_an_idle_device_is_answered_only_when_it_asks(idle_fleet, caplog):
    statuses, answers = let_pass(idle_fleet(), 300)
    assert 28 <= statuses <= 30
    assert 4 <= answers <= 5
    assert "Waiting for `fedprompt serve`" not in caplog.text


def test_a_status_that_says_nothing_of_what_it_heard_is_always_answered(idle_fleet):
    fleet = idle_fleet()
    as_released(fleet)
    statuses, answers = let_pass(fleet, 100)
    assert answers == statuses >= 9


@pytest.mark.parametrize(("deadline_s", "heartbeat_s"), [(600, 80), (100, 20), (30, 10)])
def test_a_large_fleet_slows_down_and_nobody_goes_silent(
    idle_fleet, caplog, deadline_s, heartbeat_s
):
    fleet = idle_fleet(is_large=True, deadline_s=deadline_s)
    statuses, _ = let_pass(fleet, 10 * heartbeat_s)
    assert 9 <= statuses <= 12
    assert "silent" not in caplog.text
    assert "Waiting for `fedprompt serve`" not in caplog.text

    fleet.loses = lambda message: message.topic == STATUS
    let_pass(fleet, 3.5 * heartbeat_s + 2)
    assert "d0 went silent" in caplog.text


def test_a_lost_invitation_is_mended_by_the_next_heartbeat(idle_fleet):
    fleet = idle_fleet(is_large=True)
    fleet.loses = lambda message: message.topic == DIRECTIVE
    fleet.wires[2].mend()
    fleet.run_until(lambda: len(fleet.acknowledged[1]) == 2)
    fleet.loses = lambda _: False
    fleet.run_until(lambda: fleet.round, within_s=85)


def test_a_device_notices_that_the_aggregator_has_gone(idle_fleet, caplog):
    fleet = idle_fleet()
    fleet.wires["aggregator"].cut()
    fleet.run_until(lambda: "Waiting for `fedprompt serve`" in caplog.text, within_s=110)


def test_arrivals_that_are_grouped_miss_no_round_and_no_goodbye(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(coordinator, "_ARRIVING_SHARE", 100)
    fleet = Rehearsal(bundle, tmp_path, Policy(rules=Rules(min_clients=3)), devices=4)
    for name in range(4):
        fleet.step(name)
    fleet.wires[3].cut()
    fleet.run_until(lambda: fleet.round, within_s=20)
    summary = fleet.store.archive.history[1]
    assert (summary.updates, summary.missed) == (3, 0)


def test_a_rounds_news_waits_for_room_and_reaches_the_sample_first(bundle, tmp_path):
    fleet = Rehearsal(bundle, tmp_path, Policy(rules=Rules(sample=2)), devices=6)
    fleet.run_until(lambda: fleet.round == 2 and fleet.acknowledged[3])
    link = fleet.wires["aggregator"]

    def told():
        own = (m for m in fleet.sent if m.topic.endswith("/directive"))
        return [d["action"] for m in own if (d := json.loads(m.payload))["round"] == 3]

    def fill_up(message):
        if message.topic == TOPICS.prompts:
            link.backlog = 10_000

    fleet.loses = fill_up
    fleet.run_until(lambda: link.backlog)
    assert told() == []
    link.backlog = 0
    fleet.step("aggregator")
    assert told() == ["tune"] * 2 + ["wait"] * 4
