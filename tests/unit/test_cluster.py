"""A trial as a job for Ray, without a cluster. tests/real/test_ray.py has a real one."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import ray

from fedprompt import FedPromptError
from fedprompt.data.crops import Crop
from fedprompt.experiments.cluster import Cluster, Job, code_digest, portable, run_job
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.reid_fleets import ReidFleet
from fedprompt.experiments.runner import run_experiment
from tests.manual.pages import ROOT
from tests.manual.test_links_and_flags import COMMANDS

EXPERIMENT = """
rounds = 2
score_every = 2
split = { devices = 2 }
runs = [{ method = "fedbprompt", tuning = { steps = 1, encoding = "int8" } }]
"""


def run_as_jobs(runs):
    """In this process, from only what Ray would carry. Each round is a job that resumes."""
    for bundle, trials in runs:
        files = {path.name: path.read_bytes() for path in bundle.folder.iterdir()}
        for trial in trials:
            fleet, images = portable(trial.fleet)
            pack = {name: path.read_bytes() for name, path in images.items() if path.is_file()}
            sent = replace(trial, fleet=fleet)
            while not trial.finished_curve():
                job = Job(trial=sent, start=trial.stored(), threads=1, code_digest=code_digest())
                checkpoints = run_job(
                    ray.cloudpickle.loads(ray.cloudpickle.dumps(job)), files, pack
                )
                trial.store(next(checkpoints)[0])
                checkpoints.close()


def test_jobs_give_the_local_result_and_leave_no_files(tmp_path, sites, model_folder, monkeypatch):
    (temp := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    (path := tmp_path / "x.toml").write_text(EXPERIMENT)
    experiment = read_experiment(path, {"data": [sites["c"]], "backbone": str(model_folder)})
    spread = run_experiment(experiment, tmp_path / "spread", run_trials=run_as_jobs)
    assert spread == run_experiment(experiment, tmp_path / "local", threads=1)
    assert not list(temp.glob("fedprompt-*"))


def test_images_get_plain_names_of_their_own_in_the_same_order():
    paths = [Path("b/1.jpg"), Path("a/1.jpg"), Path("a/../é \udcff.jpg"), Path("c", 250 * "x")]
    crops = [Crop(path, "person", None) for path in paths * 2]
    fleet, images = portable(ReidFleet({"device": crops}, {}, {}, {}))
    assert [images[str(crop.path)] for crop in fleet.training["device"]] == paths * 2
    assert [images[name] for name in sorted(images)] == sorted(paths, key=str)
    assert all(name.isascii() and "/" not in name and len(name) < 100 for name in images)


@pytest.fixture
def cluster_of(monkeypatch):
    def make(nodes, threads=None, share=None, workers=None):
        monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": n} for n in nodes])
        return Cluster(threads, share, workers)

    return make


@pytest.mark.parametrize(
    ("nodes", "share", "asked"),
    [
        ([{"CPU": 3}, {}], None, 0),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], None, 0.5),
        ([{"CPU": 8, "GPU": 2}], 0.4, 0.4),
        ([{"CPU": 8, "GPU": 2}], 0, 0),
    ],
)
def test_trials_ask_for_shares_of_a_gpu_where_there_are_any(cluster_of, nodes, share, asked):
    assert cluster_of(nodes, share=share).gpus == asked


def test_a_cluster_without_room_is_refused_unless_it_may_grow(cluster_of):
    with pytest.raises(FedPromptError, match=r"CPUs: 1, GPUs: 0\.5.*--gpu-share"):
        cluster_of([{"CPU": 8}], share=0.5)
    with pytest.raises(FedPromptError, match="CPUs: 4"):
        cluster_of([{"CPU": 3}, {"CPU": 3}], threads=4)
    assert cluster_of([{"CPU": 3}], threads=4, workers=2).cpus == 4


@pytest.mark.parametrize(
    ("line", "address"),
    [
        ("x.toml", None),
        ("x.toml --ray", "auto"),
        ("x.toml --ray --json", "auto"),
        ("--ray x.toml", "auto"),
        ("--ray head:6379 x.toml", "head:6379"),
    ],
)
def test_the_address_is_optional(line, address):
    context = COMMANDS["fedprompt", "simulate"].make_context("simulate", line.split())
    assert context.params["ray"] == address


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 2", "Add --ray"),
        ("--ray local", "HOST:PORT"),
        ("--ray ray://head:10001", "HOST:PORT"),
        ("--ray local --gpu-share 0.0001", "from 0.01 to 1"),
    ],
)
def test_flags_that_cannot_work_are_refused(command, flags, message):
    example = ROOT / "examples" / "small.toml"
    assert message in command(f"fedprompt simulate {flags}", example, status=1)
