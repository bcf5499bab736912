import csv
import json
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.data.classes import Example
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.experiments.class_fleets import ClassSource, deal, dirichlet, pathological
from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.reid_fleets import ReidSource
from fedprompt.experiments.report import table
from fedprompt.experiments.runner import run_experiment
from tests.support.shapes import CLASSES, draw_classes

REPOSITORY = Path(__file__).parents[2]
PERSONALISED = """
rounds = 3
seeds = [0, 1]
participation = 0.5
[split]
kind = "pathological"
devices = 4
held_out_devices = 1
[tuning]
steps = 2
[[runs]]
method = "zero-shot"
[[runs]]
name = "=ours $x_$"
method = "pfeddc"
tuning = { learning_rate = 0.1 }
"""


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    root = tmp_path_factory.mktemp("domains")
    for name in ("Photo", "sketch"):
        draw_classes(root / name)
    return root


@pytest.fixture
def experiment(tmp_path, domains, clip_folder):
    def read(text, data=(domains,), backbone=clip_folder):
        (tmp_path / "x.toml").write_text(text)
        return read_experiment(tmp_path / "x.toml", {"data": list(data), "backbone": str(backbone)})

    return read


@pytest.fixture
def tunings(monkeypatch):
    """Records each tuning's update, and can interrupt the experiment."""

    class Spy(list):
        limit = None

    seen, tune = Spy(), Tuner.tune

    def spy(*arguments):
        if len(seen) == seen.limit:
            raise KeyboardInterrupt
        tuned = tune(*arguments)
        seen.append(tuned.update)
        return tuned

    monkeypatch.setattr(Tuner, "tune", spy)
    return seen


@pytest.mark.real
def test_an_interrupted_experiment_resumes_to_the_same_result(experiment, tunings, tmp_path):
    parsed = experiment(PERSONALISED)
    steady = run_experiment(parsed, tmp_path / "steady")
    expected = [update.encode() for update in tunings]
    assert len(expected) == 2 * 3 * 2  # seeds, rounds, and half of 4 devices
    assert len({update.header.sender for update in tunings}) > 2
    assert steady.trials[-2].curve[-1].bytes_sent == sum(map(len, expected[:6]))

    tunings.clear()
    tunings.limit = 10
    with pytest.raises(KeyboardInterrupt):
        run_experiment(parsed, tmp_path / "resumed")
    tunings.limit = None
    for _ in range(2):
        assert run_experiment(parsed, tmp_path / "resumed") == steady
        assert [update.encode() for update in tunings] == expected

    run_experiment(experiment(PERSONALISED.replace("0.1", "0.2")), tmp_path / "resumed")
    assert len(tunings) == 24  # another setting does not pick up these results


def test_the_table_csv_json_and_curves_agree(experiment, tmp_path):
    results = run_experiment(experiment(PERSONALISED), tmp_path)
    trials = json.loads((tmp_path / "results.json").read_text())["trials"]
    finals = [trial["curve"][-1]["scores"] for trial in trials if trial["run"] != "zero-shot"]
    assert list(finals[0]) == ["accuracy", "worst_device", "held_out_devices"]
    mean, std = (f([s["accuracy"] for s in finals]) for f in (statistics.mean, statistics.stdev))
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        untuned, ours = csv.DictReader(file)
    assert (untuned["megabytes_sent"], ours["run"]) == ("0.0", "'=ours $x_$")
    assert (float(ours["accuracy"]), float(ours["accuracy_std"])) == pytest.approx(
        (mean, std), abs=0.01
    )
    assert f"{mean:.1f} ± {std:.1f}" in table(results).splitlines()[-1]
    assert Image.open(tmp_path / "curves.png").width > 1000


def test_base_to_novel_never_tunes_on_a_novel_class(experiment, tmp_path):
    parsed = experiment(
        'split = {kind = "dirichlet", devices = 2, novel_share = 0.5}\n'
        'runs = [{method = "gpr-niam"}]'
    )
    training = ClassSource(parsed).fleet(None, 0).training
    assert {e.label for own in training.values() for e in own} == set(sorted(CLASSES)[:2])
    (point,) = run_experiment(parsed, tmp_path).trials[0].curve
    mean, base, novel = point.scores.values()
    assert mean == pytest.approx(2 * base * novel / (base + novel))


def test_each_domain_is_left_out_in_turn(experiment, tmp_path):
    parsed = experiment(
        'rounds = 1\nsplit = {devices = 3, leave_out = "each"}\nruns = [{method = "head-only"}]'
    )
    training = ClassSource(parsed).fleet("Photo", 0).training
    assert [{e.viewpoint for e in own} for own in training.values()] == [{"sketch"}] * 3
    results = run_experiment(parsed, tmp_path)
    assert [trial.left_out for trial in results.trials] == ["Photo", "sketch"]
    unseen = statistics.mean(trial.curve[-1].scores["unseen_domain"] for trial in results.trials)
    assert results.summary["head-only"][-1].scores["unseen_domain"].mean == pytest.approx(unseen)


def test_several_sites_are_left_out_in_turn(experiment, sites):
    text = 'split = { leave_out = ["C", "a"] }\nruns = [{ method = "no-prompts" }]'
    assert ReidSource(experiment(text, sites.values())).folds == ["a", "c"]
    with pytest.raises(FedPromptError, match="No domain 'd'"):
        ReidSource(experiment(text.replace("C", "d"), sites.values()))


def test_validation_reads_no_test_image(experiment):
    text = 'runs = [{method = "head-only"}]'
    test, validating = (
        ClassSource(experiment(text)).test,
        ClassSource(experiment(f"validation = true\n{text}")),
    )
    assert validating.test
    assert set(validating.items).isdisjoint(test)


def test_reid_by_camera_with_a_site_left_out(experiment, sites, model_folder, tmp_path):
    text = """
rounds = 1
split = { kind = "camera", leave_out = "c" }
runs = [{ method = "no-prompts" }, { method = "fedbprompt", tuning = { steps = 1 } }]
"""
    parsed = experiment(text, sites.values(), model_folder)
    training = ReidSource(parsed).fleet("c", 0).training.values()
    places = [{(crop.path.parents[2].name, crop.camera) for crop in own} for own in training]
    assert places == [{(site, camera)} for site in "ab" for camera in ("cam1", "cam2")]
    summary = run_experiment(parsed, tmp_path).summary
    assert list(summary["fedbprompt"][-1].scores) == [
        *("unseen_mAP", "unseen_rank1", "unseen_standardised_mAP", "unseen_mAP of c"),
        *("mAP", "rank1", "standardised_mAP", "mAP of a", "mAP of b"),
    ]


def test_a_site_alone_scores_as_a_fleet_of_one(experiment, sites, model_folder, tmp_path):
    text = 'rounds = 2\nruns = [{ method = "fedbprompt", alone = %s, tuning = { steps = 2 } }]'
    both = experiment(text % "true", [sites["a"], sites["b"]], model_folder)
    alone = run_experiment(both, tmp_path / "alone").summary["fedbprompt"][-1]
    one = run_experiment(experiment(text % "false", [sites["a"]], model_folder), tmp_path / "one")
    scores = {key: spread.mean for key, spread in alone.scores.items()}
    assert scores["mAP of a"] == one.summary["fedbprompt"][-1].scores["mAP"].mean
    assert scores["mAP"] == pytest.approx((scores["mAP of a"] + scores["mAP of b"]) / 2)
    assert alone.megabytes_sent == 0


def test_trained_weights_are_sent_scored_and_resumed(
    experiment, sites, model_folder, tunings, tmp_path
):
    text = """
rounds = 2
score_every = 2
split = { leave_out = "c", score_sources = false }
tuning = { steps = 2, backbone_learning_rate = 0.05 }
runs = [{ method = "no-prompts" }, { method = "DACS" }]
"""
    parsed = experiment(text, sites.values(), model_folder)
    steady = run_experiment(parsed, tmp_path / "steady")
    bare, dacs = (curve[-1] for curve in steady.summary.values())
    assert "mAP" not in dacs.scores
    assert dacs.scores["unseen_mAP"] != bare.scores["unseen_mAP"]
    assert dacs.megabytes_sent * 1e6 > 4 * 4 * (2 * 12 * 32**2)  # 4 updates of 2 blocks in float32
    expected = [update.encode() for update in tunings]
    tunings.clear()
    tunings.limit = 2
    with pytest.raises(KeyboardInterrupt):
        run_experiment(parsed, tmp_path / "resumed")
    tunings.limit = None
    assert run_experiment(parsed, tmp_path / "resumed") == steady
    assert [update.encode() for update in tunings] == expected


def test_a_pathological_partition_covers_every_class_evenly():
    weights = pathological(20, 4, 100, 10, np.random.default_rng(0))
    assert set(weights.sum(1)) == {10}
    assert set(weights[:20].sum(0)) == {2}
    assert len({row.tobytes() for row in weights}) == 24


@pytest.mark.parametrize(("alpha", "low", "high"), [(0.05, 0.75, 1), (100, 0.2, 0.3)])
def test_dirichlet_deals_each_image_once_with_the_skew_asked_for(alpha, low, high):
    rng, classes = np.random.default_rng(0), list(map(str, range(30)))
    examples = [Example(Path(f"{name}/{n}"), name) for name in classes for n in range(50)]
    hands = deal(examples, classes, dirichlet(5, 30, alpha, rng), rng)
    assert Counter(example for hand in hands for example in hand) == Counter(examples)
    counts = [Counter(example.label for example in hand) for hand in hands]
    assert low < np.mean([max(count[name] for count in counts) / 50 for name in classes]) <= high


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds", "ronds", "x.toml: Unknown setting 'ronds'. Did you mean 'rounds'"),
        (
            "devices = 4",
            "device = 4",
            r"\[split\]: Unknown setting 'device'. Did you mean 'devices'",
        ),
        ("steps", "stpes", r"\[tuning\]: Unknown setting 'stpes'. Did you mean 'steps'"),
        ("learning_rate", "learnig_rate", "run '=ours.*Did you mean 'learning_rate'"),
        ("tuning = { learning_rate", "options = { text_fuson", "Did you mean 'text_fusion'"),
        ("name =", "nmae =", "run 2: Unknown setting 'nmae'. Did you mean 'name'"),
        ("[[runs]]", "[[run]]", "Did you mean 'runs'"),
        ("[split]", "[splits]", "Did you mean 'split'"),
        ('"pfeddc"', '"pfedc"', "Did you mean 'pfeddc'"),
        ('"zero-shot"', '"no-prompts"', "both classify and re-identify"),
        ('"pfeddc"', '"pfeddc"\nalone = true', "alone and labels are for ReID"),
        ("devices = 4", "score_sources = false", "score_sources is for ReID with leave_out"),
        ("0.5", "50", "'participation'"),
        ("0.5", "0,5", "not valid TOML.*line 4"),
        ("[0, 1]", "[1, 1]", "seed is repeated"),
        ("devices = 4", "devices = 1", "classes_per_device from 4"),
        ("devices = 4", 'leave_out = "fotos"', "Did you mean 'Photo'"),
    ],
)
def test_mistakes_in_the_file_are_named(experiment, tmp_path, old, new, message):
    with pytest.raises(FedPromptError, match=message):
        run_experiment(experiment(PERSONALISED.replace(old, new)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_as_windows_saves_it_and_people_type_it(experiment):
    typed = PERSONALISED.replace("kind", "Kind").replace('"pfeddc"', '" pFedDC "')
    assert experiment("\ufeff" + typed.replace("\n", " \r\n")) == experiment(PERSONALISED)


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("[eb]*/*.toml")), ids=lambda path: path.name
)
def test_the_experiments_that_ship_are_valid(path):
    assert len(read_experiment(path, {}).runs) > 1
