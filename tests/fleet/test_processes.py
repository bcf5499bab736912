"""The commands as separate processes, on real brokers."""

import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.files import sha256_of
from fedprompt.formats.bundle import GRAPH
from fedprompt.formats.prompts import LATEST, Prompts
from tests.support.brokers import Capture, is_listening
from tests.support.wire import updates_in

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.real
def test_three_devices_on_mosquitto(bundle, sites, mosquitto, programs, tmp_path):
    shared = ["--bundle", bundle.folder, "--mqtt", mosquitto.url]
    graph_before = sha256_of(bundle.folder / GRAPH)

    def device(name):
        own = ["--id", name, "--state", name, "--data", sites[name], "--steps", 20]
        return programs.start("edge_runtime", "run", *shared, *own, "--threads", 1)

    with Capture(mosquitto.address) as capture:
        first = device("a")
        first.wait_for("Waiting for `fedprompt serve`")
        run = ["fedprompt", "serve", *shared, "--state", "state", "--rounds", 3, "--min-clients", 3]
        serve = programs.start(*run)
        serve.wait_for("1 of 3 here: a")
        for running in (first, device("b"), device("c"), serve):
            running.finish()

    latest = Prompts.load(tmp_path / "state" / LATEST, bundle)
    assert all((tmp_path / name / LATEST).read_bytes() == latest.content for name in sites)
    last = {u.header.sender: u for u in updates_in(capture, bundle) if u.header.round == 3}
    assert [last[name].header.samples for name in "abc"] == [48, 32, 24]
    tensors = [last[name].tensors["prompts"] for name in "abc"]
    expected = np.average(tensors, axis=0, weights=[48, 32, 24])
    np.testing.assert_allclose(latest.tensors["prompts"], expected, atol=1e-6)
    assert sha256_of(bundle.folder / GRAPH) == graph_before

    waiting = device("a")  # on finished state, the result is announced again
    waiting.wait_for("Connected")
    assert "Finished after round 3" in programs.run(*run)
    assert "Round" not in waiting.finish()
    assert (tmp_path / "state" / LATEST).read_bytes() == latest.content


def test_the_embedded_broker_with_one_device_that_starts_first(bundle, sites, programs, tmp_path):
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    port = free_port()
    own = ["--data", sites["c"], "--steps", 2, "--set", "loss=ce_triplet", "--score"]
    device = programs.start("edge_runtime", "run", "--mqtt", f"localhost:{port}", *own)
    device.wait_for("is unreachable")
    serve = programs.start("fedprompt", "serve", "--mqtt", "--port", port, "--rounds", 2)
    serve.wait_for("Connected")
    assert not is_listening("127.0.0.2", port)  # as it would be if bound to every address
    assert "Round 2: mAP" in device.finish()
    serve.finish()
    assert Prompts.load(tmp_path / "state/aggregator" / LATEST, bundle).header.round == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_both_sides_cleanly(bundle, sites, programs, number):
    port = free_port()
    serve = programs.start(
        "fedprompt", "serve", "--bundle", bundle.folder, "--port", port, "--mqtt"
    )
    own = ["--bundle", bundle.folder, "--id", "a", "--data", sites["c"], "--steps", 100_000]
    device = programs.start("edge_runtime", "run", "--mqtt", f"127.0.0.1:{port}", *own)
    device.wait_for("Tuning with torch")
    device.wait_for("Round 1: tuning")
    device.process.send_signal(number)
    device.finish(128 + number)
    serve.wait_for("a left")
    serve.process.send_signal(number)
    serve.finish(128 + number)


def test_a_killed_device_is_noticed(bundle, mosquitto, programs):
    shared = ["--bundle", bundle.folder, "--mqtt", mosquitto.url]
    serve = programs.start("fedprompt", "serve", *shared)
    device = programs.start("edge_runtime", "run", *shared, "--id", "a")
    device.wait_for("Serving the prompts of round 0")
    device.process.kill()
    serve.wait_for("a lost its connection")


def test_a_port_in_use_is_explained(bundle, programs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = programs.error("fedprompt", "serve", "--bundle", bundle.folder, "--port", port)
    assert f"pass --mqtt mqtt://127.0.0.1:{port}" in message


def test_serving_following_and_aggregating_import_no_torch(bundle, sites, mosquitto, tmp_path):
    script = f"""
import sys
from fedprompt.cli import edge, main
from fedprompt.edge_runtime import Device, Embedder
from tests.support.fleet import aggregator, wait_until
from fedprompt.protocol.mqtt.address import Address
from pathlib import Path

embedder, state = Embedder({str(bundle.folder)!r}), Path({str(tmp_path)!r})
with aggregator(embedder.bundle, state / "a", Address.parse({mosquitto.url!r})):
    with Device(embedder, mqtt={mosquitto.url!r}, id="d", state=state / "d"):
        wait_until(lambda: embedder.round == 0)
shared, crops = ["--bundle", {str(bundle.folder)!r}], {str(sites["c"])!r}
edge.app(["embed", *shared, crops, "--out", str(state / "x.npy")], standalone_mode=False)
main.app(["eval", *shared, "--data", crops], standalone_mode=False)
assert not {{"torch", "timm", "open_clip", "onnx"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY, check=True, timeout=90)
    assert np.load(tmp_path / "x.npy").shape == (48, 32)


def test_the_example_serves_while_it_tunes(bundle, sites, mosquitto, programs):
    serve = programs.start(
        "fedprompt", "serve", "--bundle", bundle.folder, "--mqtt", mosquitto.url, "--rounds", 1
    )
    example = REPOSITORY / "examples" / "serve_while_tuning.py"
    assert "round 1" in programs.run("python", example, bundle.folder, mosquitto.url, sites["c"])
    serve.finish()
