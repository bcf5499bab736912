"""Kills, partitions and crowds: the real programs on Mosquitto. The benchmarks, cut short."""

import pytest
from paho.mqtt.publish import multiple

from benchmarks.fleet.kills import measure_kills
from benchmarks.fleet.sampled import measure_sampled
from benchmarks.fleet.scale import measure_scale
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.edge_runtime import Embedder
from tests.support.brokers import Capture
from tests.support.fleet import TOPICS
from tests.support.partition import Partition
from tests.support.tiny import noise
from tests.support.waiting import wait_until


@pytest.mark.real
def test_kills_at_random_moments_change_nothing(tmp_path):
    found = measure_kills(5, tmp_path)
    assert found.kills == {"aggregator": 2, "broker": 1, "a": 1, "b": 1}
    assert found.acknowledged >= found.rounds >= 5
    assert (found.lost, found.doubled) == (0, 0)
    assert (found.rounds_that_differ, found.devices_that_differ) == (0, 0)


def test_more_full_size_chunks_than_the_broker_would_queue(tmp_path):
    found = measure_scale(60, tmp_path)
    assert (found.counted, found.mean_is_right) == (60, True)


@pytest.mark.real
def test_rounds_that_sample_a_connected_fleet(tmp_path):
    found = measure_sampled(30, 5, 0.1, tmp_path)
    assert (found.counted, found.means_are_right, found.devices_lost) == ([5, 5], True, 0)


@pytest.mark.real
def test_partitions_of_a_device_and_of_the_aggregator(bundle, sites, mosquitto, programs, state):
    def seen(name):
        return next((d for d in read_snapshot(state).devices if d.id == name), None)

    def join(name, url):
        own = ["--id", name, "--data", sites["c"], "--steps", 1, "--threads", 1, "--no-check"]
        return programs.start("edge_runtime", "run", "--bundle", bundle.folder, "--mqtt", url, *own)

    with Partition(mosquitto.address) as edge, Partition(mosquitto.address) as hub:
        own = ["--bundle", bundle.folder, "--mqtt", hub.url, "--deadline", 2]
        serve = programs.start("fedprompt", "serve", *own)
        far, _ = join("far", edge.url), join("near", mosquitto.url)
        serve.wait_for("closed with far, near")
        edge.begin()
        wait_until(lambda: "at its deadline" in ((seen("far") and seen("far").note) or ""))
        for partition in (edge, hub):
            partition.begin()
            reached = read_snapshot(state).round
            partition.heal()
            wait_until(lambda: seen("far").serves > reached + 20)  # noqa: B023
    assert far.process.poll() is None


def test_retained_messages_of_an_older_run_are_harmless(
    bundle, serve, device, embedder, mosquitto, state, tmp_path
):
    with Capture(mosquitto.address) as old, serve(rounds=1), device(Embedder(bundle)) as running:
        assert running.wait(60)
    last = {m.topic: m.payload for m in old.messages if b'"left"' not in m.payload}
    assert b'"done"' in last[TOPICS.directive("door/1")]
    multiple([(*message, 1, True) for message in last.items()], "127.0.0.1", mosquitto.address.port)
    state.rename(tmp_path / "older")
    with serve(rounds=2) as store, device(state=tmp_path / "new") as running:
        assert running.wait(60)
    assert embedder.pinned()[0] == store.latest.digest
    assert [summary.updates for summary in store.archive.history.values()] == [1, 1]


def test_of_two_devices_with_one_id_the_first_tunes_and_both_serve(
    bundle, serve, device, embedder, state, tmp_path
):
    twin = Embedder(bundle)
    with serve(), device():
        wait_until(lambda: embedder.round)
        with device(twin, state=tmp_path / "twin"):
            wait_until(lambda: twin.round and read_snapshot(state).refusals)
        reached = embedder.round
        wait_until(lambda: embedder.round > reached + 2)  # the twin's goodbye was not taken as its
    assert "Two devices use this id" in read_snapshot(state).refusals[0].reason
    assert b"tuned_from" not in (tmp_path / "twin" / "local.safetensors").read_bytes()
    assert twin(noise(1)).shape == (1, 32)
