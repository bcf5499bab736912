from dataclasses import replace

import numpy as np
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.broker.limits import Limits, admitted
from fedprompt.broker.storage.store import Store, first_prompts
from fedprompt.core.records import expand_preset, parse_settings
from fedprompt.experiments.trial import to_train
from fedprompt.formats.prompts import BACKBONE, Update
from fedprompt.formats.tensorfile import under
from fedprompt.methods import options_of
from fedprompt.methods.base import Batch, Start
from fedprompt.methods.fedbprompt import FedBPrompt
from fedprompt.methods.fedbprompt.baselines import LEARNERS, mix_styles
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.model.towers import Towers
from tests.support.tiny import noise, tiny_bundle

BATCH = Batch(
    inputs=torch.tensor(noise(8)), labels=torch.arange(8) // 2, cameras=torch.arange(8) % 2
)


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("paper"), options={"preset": "paper"})


@pytest.fixture
def begin(paper):
    towers, first = Towers.load(paper), first_prompts(paper, "0", {})

    def learner(
        objective, after=None, changes=(), train="both", low_memory=False, round=1, **tuning
    ):
        start = Start(
            tensors=after.upload() | dict(changes)
            if after
            else to_train(first.tensors, train, paper),
            local_state=after.local_state() if after else {},
            names=list("abcd"),
            rng=np.random.default_rng(0),
            round=round,
        )
        settings = parse_settings(Tuning, {"preset": "paper", "objective": objective} | tuning)
        own = replace(towers, low_memory=low_memory)
        found = FedBPrompt().learner(own, options_of(paper, first), settings, start)
        found.survey([BATCH])
        return found

    return learner


def stepped(learner, steps=4):
    for _ in range(steps):
        learner.step(BATCH)
    return learner


def two_rounds(begin, objective, **settings):
    first = stepped(begin(objective, **settings))
    return stepped(begin(objective, first, **settings))


def moved(learner):
    before = learner.start.tensors
    return {name for name, now in learner.upload().items() if not np.array_equal(now, before[name])}


@pytest.mark.parametrize("train", ["prompts", "weights", "both"])
@pytest.mark.parametrize("objective", LEARNERS)
def test_each_baseline_trains_what_was_asked_and_sends_nothing_private(begin, objective, train):
    learner = two_rounds(begin, objective, train=train)
    assert learner.upload().keys() == learner.start.tensors.keys()
    assert ("prompts" in moved(learner)) == (train != "weights")
    assert (f"{BACKBONE}patches.weight" in moved(learner)) == (train != "prompts")
    assert not any(weight.requires_grad for weight in learner.towers.image.parameters())


def test_no_two_baselines_give_the_same_update(begin):
    assert len({two_rounds(begin, name).upload()["prompts"].tobytes() for name in LEARNERS}) == 6


@pytest.mark.parametrize("objective", ["mixstyle", "sscu"])
@pytest.mark.parametrize("train", ["prompts", "weights"])
def test_low_memory_changes_nothing(begin, objective, train):
    usual, low = (two_rounds(begin, objective, train=train, low_memory=on) for on in (False, True))
    for name, tensor in (usual.upload() | usual.local_state()).items():
        np.testing.assert_allclose((low.upload() | low.local_state())[name], tensor, atol=1e-4)


def test_fedprox_adds_its_pull_to_the_loss(begin):
    learner = begin("fedprox", train="prompts")
    learner.model.tensors["prompts"].data += 0.1  # LayerNorm hides a shift from the features
    plain = begin("fedpav", train="prompts").objective(BATCH)[0]
    pull = 0.3 / 2 * 0.01 * learner.model.tensors["prompts"].numel()
    assert (learner.objective(BATCH)[0] - plain).item() == pytest.approx(pull, rel=1e-3)


def test_mixstyle_blends_the_statistics_of_two_images():
    tokens = torch.tensor([[[-1.0], [1.0]], [[7.0], [13.0]]])
    mixed = mix_styles(tokens, torch.tensor([1, 0]), torch.tensor([0.5, 1.0]))
    torch.testing.assert_close(mixed, torch.tensor([[[3.0], [7.0]], [[7.0], [13.0]]]))


@pytest.mark.parametrize("objective", ["fedreid", "dacs"])
def test_the_private_model_learns_from_the_plain_loss_alone(begin, objective):
    def private_prompts(learner):
        return learner.to_keep()["private/prompts"]

    first = stepped(begin(objective, learning_rate=0.2))  # for a classifier with something to teach
    np.testing.assert_array_equal(private_prompts(first), first.upload()["prompts"])
    averaged = {"prompts": first.upload()["prompts"][..., ::-1].copy()}
    second, plain = (stepped(begin(name, first, averaged), 1) for name in (objective, "fedpav"))
    alone = stepped(begin("fedpav", first), 1).upload()["prompts"]
    np.testing.assert_allclose(private_prompts(second), alone, atol=1e-7)
    assert abs(second.upload()["prompts"] - plain.upload()["prompts"]).max() > 1e-6


@pytest.mark.parametrize("objective", ["dacs", "sscu"])
def test_the_private_model_has_a_say_in_the_style(begin, objective):
    def gradient(scale):
        learner = begin(objective, second)
        learner.private.tensors[f"{BACKBONE}norm.weight"].data *= scale
        learner.objective(BATCH)[0].backward()
        return learner._style.grad

    second = two_rounds(begin, objective, learning_rate=0.05)
    assert (gradient(1) - gradient(3)).norm() > 1e-3 * gradient(1).norm()


def test_the_style_of_dacs_is_learnt_from_the_second_round_on(begin):
    first = stepped(begin("dacs"))
    np.testing.assert_array_equal(first.to_keep()["style"], begin("dacs").to_keep()["style"])
    second = stepped(begin("dacs", first, weight_decay=0))
    assert (second.to_keep()["style"] != first.to_keep()["style"]).mean() > 0.9


@pytest.mark.parametrize(("rank1_before", "taken"), [(0.0, "trial"), (1.1, "memory")])
def test_sscu_keeps_new_memories_only_if_rank1_has_not_fallen(begin, rank1_before, taken):
    second = two_rounds(begin, "sscu")
    second._rank1, kept = rank1_before, second.to_keep()
    assert abs(kept["trial"] - kept["memory"]).max() > 1e-3
    np.testing.assert_array_equal(begin("sscu", second).to_keep()["memory"], kept[taken])


def test_the_papers_rate_halves_after_rounds_20_and_30(begin):
    def step_size(number):
        learner = stepped(begin("fedpav", train="prompts", round=number), 1)
        return np.linalg.norm(learner.upload()["prompts"] - learner.start.tensors["prompts"])

    assert [step_size(n) / step_size(1) for n in (20, 21, 31)] == pytest.approx(
        [1, 0.5, 0.25], 0.01
    )


def test_a_preset_gives_way_to_settings_beside_it_and_typos_are_named(paper):
    tuning = parse_settings(Tuning, {"halve_after": "5, 9", "preset": "paper"})
    assert (tuning.optimiser, tuning.halve_after) == ("sgd", (5, 9))
    assert expand_preset(Tuning, {"preset": "default"})["optimiser"] == "adam"
    assert set(paper.spec.shapes) == {"prompts", "bias"}
    with pytest.raises(FedPromptError, match="Did you mean 'paper'"):
        parse_settings(Tuning, {"preset": "papr"})
    with pytest.raises(FedPromptError, match="set loss=ce_triplet"):
        parse_settings(Tuning, {"objective": "dacs"})


@pytest.mark.parametrize("change", [{"preset": "paper"}, {"start": "random"}])
def test_the_aggregator_refuses_what_only_an_export_can_change(bundle, tmp_path, change):
    with pytest.raises(FedPromptError, match="Export a bundle with"):
        Store(tmp_path, bundle, change)


def test_a_fleet_never_accepts_weights(paper):
    first = first_prompts(paper, "0", {})
    tensors = to_train(first.tensors, "both", paper)
    assert under(BACKBONE, tensors)
    content = Update.create(first, tensors, sender="a", samples=1).encode()
    with pytest.raises(FedPromptError, match="holds tensors"):
        admitted(content, "a", first, paper, Limits())
