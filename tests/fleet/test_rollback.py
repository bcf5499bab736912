"""Checks before serving, `fedprompt rollback` and privacy, with real devices on Mosquitto."""

import json

import numpy as np
import pytest
from PIL import Image

from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.edge_runtime import Embedder
from fedprompt.formats.prompts import LATEST, Prompts
from tests.support.tiny import noise
from tests.support.waiting import wait_until
from tests.support.wire import updates_in


def test_a_device_turns_down_harmful_prompts_and_says_so(
    bundle, serve, join, device, embedder, state, tmp_path
):
    crops = tmp_path / "crops"  # alike on both cameras, so that even a random model matches them
    for person, pixels in enumerate(noise(24)):
        for camera in ("c1", "c2"):
            (folder := crops / str(person) / camera).mkdir(parents=True)
            Image.fromarray(pixels).save(folder / "0.png")

    def check():
        return next((d.check for d in read_snapshot(state).devices if d.id == "door/1"), None)

    with serve(rounds=1, min_clients=2) as store, device(data=crops, check=True) as running:
        (bad,) = join("bad")
        before = wait_until(check)
        bad.send(store.latest, 90.0, samples=10**6)  # within the limits, and drowns every image
        assert running.wait(60)
        wait_until(lambda: check().round == 1)
    assert (check().passed, check().score < before.score) == (False, True)
    assert read_snapshot(state).history[0].score == check().score
    assert embedder.round != 1
    assert (tmp_path / "device" / LATEST).read_bytes() == store.latest.content
    with device(offline := Embedder(bundle), data=crops, check=True):
        assert offline.round == embedder.round


def test_a_running_fleet_goes_back_pauses_and_goes_on(bundle, serve, device, embedder, command):
    def roll_back(words):
        return json.loads(command(f"fedprompt rollback --json {words}"))["round"]

    with serve() as store, device():
        wait_until(lambda: (embedder.round or 0) >= 2)
        first = Embedder(bundle, store.archive.path_of(1))(noise(1))
        number = roll_back("--to 1 --pause")
        wait_until(lambda: embedder.round == number)
        assert np.array_equal(embedder(noise(1)), first)
        assert roll_back("--to BARE") == number + 1
        wait_until(lambda: embedder.round is None)
        assert np.array_equal(embedder(noise(1)), Embedder(bundle)(noise(1)))
    with serve(), device():
        wait_until(lambda: "Paused by a rollback" in command("fedprompt status"))
        assert roll_back("--to 1") == number + 2
        wait_until(lambda: (embedder.round or 0) > number + 2)


@pytest.fixture
def stopped(serve, join):
    with serve() as store:
        (a,) = join("a")
        for number in (1, 2):
            a.send(store.latest, number)
            a.await_directive(round=number, action="tune")


def test_a_stopped_aggregators_state_is_rolled_back(stopped, bundle, command, state):
    assert "once `fedprompt serve` runs" in command("fedprompt rollback --to 1")
    latest = Prompts.load(state / LATEST, bundle)
    assert (latest.header.round, latest.tensors["bias"][0]) == (3, 1)
    command("fedprompt rollback --to 2")  # which undoes it
    assert Prompts.load(state / LATEST, bundle).tensors["bias"][0] == 2


def test_mistaken_rollbacks_change_nothing(stopped, command, state):
    before = (state / LATEST).read_bytes()
    (state / "rounds" / "1.safetensors").write_bytes(b"cut")
    for words, message in {
        "--to 9": "Choose from: 0 to 2, bare",
        "--to last": "is not a round",
        "--to 1": "is damaged",
        "--to 1 --state bundle": "No aggregator has run",
    }.items():
        assert message in command(f"fedprompt rollback {words}", status=1)
    assert (state / LATEST).read_bytes() == before


def test_a_private_device_stops_tuning_at_its_budget_and_a_restart_gives_none_back(
    bundle, serve, device, embedder, capture, state
):
    tuning = {"steps": 1, "privacy_noise": 5, "privacy_epsilon": 2.6, "privacy_clip": 0.01}
    for _ in range(2):
        with serve() as store, device(tuning=tuning):
            wait_until(lambda: any("is spent" in str(d.note) for d in read_snapshot(state).devices))
            wait_until(lambda: embedder.round == 2)  # it says so before it sends its last update
        assert store.latest.header.round == embedder.round == 2
    assert 2 < read_snapshot(state).devices[0].epsilon <= 2.6
    first, second = updates_in(capture, bundle)
    assert (first.header.samples, first.header.loss) == (100, None)
    assert (second.tensors["prompts"] - first.tensors["prompts"]).std() == pytest.approx(0.05, 0.1)
    assert not second.tensors["centre"].any()
