"""The Device class with the real aggregator, on Mosquitto."""

import threading

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.aggregator import Aggregator
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.protocol.mqtt.topics import Topics
from tests.support.brokers import Capture, Mosquitto
from tests.support.fleet import TOPICS, Puppet, aggregator
from tests.support.tiny import noise
from tests.support.waiting import wait_until


def test_serving_goes_on_while_rounds_go_live(bundle, embedder, device, serve, monkeypatch):
    image, adopted, load = noise(1), [None], embedder.load_prompts
    monkeypatch.setattr(embedder, "load_prompts", lambda new, _: (adopted.append(new), load(new)))
    served = {embedder(image).tobytes()}
    with serve(rounds=3) as store, device() as running:
        while not running.wait(0.001):
            served.add(embedder(image).tobytes())
    served.add(embedder(image).tobytes())
    assert [prompts.header.round for prompts in adopted[1:]] == [0, 1, 2, 3]
    assert adopted[-1].content == store.latest.content
    assert len(served) > 2
    assert served <= {Embedder(bundle, prompts)(image).tobytes() for prompts in adopted}


def test_a_late_joiner_gets_the_current_prompts_and_keeps_them_offline(
    bundle, embedder, device, serve, mosquitto, tmp_path
):
    with serve() as store, Capture(mosquitto.address) as capture:
        with device(Embedder(bundle), id="early", state=tmp_path / "early"):
            wait_until(lambda: store.latest.header.round >= 2)
        wait_until(lambda: b'"left"' in capture.on(TOPICS.status("early"))[-1])
        with device(data=None):
            wait_until(lambda: embedder.round == store.latest.header.round)
    mosquitto.stop()
    restarted = Embedder(bundle)
    with device(restarted, data=None):
        assert np.array_equal(restarted(noise(1)), embedder(noise(1)))
        assert restarted.round >= 2


def test_a_run_outlives_a_restart_of_the_broker(embedder, device, serve, mosquitto, caplog):
    with serve(), device():
        wait_until(lambda: embedder.round)
        mosquitto.stop()
        wait_until(lambda: "is unreachable (Connection refused)" in caplog.text)
        reached = embedder.round
        mosquitto.start()
        wait_until(lambda: embedder.round > reached + 1)


def test_a_restarted_device_sends_its_stored_update_rather_than_tuning_again(
    bundle, embedder, device, serve, mosquitto, state, caplog
):
    with Capture(mosquitto.address) as capture:
        with serve(min_clients=2), device():
            Puppet(capture, bundle, "slow").join()
            wait_until(lambda: "door/1 sent" in caplog.text)
        next(state.glob("updates/*/*")).unlink()
        with serve(min_clients=2), device():
            wait_until(lambda: caplog.text.count("door/1 sent") == 2)
    assert caplog.text.count("Round 1: tuned") == 1


def test_another_bundle_is_an_error_and_serving_goes_on(other_bundle, device, serve):
    stranger = Embedder(other_bundle)
    message = "made for tiny.*holds other.*same bundle"
    with serve(), pytest.raises(FedPromptError, match=message), device(stranger) as running:
        running.wait(60)
    assert (stranger.round, stranger(noise(1)).shape) == (None, (1, 32))


def test_fleets_on_one_broker_stay_apart(embedder, device, serve, caplog):
    with serve(topics=Topics("east")), device(data=None, fleet="west"):
        wait_until(lambda: "Waiting for `fedprompt serve`" in caplog.text)
    assert embedder.round is None


def test_a_refused_connection_is_reported(embedder, tmp_path, caplog):
    with (
        Mosquitto(tmp_path, anonymous=False) as broker,
        Device(embedder, mqtt=broker.url, id="a", state=tmp_path),
    ):
        wait_until(lambda: "refused the connection (Not authorized)" in caplog.text)


def test_a_new_run_does_not_destroy_the_last_ones_prompts(
    bundle, embedder, device, serve, mosquitto, tmp_path
):
    with serve(rounds=1) as store, device() as running:
        assert running.wait(60)
    with aggregator(bundle, tmp_path / "elsewhere", mosquitto.address), device(data=None):
        wait_until(lambda: embedder.round == 0)
    (kept,) = (tmp_path / "device").glob("replaced-*")
    assert kept.read_bytes() == store.latest.content


def test_a_device_that_stays_outlives_a_tuning_error(serve, device, monkeypatch, caplog):
    errors, tune = [RuntimeError("out of memory")], Tuner.tune_in

    def fails_once(*arguments):
        if errors:
            raise errors.pop()
        return tune(*arguments)

    monkeypatch.setattr(Tuner, "tune_in", fails_once)
    with serve(rounds=1) as store, device(stay=True):
        wait_until(lambda: store.latest.header.round == 1)
    assert "tuning: Unexpected RuntimeError: out of memory" in caplog.text


def test_a_run_ends_without_waiting_for_a_device_that_stays(device, serve, monkeypatch, caplog):
    stopped, stop = threading.Event(), Aggregator.stop
    monkeypatch.setattr(Aggregator, "stop", lambda own: (stop(own), stopped.set()))
    monkeypatch.setattr("fedprompt.broker.aggregator._MIN_LIFETIME_S", 0)
    with device(stay=True):
        with serve(rounds=1):
            wait_until(stopped.is_set)
        assert "did not confirm" not in caplog.text
        with serve(rounds=2) as store:
            wait_until(lambda: store.latest.header.round == 2)
