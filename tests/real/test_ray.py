"""`fedprompt simulate --ray` on a real cluster of two nodes, without a shared disk."""

import json
import signal
import socket

import pytest

from fedprompt.experiments import trial
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.runner import run_experiment
from tests.support.ray_cluster import NoNamespacesError, RayCluster
from tests.support.thread_cluster import ThreadCluster
from tests.support.waiting import wait_until

pytestmark = pytest.mark.real
pytest.importorskip("ray")

PATIENCE_S = 300
LONG = """
rounds = 8
score_every = 4
seeds = [0, 1]
split = { devices = 3 }
runs = [{ method = "no-prompts" }, { method = "fedbprompt", tuning = { steps = 4 } }]
"""
REID = """
rounds = 2
split = { leave_out = "b" }
tuning = { steps = 1 }
runs = [
    { method = "sscu", train = "both" },
    { name = "tracks", method = "fedbprompt", labels = "tracks", alone = true },
    { name = "harmed", method = "fedbprompt", harmful = 1, aggregation = "clip" },
]
"""
CLASSES = """
rounds = 2
participation = 0.7
split = { kind = "dirichlet", devices = 3, alpha = 5, held_out_devices = 1 }
tuning = { steps = 2, learning_rate = 0.05, min_class_size = 1 }
runs = [{ method = "pfeddc" }, { method = "gpr-niam" }, { method = "pep-fedpt" }]
"""


@pytest.fixture
def cluster(tmp_path_factory):
    try:
        with RayCluster(hidden=tmp_path_factory.getbasetemp()) as running:
            yield running
    except NoNamespacesError as error:
        pytest.skip(str(error))


def busy_worker(node):
    return next((pid for pid, title in node.workers().items() if "answer" in title), None)


def test_a_killed_node_and_a_stop_change_no_result(
    cluster, programs, sites, model_folder, tmp_path
):
    (path := tmp_path / "x.toml").write_text(LONG)
    (temp := tmp_path / "temp").mkdir()  # where the driver exports, out of the nodes' sight
    prefix = [*cluster.prefix, f"TMPDIR={temp}"]
    words = ["fedprompt", "simulate", path, "--data", sites["a"], "--backbone", model_folder]
    head, second = cluster.add_node(), cluster.add_node()

    def wait_for(condition):
        wait_until(
            lambda: condition() or driver.process.poll() is not None,
            lambda: driver.output,
            PATIENCE_S,
            pause_s=0.005,
        )
        assert driver.process.poll() is None, driver.output

    driver = programs.start(*words, "--ray", prefix=prefix)
    wait_for(lambda: "round 1 of" in driver.output and busy_worker(second))
    second.kill()
    wait_for(lambda: "its worker was lost" in driver.output and "round 5 of" in driver.output)
    driver.process.send_signal(signal.SIGTERM)
    before = driver.finish(143)
    assert before.count("its worker was lost") == 1

    driver = programs.start(*words, "--ray", cluster.address, prefix=prefix)
    after = driver.finish(timeout_s=PATIENCE_S)
    assert "no-prompts: done already" in after
    assert (before + after).count("seed 0: round 1 of") == 1
    assert not list(head.temp.glob("fedprompt-*"))
    assert cluster.attempts_to_leave() == 0

    experiment = read_experiment(path, {"data": [sites["a"]], "backbone": str(model_folder)})
    local = run_experiment(experiment, tmp_path / "local", threads=1)
    spread = json.loads((tmp_path / "results" / "x" / "results.json").read_text())
    assert spread == local.model_dump(mode="json")


@pytest.mark.parametrize("text", [REID, CLASSES], ids=["reid", "classes"])
def test_every_kind_of_step_gives_the_same_bytes_on_workers(
    text, sites, model_folder, clip_folder, class_sites, tmp_path, monkeypatch
):
    """Scores on a few images could hide a difference that the checkpoints' tensors show."""
    saved = []

    def spy(path, content):
        saved.append((path.name, content))
        write(path, content)

    write = trial.write_atomically
    monkeypatch.setattr(trial, "write_atomically", spy)
    data, backbone = (
        (list(sites.values()), model_folder) if text == REID else ([class_sites["a"]], clip_folder)
    )
    (path := tmp_path / "x.toml").write_text(text)
    experiment = read_experiment(path, {"data": data, "backbone": str(backbone)})
    local = run_experiment(experiment, tmp_path / "local", threads=1)
    expected = sorted(saved)
    saved.clear()
    executor = ThreadCluster(workers=1).executor()
    assert run_experiment(experiment, tmp_path / "spread", executor=executor) == local
    assert sorted(saved) == expected


def test_an_address_where_nothing_listens_is_refused(command, tmp_path):
    (path := tmp_path / "x.toml").write_text('data = "crops"\n' + LONG)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        error = command("fedprompt simulate --ray", address, path, status=1)
    assert f"No Ray cluster answers at {address}" in error
