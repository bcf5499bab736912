"""`fedprompt simulate --ray` on a real cluster of two nodes, without a shared disk."""

import json
import signal
import socket

import pytest

from fedprompt.experiments import trial
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.runner import run_experiment
from tests.support.ray_cluster import NoNamespacesError, RayCluster
from tests.support.waiting import wait_until
from tests.unit.test_cluster import run_as_jobs

pytestmark = pytest.mark.real

PATIENCE_S = 300
MAIN = "from fedprompt.cli.main import main; main()"
LONG = """
rounds = 12
score_every = 6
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
    wait_for(lambda: "round 2 of" in driver.output and second.trial_folders())
    second.kill()
    # Whichever seed was on that node gets this far only if Ray runs it again.
    wait_for(lambda: all(f"seed {seed}: round 7 of" in driver.output for seed in (0, 1)))
    driver.process.send_signal(signal.SIGTERM)
    before = driver.finish(143)
    assert not head.trial_folders()

    driver = programs.start(*words, "--ray", cluster.address, prefix=prefix)
    after = driver.finish(timeout_s=PATIENCE_S)
    assert "no-prompts: done already" in after
    assert "round 12 of" in after
    for seed in (0, 1):
        assert (before + after).count(f"seed {seed}: round 1 of") == 1
    assert not head.trial_folders()
    assert cluster.attempts_to_leave() == 0

    experiment = read_experiment(path, {"data": [sites["a"]], "backbone": str(model_folder)})
    local = run_experiment(experiment, tmp_path / "local", threads=1)
    spread = json.loads((tmp_path / "results" / "x" / "results.json").read_text())
    assert spread == local.model_dump(mode="json")


@pytest.mark.parametrize("text", [REID, CLASSES], ids=["reid", "classes"])
def test_every_kind_of_trial_gives_the_same_bytes_as_a_job(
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
    assert run_experiment(experiment, tmp_path / "spread", run_trials=run_as_jobs) == local
    assert sorted(saved) == expected


def test_a_workers_error_and_a_task_that_kills_its_workers_stop_the_experiment(
    cluster, programs, sites, model_folder, tmp_path
):
    (path := tmp_path / "x.toml").write_text(LONG.replace('{ method = "no-prompts" }, ', ""))
    words = ["simulate", path, "--data", sites["a"], "--backbone", model_folder, "--ray"]
    cluster.add_node()

    def error_after(change):
        program = f"import os; from fedprompt.experiments import cluster; {change}; {MAIN}"
        driver = programs.start("python", "-c", program, *words, prefix=cluster.prefix)
        output = driver.finish(1, timeout_s=PATIENCE_S)
        assert "Traceback" not in output
        return output.splitlines()[-1]

    other_code = error_after("cluster.code_digest = lambda: 'edited'")
    assert "seed 0: The node" in other_code and "has other fedprompt code" in other_code
    dying = error_after("cluster.run_job = lambda *_: (yield os._exit(1))")
    assert "seed 0: Ray gave up" in dying and "--workers" in dying


def test_an_address_where_nothing_listens_is_refused(command, tmp_path):
    (path := tmp_path / "x.toml").write_text('data = "crops"\n' + LONG)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        error = command("fedprompt simulate --ray", address, path, status=1)
    assert f"No Ray cluster answers at {address}" in error
