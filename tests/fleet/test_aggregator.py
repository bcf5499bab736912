"""The aggregator on Mosquitto, with devices played by hand."""

from fedprompt.broker import aggregator
from fedprompt.broker.transport import registry
from tests.support.waiting import wait_until


def test_repeated_and_late_updates_are_not_counted(serve, join):
    with serve(min_clients=2) as store:
        a, b = join("a", "b")
        start = store.latest
        a.send(start, 1.0, samples=30)
        a.await_directive(stored=True)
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
        prompt, silent = join("prompt", "silent")
        prompt.send(store.latest)
        prompt.await_directive(round=1)
        silent.await_refusal("Round 1 closed at its deadline")
    assert "Round 1: waiting for silent" in caplog.text
    assert "closed with prompt; the deadline passed without silent" in caplog.text


def test_a_device_without_a_heartbeat_is_not_invited_again(serve, join, caplog, monkeypatch):
    with serve() as store:
        frozen, other = join("frozen", "other")
        frozen.send(store.latest)
        frozen.await_directive(stored=True)
        monkeypatch.setattr(registry, "SILENCE_S", 0.1)
        wait_until(lambda: "frozen went silent" in caplog.text)
        other.say("left")
        wait_until(lambda: "Round 2: waiting for devices with data, 0 of 1" in caplog.text)


def test_a_restart_keeps_the_updates_that_were_acknowledged(serve, join, capture):
    with serve() as store:
        a, b = join("a", "b")
        a.send(store.latest, 1.0)
        a.await_directive(stored=True)
    capture.messages.clear()
    with serve() as store:
        b.join()
        b.await_directive(action="tune", round=0)
        b.send(store.latest, 3.0)
        b.await_directive(round=1)
        assert (store.latest.tensors["prompts"] == 2.0).all()


def test_the_result_waits_for_a_device_that_dropped_off(serve, join, caplog, monkeypatch):
    monkeypatch.setattr(aggregator, "_MIN_LIFETIME_S", 0)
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
