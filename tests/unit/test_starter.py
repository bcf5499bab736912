"""Starter prompts: drawing figures, training on them, and bundles that serve the result."""

from pathlib import Path

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.storage.store import first_prompts
from fedprompt.data.figures import lookalike, photograph, random_figure
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.device import tuning_settings
from fedprompt.export import export_bundle, writer
from fedprompt.formats.bundle import FIRST_PROMPTS, Bundle
from fedprompt.formats.prompts import Prompts, Rollback
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.trainer.starter import StarterRecipe, train_starter
from tests.support.faults import interrupt_at_step
from tests.support.tiny import loud_prompts, noise, tiny_backbone

OPTIONS = PromptOptions(upper=1, mid=0, lower=1, holistic=2, neck=8)


def train(out, steps=4):
    train_starter(tiny_backbone(), out, OPTIONS, StarterRecipe(steps=steps, people_per_batch=6))
    return out


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("starter") / "starter.safetensors", steps=30)


@pytest.fixture(scope="module")
def started(trained, tmp_path_factory):
    return export_bundle(tiny_backbone(), tmp_path_factory.mktemp("started"), starter=trained)


def test_a_seed_decides_a_figure_and_each_photograph_differs():
    def photographs(seed):
        rng = np.random.default_rng(seed)
        figure = lookalike(random_figure(rng), rng)
        return [photograph(figure, rng).tobytes() for _ in range(2)]

    assert photographs(0) == photographs(0)
    assert len({*photographs(0), *photographs(1)}) == 4


def test_training_moves_the_prompts_and_centres_new_figures(started, tmp_path):
    untrained = export_bundle(tiny_backbone(), tmp_path, options=OPTIONS.model_dump())
    before, after = (first_prompts(one, "0", {}).tensors for one in (untrained, started))
    assert abs(after["prompts"] - before["prompts"]).mean() > 1e-3
    rng = np.random.default_rng(7)
    pictures = [photograph(random_figure(rng), rng) for _ in range(60)]
    bare, centred = (Embedder(one)(pictures).mean(0) for one in (untrained, started))
    assert np.linalg.norm(centred) < 0.5 * np.linalg.norm(bare)


def test_a_bundle_serves_them_whenever_it_has_no_other_prompts(started):
    images, first = noise(3), first_prompts(started, "0", {})
    model = Embedder(started.folder)
    expected = Embedder(started, first)(images)
    assert model.round is None and np.array_equal(model(images), expected)
    loud = loud_prompts(started)
    model.load_prompts(loud)
    assert not np.allclose(model(images), expected, atol=0.1)
    model.load_prompts(loud.followed_by(loud.tensors, Rollback(to="bare")))
    assert np.array_equal(model(images), expected)


def test_prompts_of_a_bundle_without_them_are_refused_with_the_remedy(started, tmp_path):
    plain = export_bundle(tiny_backbone(), tmp_path, options=OPTIONS.model_dump())
    assert plain.spec.starter is None
    with pytest.raises(FedPromptError, match="--starter none"):
        Embedder(started, plain.folder / FIRST_PROMPTS)


def test_a_device_tunes_them_in_smaller_steps_unless_told_otherwise(started, bundle):
    def rate(of, **typed):
        return tuning_settings(of, typed, tunes=False).learning_rate

    assert (rate(bundle), rate(started), rate(started, learning_rate="0.01")) == (4e-3, 1e-3, 0.01)
    assert tuning_settings(bundle, {}, tunes=False, from_tracks=True).learning_rate == 2e-3


def test_a_resumed_run_gives_the_same_prompts(tmp_path):
    interrupt_at_step(3, lambda: train(tmp_path / "resumed.safetensors"))
    resumed, whole = (train(tmp_path / f"{name}.safetensors") for name in ("resumed", "whole"))
    assert resumed.read_bytes() == whole.read_bytes()
    assert sorted(tmp_path.iterdir()) == [resumed, whole]


def test_the_commands_take_them_only_where_they_fit(command, model_folder, monkeypatch):
    def has_starter(*flags):
        command("fedprompt export --backbone", model_folder, *flags)
        return Bundle.open("bundle").spec.starter is not None

    line = "fedprompt starter --steps 2 --set neck=4 --set people_per_batch=2 --backbone"
    command(line, model_folder)
    assert "exists already" in command(line, model_folder, status=1)
    assert "'neck'" in command(line, model_folder, "--set", "nekc=1", status=1)
    assert not has_starter()
    monkeypatch.setattr(writer, "PACKAGED_STARTER", Path("starter.safetensors"))
    assert has_starter()
    assert "adapters" in Bundle.open("bundle").spec.shapes
    assert has_starter("--set", "rank=0")
    assert "adapters" not in Bundle.open("bundle").spec.shapes
    assert not has_starter("--starter", "None")
    unmasked = "fedprompt export --set mask=none --backbone"
    assert "add --starter none" in command(unmasked, model_folder, status=1)
    assert not has_starter("--set", "mask=none", "--starter", "none")
    export = "fedprompt export --starter starter.safetensors --backbone"
    assert "was made for" in command(export, model_folder, "--size", "32x32", status=1)
    assert "decides the options" in command(export, model_folder, "--set", "neck=2", status=1)
    assert "nowhere" in command("fedprompt export --starter nowhere", status=1)


def test_the_packaged_ones_are_within_half_a_percent_of_their_backbone():
    packaged = Prompts.load(writer.PACKAGED_STARTER, None)
    assert packaged.header.made_for == "facebook/dinov2-small at 168x84, fedbprompt"
    assert sum(tensor.size for tensor in packaged.tensors.values()) < 0.005 * 21.5e6
