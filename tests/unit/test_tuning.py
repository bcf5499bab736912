import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.errors import CancelledError
from fedprompt.data.batches import balanced_batches
from fedprompt.data.checks import crops_for_tuning
from fedprompt.data.crops import Crop, Split, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.model.towers import Towers


@pytest.fixture
def first(bundle):
    return first_prompts(bundle, "1", {})


@pytest.fixture
def make_tuner(bundle, sites):
    def make(folder=sites["a"], name="a", seed=0, model=None, **settings):
        crops, model = read_dataset(folder).train, model or Towers.load(bundle)
        return Tuner(
            Embedder(bundle),
            model,
            crops,
            Tuning(**({"steps": 3} | settings)),
            name=name,
            seed=seed,
        )

    return make


@pytest.mark.parametrize("loss", ["contrastive", "ce_triplet"])
def test_tuning_lowers_the_loss_and_leaves_the_backbone_alone(bundle, first, make_tuner, loss):
    model = Towers.load(bundle)
    weights = {name: tensor.clone() for name, tensor in model.image.state_dict().items()}
    tuner, prompts, losses = make_tuner(model=model, loss=loss, steps=25), first, []
    for _ in range(4):
        tuned = tuner.tune(prompts, {})  # without the classifier, so only prompts carry over
        prompts = prompts.followed_by(tuned.update.tensors)
        losses.append(tuned.mean_loss)
    assert losses[-1] < losses[0] - 0.05
    assert all(tensor.equal(weights[name]) for name, tensor in model.image.state_dict().items())


def test_an_update_depends_on_seed_name_and_round_but_not_on_the_run(bundle, first, make_tuner):
    def prompts(start=first, **changes):
        return make_tuner(**changes).tune(start, {}).update.tensors["prompts"].tobytes()

    assert prompts() == prompts(first_prompts(bundle, "2", {}))
    later = first.followed_by(first.tensors)
    assert len({prompts(), prompts(seed=1), prompts(name="b"), prompts(later)}) == 4


def test_the_classifier_is_kept_but_never_sent(first, make_tuner, sites):
    tuner = make_tuner(loss="ce_triplet")
    tuned = tuner.tune(first, {})
    assert set(tuned.update.tensors) == {"prompts", "bias", "centre", "variation"}
    assert [tensor.shape for tensor in tuned.local_state.values()] == [(12, 32)]
    assert tuner.tune(first, tuned.local_state).mean_loss < tuned.mean_loss
    other_people = make_tuner(sites["b"], loss="ce_triplet")
    assert (
        other_people.tune(first, tuned.local_state).mean_loss
        == other_people.tune(first, {}).mean_loss
    )


def test_tuning_can_be_cancelled(first, make_tuner):
    with pytest.raises(CancelledError):
        make_tuner(steps=100_000).tune(first, {}, iter([False, False, True]).__next__)


def test_broken_images_are_named_and_skipped(first, make_tuner, sites, tmp_path, caplog):
    folder = shutil.copytree(sites["a"], tmp_path / "a")
    tuner, dataset = make_tuner(folder, crops_per_person=4), read_dataset(folder)
    victim = dataset.train[0].path
    victim.write_bytes(b"")
    assert len(crops_for_tuning(dataset)) == len(dataset.train) - 1
    assert str(victim) in caplog.text
    caplog.clear()  # and likewise when it breaks after the start
    assert tuner.tune(first, {}).update.header.samples == len(dataset.train) - 1
    assert str(victim) in caplog.text
    shutil.rmtree(folder)
    with pytest.raises(FedPromptError, match="Restore the data folder"):
        tuner.tune(first, {})


def test_too_few_people_and_a_single_camera_are_explained(sites, tmp_path, caplog):
    folder = shutil.copytree(sites["c"], tmp_path / "c", ignore=shutil.ignore_patterns("cam2"))
    assert len(crops_for_tuning(read_dataset(folder))) == 12
    assert "single camera" in caplog.text
    with pytest.raises(FedPromptError, match=r"1 person.*--holdout 0"):
        crops_for_tuning(read_dataset(folder, Split(holdout=0.9)))


def test_batches_hold_each_person_equally_often_and_from_both_cameras():
    crops = [
        Crop(Path(f"{person}-{shot}"), str(person), "rare" if shot == 0 else "common")
        for person in range(10)
        for shot in range(2 + 3 * person)
    ]
    batches = list(itertools.islice(balanced_batches(crops, 5, 4, np.random.default_rng(0)), 20))
    for batch in batches:
        groups = by_person(batch).values()
        assert [len(own) for own in groups] == [4] * 5
        assert all({crop.camera for crop in own} == {"rare", "common"} for own in groups)
    assert set(Counter(crop.person for batch in batches for crop in batch).values()) == {40}
