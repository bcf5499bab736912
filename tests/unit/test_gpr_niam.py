import numpy as np
import pytest
import torch

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.architecture import BLOCKED
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Classifier
from fedprompt.formats.prompts import Update
from fedprompt.methods.base import Batch
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.methods.gpr_niam import isolating_mask, with_prompts_last
from fedprompt.methods.gpr_niam.learner import make_prototypes
from fedprompt.methods.gpr_niam.settings import GprOptions
from fedprompt.model.towers import Towers
from tests.support.shapes import CLASSES
from tests.support.tiny import loud_prompts, noise
from tests.support.torch_path import learner_for


@pytest.fixture
def bundle(class_bundle):
    return class_bundle("gpr-niam")


@pytest.mark.parametrize(
    ("mask", "rows"),
    [  # start, two prompts, two words, end, padding; l is the reweighting
        ("official", "0xxxxxx 0xx000x 0xx000x 0xx0xxx 0xx00xx 000lllx 000000x"),
        ("paper", "0xxxxxx x00xxxx x00xxxx 0xx00xx 0xx00xx l00llxx 000000x"),
        ("causal", "0xxxxxx 00xxxxx 000xxxx 0000xxx 00000xx 000lllx 000000x"),
    ],
)
def test_who_may_read_whom(mask, rows):
    options = GprOptions(mask=mask, start="random", reweighting=0.5)
    (found,) = isolating_mask(np.array([[8, -1, -2, 3, 0, 9, 0]]), options)
    signs = {0: "0", BLOCKED: "x", 0.5: "l"}
    assert ["".join(signs[value] for value in row) for row in found] == rows.split()


def test_a_zero_shot_start_puts_the_prompts_between_the_end_and_the_padding():
    ids = np.array([[8, -1, -2, 3, 0, 9, 0]])
    (moved,), (mask,) = with_prompts_last(ids, isolating_mask(ids, GprOptions(reweighting=2)))
    assert moved.tolist() == [8, 3, 0, 9, -1, -2, 0]
    signs = {0: "0", BLOCKED: "x", 2: "l"}
    rows = "0xxxxxx 00xxxxx 000xxxx llll00x 0000xxx 0000xxx 000000x"
    assert ["".join(signs[value] for value in row) for row in mask] == rows.split()


def test_with_enough_reweighting_any_prompt_gives_zero_shot(bundle):
    found = Classifier(bundle, loud_prompts(bundle, reweighting=10)).probabilities(noise(2))
    np.testing.assert_allclose(found, Classifier(bundle).probabilities(noise(2)), atol=1e-3)


@pytest.mark.parametrize(
    ("mask", "isolated"), [("official", True), ("paper", True), ("causal", False)]
)
def test_changing_the_prompt_leaves_the_words_states_unchanged(bundle, mask, isolated):
    towers, states = Towers.load(bundle), []
    ids = towers.tokenizer.sentences([f"a photo of a {name}." for name in CLASSES], prompts=10)
    is_word = (ids >= 0) & (np.arange(ids.shape[1]) < ids.argmax(1)[:, None])
    for block in towers.text.blocks:
        block.register_forward_hook(lambda _, __, output: states.append(output[is_word]))
    attention = torch.tensor(isolating_mask(ids, GprOptions(mask=mask)))
    prompts = torch.randn(2, 10, 16, generator=torch.Generator().manual_seed(0))
    one, other = (towers.text(torch.tensor(ids), own, attention) for own in prompts)
    assert not torch.allclose(one, other, atol=1e-3)
    assert [torch.equal(states[block], states[3 + block]) for block in range(3)] == [isolated] * 3


def test_mask_and_reweighting_are_inputs_of_one_exported_text_graph(bundle):
    variants = [{}, {"reweighting": 0}, {"mask": "causal"}, {"mask": "paper"}]
    outputs = [
        Classifier(bundle, loud_prompts(bundle, **o)).probabilities(noise(1)) for o in variants
    ]
    assert torch.pdist(torch.tensor(np.log(np.concatenate(outputs)))).min() > 1e-3


def test_new_class_names_need_no_export_and_leave_the_others_as_they_were(bundle):
    classifier = Classifier(bundle, loud_prompts(bundle))
    before = classifier.probabilities(noise(2))
    classifier.set_classes([*CLASSES, "a very much longer name, so that the others are padded"])
    after = classifier.probabilities(noise(2))
    assert after.shape == (2, 5)
    np.testing.assert_allclose(after[:, :4] / after[:, :4].sum(1, keepdims=True), before, atol=1e-5)


def test_prototypes_depend_on_the_size_of_their_class():
    labels, rng = np.repeat([0, 1, 2], [4, 10, 11]), np.random.default_rng(0)
    features = 7 * np.eye(25, dtype=np.float32)  # so a prototype shows its own weights
    made = make_prototypes(features, labels, per_class=5, min_class_size=5, rng=rng)
    assert made["prototype_classes"].tolist() == [1, 2, 2, 2, 2, 2]
    noisy_mean, *mixtures = made["prototypes"]
    assert 0 < np.abs(noisy_mean - (labels == 1) / 10).max() < 0.005
    for weights in mixtures:
        assert np.array_equal(weights > 0, labels == 2)
        assert weights.sum() == pytest.approx(1)
    assert len({weights.tobytes() for weights in mixtures}) == 5


def test_a_devices_softmax_spans_its_own_classes(bundle):
    only_one = {PRIOR: np.array([0, 0, 1, 0], np.float32)}
    learner = learner_for(bundle, first_prompts(bundle, "0", {}), only_one)
    assert learner.step(Batch(inputs=torch.ones(3, 24), labels=torch.tensor([2, 2, 2]))) == 0


def test_refinement_fits_the_averaged_prompt_to_the_prototypes(bundle):
    features = unit(np.random.default_rng(0).standard_normal((4, 24), np.float32))

    def loss_after(epochs):
        start = first_prompts(
            bundle, "0", {"refinement_epochs": epochs, "refinement_learning_rate": 1e-3}
        )
        updates = {}
        for name, rows in (("a", [0, 1]), ("b", [2, 3])):
            own = {"prototypes": features[rows], "prototype_classes": np.array(rows, np.int32)}
            updates[name] = Update.create(start, start.tensors | own, sender=name, samples=9)
        result = next_prompts(bundle, start, updates, updates.get)
        batch = Batch(inputs=torch.tensor(features), labels=torch.arange(4))
        moved = not np.array_equal(result.tensors["text_prompts"], start.tensors["text_prompts"])
        assert moved == bool(epochs)
        return learner_for(bundle, result, {}).loss(batch).item()

    assert loss_after(30) < loss_after(3) < loss_after(0)
