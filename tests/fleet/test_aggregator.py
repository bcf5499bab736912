"""The aggregator on Mosquitto, with devices played by hand."""

import numpy as np
import pytest

from fedprompt.broker import aggregator as aggregator_module
from tests.support.brokers import Capture
from tests.support.fleet import TOPICS, Puppet, aggregator
from tests.support.waiting import wait_until


@pytest.fixture
def capture(mosquitto):
    with Capture(mosquitto.address) as listening:
        yield listening


@pytest.fixture
def serve(bundle, tmp_path, mosquitto, capture):
    return lambda **rules: aggregator(bundle, tmp_path / "state", mosquitto.address, **rules)


@pytest.fixture
def join(bundle, capture):
    def joined(*names):
        puppets = [Puppet(capture, bundle, name) for name in names]
        for puppet in puppets:
            puppet.join()
        for puppet in puppets:
            puppet.await_directive(action="tune")
        return puppets

    return joined


def test_repeated_and_late_updates_are_not_counted(serve, join):
    with serve(min_clients=2) as store:
        a, b = join("a", "b")
        start = store.latest
        a.send(start, 1.0, samples=30)
        a.send(start, 100.0, samples=30)
        b.send(start, 5.0, samples=10)
        a.await_directive(round=1, action="tune")
        assert (store.latest.tensors["prompts"] == 2.0).all()

        a.send(start, 100.0)
        for puppet in (a, b):
            puppet.send(store.latest, 3.0)
        a.await_directive(round=2)
        assert (store.latest.tensors["prompts"] == 3.0).all()


def test_a_silent_device_is_named_and_passed_over_at_the_deadline(serve, join, caplog):
    with serve(deadline_s=3) as store:
        prompt, _ = join("prompt", "silent")
        prompt.send(store.latest)
        prompt.await_directive(round=1)
    assert "Round 1: waiting for silent" in caplog.text
    assert "closed with prompt; the deadline passed without silent" in caplog.text


def test_a_device_without_a_heartbeat_is_not_invited_again(serve, join, caplog, monkeypatch):
    with serve() as store:
        (frozen,) = join("frozen")
        monkeypatch.setattr(aggregator_module, "SILENCE_S", 0.1)
        wait_until(lambda: "frozen went silent" in caplog.text)
        frozen.send(store.latest)
        wait_until(lambda: "Round 2: waiting for devices with data, 0 of 1" in caplog.text)


def test_a_restart_keeps_the_updates_that_were_acknowledged(serve, join, capture):
    with serve() as store:
        a, b = join("a", "b")
        a.send(store.latest, 1.0)
        a.await_directive(action="wait")
    capture.messages.clear()
    with serve() as store:
        b.join()
        b.await_directive(action="tune", round=0)
        b.send(store.latest, 3.0)
        b.await_directive(round=1)
        assert (store.latest.tensors["prompts"] == 2.0).all()


@pytest.mark.parametrize(
    ("fault", "reason"), [({"value": np.nan}, "not finite"), ({"sender": "good"}, "another sender")]
)
def test_a_bad_update_is_refused_with_its_reason(serve, join, fault, reason):
    with serve() as store:
        good, bad = join("good", "bad")
        bad.send(store.latest, **fault)
        assert reason in bad.await_directive(action="wait")["refusal"]
        good.send(store.latest, 4.0)
        good.await_directive(round=1)
        assert (store.latest.tensors["prompts"] == 4.0).all()


def test_stray_messages_are_reported_and_do_no_harm(serve, join, capture, caplog):
    with serve() as store:
        (a,) = join("a")
        for topic in (TOPICS.status("a"), TOPICS.update("a"), "fedprompt/default/devices//x"):
            capture.link.publish(topic, b"\xffnoise")
        a.send(store.latest)
        a.await_directive(round=1)
    assert caplog.text.count("Ignored a message") == 3


def test_the_result_waits_for_a_device_that_dropped_off(serve, join, caplog, monkeypatch):
    monkeypatch.setattr(aggregator_module, "_MIN_LIFETIME_S", 0)
    with serve(rounds=1, min_clients=2) as store:
        a, b = join("a", "b")
        b.send(store.latest)
        b.say("lost")
        a.send(store.latest)
        a.await_directive(action="done")
        a.say("left")
        wait_until(lambda: "Waiting for b to take the result" in caplog.text)
        b.say()
        b.await_directive(action="done")
