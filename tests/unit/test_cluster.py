"""Spreading an experiment, without Ray. tests/real/test_ray.py has a real cluster."""

import tempfile
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.experiments.cluster.node_folder import NodeFolder
from fedprompt.experiments.cluster.pool import MAX_LOSSES
from fedprompt.experiments.cluster.shipping import image_names
from fedprompt.experiments.cluster.sizing import WorkerSize
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.runner import run_experiment
from fedprompt.experiments.steps import Recipe
from tests.manual.pages import ROOT
from tests.manual.test_links_and_flags import COMMANDS
from tests.support.thread_cluster import ThreadCluster

EXPERIMENT = """
rounds = 2
score_every = 2
seeds = [0, 1]
split = { devices = 2 }
runs = [{ method = "fedbprompt", tuning = { steps = 1, encoding = "int8" } }]
"""
TASKS = 2 * (1 + 2 * 2 + 1)  # for each seed: first tensors, two rounds of two devices, a score


@pytest.fixture(autouse=True)
def temp(tmp_path, monkeypatch):
    (folder := tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def experiment(tmp_path, sites, model_folder):
    (path := tmp_path / "x.toml").write_text(EXPERIMENT)
    return read_experiment(path, {"data": [sites["c"]], "backbone": str(model_folder)})


def test_lost_workers_cost_one_task_each_and_change_no_result(experiment, tmp_path, temp, caplog):
    cluster = ThreadCluster(workers=3, dies=lambda call: call in (2, 7))
    spread = run_experiment(experiment, tmp_path / "spread", executor=cluster.executor())
    assert spread == run_experiment(experiment, tmp_path / "local", threads=1)
    assert cluster.calls == TASKS + 2
    lost = [r for r in caplog.records if r.name.endswith("pool") and "was lost" in r.message]
    assert len(lost) == 2
    assert not list(temp.glob("fedprompt-*"))


def test_a_task_that_kills_every_worker_stops_the_experiment(experiment, tmp_path):
    cluster = ThreadCluster(workers=1, dies=lambda call: True)
    with pytest.raises(FedPromptError, match=f"seed .*{MAX_LOSSES} workers died.*--workers"):
        run_experiment(experiment, tmp_path / "out", executor=cluster.executor())


def test_a_workers_error_reaches_the_user_and_is_not_tried_again(experiment, tmp_path, monkeypatch):
    def refuse(*_):
        raise FedPromptError("The GPU ran out of memory.")

    monkeypatch.setattr("fedprompt.experiments.steps.LocalSteps.first_tensors", refuse)
    cluster = ThreadCluster(workers=1)
    with pytest.raises(FedPromptError, match=r"fedbprompt, seed \d: The GPU ran out of memory"):
        run_experiment(experiment, tmp_path / "out", executor=cluster.executor())
    assert cluster.calls <= 2  # one for each seed


def test_tuning_settings_reach_a_worker_whole():
    for path in ROOT.glob("[eb]*/*.toml"):
        experiment = read_experiment(path, {})
        for run in experiment.runs:
            sent = Recipe.model_validate_json(Recipe.of(experiment, run, 0).model_dump_json())
            tuning = experiment.tuning_of(run)
            assert type(tuning).model_validate(sent.tuning) == tuning


def test_images_get_plain_names_of_their_own_in_the_same_order():
    paths = [Path("b/1.jpg"), Path("a/1.jpg"), Path("a/../é \udcff.jpg"), Path("c", 250 * "x")]
    names = image_names(paths * 2)
    assert sorted(paths, key=names.get) == sorted(paths, key=str)
    assert len(set(names.values())) == len(paths)
    assert all(name.isascii() and "/" not in name and len(name) < 100 for name in names.values())


def test_a_nodes_files_stay_while_any_worker_needs_them(temp):
    (killed := temp / "fedprompt-node-killed").mkdir()
    first, second, other = NodeFolder("ours"), NodeFolder("ours"), NodeFolder("theirs")
    assert not killed.exists()
    made = []
    for folder in (first, second):
        folder.once("images", lambda: made.append(1))
    assert made == [1]
    first.leave()
    assert second.path.exists()
    second.leave()
    assert list(temp.iterdir()) == [other.path]
    other.leave()


@pytest.mark.parametrize(
    ("nodes", "threads", "share", "asked", "room"),
    [
        ([{"CPU": 3}, {"CPU": 3}, {}], None, None, 0, 6),
        ([{"CPU": 3}, {"CPU": 3}], 2, None, 0, 2),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], None, None, 0.5, 4),
        ([{"CPU": 8, "GPU": 2}], None, 0.4, 0.4, 4),
        ([{"CPU": 8, "GPU": 2}], 2, 0.1, 0.1, 4),
        ([{"CPU": 8, "GPU": 2}, {"CPU": 64}], None, 0, 0, 72),
    ],
)
def test_workers_ask_for_shares_of_a_gpu_where_there_are_any(nodes, threads, share, asked, room):
    size = WorkerSize.choose(nodes, threads, share)
    assert (size.gpus, size.room_on(nodes)) == (asked, room)


def test_a_cluster_without_room_is_refused():
    with pytest.raises(FedPromptError, match=r"has 1 CPU and 0\.5 of a GPU.*--gpu-share"):
        WorkerSize.choose([{"CPU": 8}], None, 0.5).check_room([{"CPU": 8}])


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
    pytest.importorskip("ray")
    example = ROOT / "examples" / "small.toml"
    assert message in command(f"fedprompt simulate {flags}", example, status=1)
