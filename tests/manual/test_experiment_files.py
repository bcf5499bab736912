"""Every run of each example, on tiny models and synthetic data, for one step."""

import shutil

import pytest

from fedprompt.experiments.config import read_experiment
from fedprompt.experiments.runner import run_experiment
from fedprompt.trainer.backbones.checkpoints import save_backbone
from tests.manual.pages import ROOT
from tests.support.shapes import draw_classes
from tests.support.tiny import tiny_backbone

pytestmark = pytest.mark.real


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.stem)
def test_an_example(path, sites, clip_folder, tmp_path):
    full = read_experiment(path, {})
    save_backbone(tiny_backbone(depth=6 if full.classifies else 2), backbone := tmp_path / "tiny")
    split, tuning = {}, {"steps": 1}
    if full.classifies:
        data, split = [tmp_path / "photos"], {"devices": 3}
        for domain in ("photo", "sketch") if full.split.kind == "domain" else ("",):
            draw_classes(tmp_path / "photos" / domain, each=40)
        split["leave_out"] = full.split.leave_out and "sketch"
        split["classes_per_device"] = 2
    else:
        data = [shutil.copytree(sites["b"], tmp_path / "market1501"), sites["c"]]
        split["leave_out"] = full.split.leave_out and "market1501"
    small = {
        "data": data,
        "backbone": str(clip_folder if full.runs[0].implementation.uses_text else backbone),
        "size": None,
        "stride": None,
        "seeds": [0],
        "split": full.split.model_copy(update=split),
        "tuning": full.tuning | tuning,
        "runs": [run.model_copy(update={"rounds": 1}) for run in full.runs],
    }
    run_experiment(full.model_copy(update=small), tmp_path / "results")
    table = (tmp_path / "results" / "results.csv").read_text()
    assert all(run.label in table for run in full.runs)
