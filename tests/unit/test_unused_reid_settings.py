"""Settings without effect in FedBPrompt, experiments, pretraining and splits."""

import re
from pathlib import Path

import numpy as np
import pytest

from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.machine import Resources
from fedprompt.data.classes import read_class_data
from fedprompt.data.crops import Split
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.experiments.config import read_experiment, report_unused_settings
from fedprompt.experiments.trial import to_train
from fedprompt.formats.prompts import Prompts
from fedprompt.model.towers import Towers

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.toml"))
OURS = '[[runs]]\nmethod = "fedbprompt"\n'
# Of each setting, a value that is not its default.
OTHER_TUNING = {
    "features": "raw",
    "temperature": 0.5,
    "margin": 0.0,
    "optimiser": "sgd",
    "learning_rate": 0.1,
    "backbone_learning_rate": 0.01,
    "weight_decay": 0.5,
    "halve_after": [1],
    "precision": "bf16",
    "erase_probability": 1.0,
}


def named_in(caplog):
    return set(re.findall(r"setting '(\w+)' has no effect", caplog.text))


@pytest.fixture
def experiment(tmp_path):
    def read(text):
        (tmp_path / "x.toml").write_text(text)
        return read_experiment(tmp_path / "x.toml", {"data": [tmp_path]})

    return read


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        (
            "[tuning]\nprivacy_noise = 1\nprivacy_clip = 2\nprivacy_epsilon = 3\n" + OURS,
            "privacy_epsilon",
        ),
        (OURS + "tuning = { privacy_noise = 1, privacy_delta = 0.1 }", "privacy_delta"),
        (OURS + "tuning = { privacy_noise = 0, privacy_clip = 2 }", "privacy_clip"),
        ('[[runs]]\nmethod = "head-only"\noptions = { prompts = 3 }', "prompts"),
        ('[[runs]]\nmethod = "zero-shot"\nrounds = 2\ntuning = { steps = 2 }', "rounds steps"),
        ('participation = 0.5\n[[runs]]\nmethod = "no-prompts"', "participation"),
        (OURS + 'trim = 0.1\nharm = "random"', "trim harm"),
        (OURS + 'aggregation = "trimmed"\ntrim = 0.1\nharmful = 1\nharm = "random"', ""),
        (OURS + 'aggregation = "median"\noptions = { max_weight = 9 }', "max_weight"),
        (OURS + 'aggregation = "clip"\nalone = true', "aggregation"),
        (OURS + "rounds = 5\ntuning = { halve_after = [5, 9] }", "halve_after"),
        (OURS + "rounds = 6\ntuning = { halve_after = [5, 9] }", ""),
        (OURS + 'options = { upper = 0, mid = 0, lower = 0, mask = "none" }', "mask"),
        ('[[runs]]\nmethod = "dacs"\noptions = { start = "gentle" }', "start"),
        ("rounds = 2\nseeds = [1]\n" + OURS + "rounds = 3\nseeds = [2]", "rounds seeds"),
        ("[tuning]\nsteps = 2\n" + OURS + "tuning = { steps = 3 }", "steps"),
        ("[tuning]\nbackbone_learning_rate = 0.1\n" + OURS, "backbone_learning_rate"),
        ("[tuning]\nbackbone_learning_rate = 0.1\n" + OURS + '[[runs]]\nmethod = "fedpav"', ""),
        ('[split]\nkind = "camera"\ndevices = 2\nalpha = 1\n' + OURS, "devices alpha"),
        ('[split]\nalpha = 1\n[[runs]]\nmethod = "fedvpt"', "alpha"),
        ('[split]\nalpha = 1\ndevices = 2\n[[runs]]\nmethod = "fedvpt"', ""),
    ],
)
def test_an_experiment_names_each_unused_setting_once(experiment, caplog, text, unused):
    report_unused_settings(experiment(text))
    assert named_in(caplog) == set(unused.split())
    assert len(caplog.messages) == len(unused.split())


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_have_none(path, caplog):
    report_unused_settings(read_experiment(path, {}))
    assert not caplog.messages


@pytest.mark.parametrize(
    ("train", "loss"),
    [
        ("prompts", "contrastive"),
        ("prompts", "ce_triplet"),
        ("weights", "contrastive"),
        ("weights", "ce_triplet"),
        ("both", "contrastive"),
        ("neck", "contrastive"),
    ],
)
def test_just_those_that_change_nothing_are_named(experiment, bundle, sites, caplog, train, loss):
    embedder = Embedder(bundle, engine="cpu", threads=1)
    crops = read_dataset(sites["c"]).train
    first = first_prompts(bundle, "0", {})
    header = first.header.model_copy(update={"round": 1})
    start = Prompts.create(header, to_train(first.tensors, train, bundle))
    plain = experiment(f'{OURS}train = "{train}"')

    def with_tuning(**changes):
        usual = {"steps": 2, "people_per_batch": 3, "loss": loss, "precision": "fp32"}
        run = plain.runs[0].model_copy(update={"tuning": usual | changes})
        return plain.model_copy(update={"runs": [run]})

    def tuned(**changes):
        changed = with_tuning(**changes)
        tuning = changed.tuning_of(changed.runs[0])
        towers = Towers.load(bundle, resources=Resources(precision=tuning.precision))
        update = Tuner(embedder, towers, crops, tuning, name="a").tune(start, {}).update
        values = [tensor.ravel() for _, tensor in sorted(update.tensors.items())]
        # So early, no triplet is beyond the margin, which then shows in the loss alone.
        return np.concatenate([*values, [update.header.loss if loss == "ce_triplet" else 0]])

    usual = tuned()
    idle = {k for k, value in OTHER_TUNING.items() if np.array_equal(tuned(**{k: value}), usual)}
    report_unused_settings(with_tuning(**OTHER_TUNING))
    assert named_in(caplog) & OTHER_TUNING.keys() == idle


def test_a_device_names_them(bundle, sites, mosquitto, tmp_path, caplog):
    tuning = {"backbone_learning_rate": 0.1, "margin": 0.3, "temperature": 0.2}
    embedder = Embedder(bundle, engine="cpu")
    Device(embedder, mqtt=mosquitto.url, id="a", data=sites["c"], state=tmp_path, tuning=tuning)
    assert named_in(caplog) == {"backbone_learning_rate", "margin"}


def test_simulate_and_pretrain_name_them(command, sites):
    Path("x.toml").write_text(OURS + "tuning = { privacy_noise = 1, privacy_epsilon = 2 }")
    told = command("fedprompt simulate x.toml --data nowhere", status=1)
    assert "Run 'fedbprompt': The setting 'privacy_epsilon' has no effect" in told
    line = "fedprompt pretrain --set margin=0.3 --backbone ./missing.safetensors --data"
    assert "'margin' has no effect" in command(line, sites["c"], status=1)


@pytest.mark.parametrize(
    ("read", "files", "has_own_split"),
    [
        (read_dataset, ["bounding_box_train/0002_c1s1_000451_03.jpg"], True),
        (read_dataset, ["train/ana/1.jpg", "test/bo/1.jpg"], True),
        (read_dataset, ["train/ana/1.jpg", "train/bo/1.jpg"], False),
        (read_class_data, ["train/cat/1.jpg", "train/dog/1.jpg", "test/cat/1.jpg"], True),
        (read_class_data, ["cat/1.jpg", "dog/1.jpg"], False),
    ],
)
def test_a_holdout_is_named_where_data_has_its_own(tmp_path, caplog, read, files, has_own_split):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    read(tmp_path, Split())
    assert not caplog.messages
    read(tmp_path, Split(holdout=0.3))
    assert ("has its own split" in caplog.text) == has_own_split
