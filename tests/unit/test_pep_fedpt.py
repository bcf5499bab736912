import numpy as np
import pytest
import torch

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.edge_runtime import Classifier
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.methods.base import Batch
from fedprompt.methods.classifying.base import PRIOR, log_prior
from fedprompt.methods.pep_fedpt.learner import centred, mixing_weights
from fedprompt.methods.pep_fedpt.settings import mixing_blocks
from tests.support.tiny import loud_prompts, noise
from tests.support.torch_path import learner_for

TWO_CLASSES = {"red fox": 1, "green frog": 3}


@pytest.fixture
def bundle(class_bundle):
    return class_bundle("pep-fedpt")


def with_class_prompt_changed(prompts, index):
    changed = prompts.tensors["class_prompts"].copy()
    changed[index] *= -3
    return Prompts.create(prompts.header, prompts.tensors | {"class_prompts": changed})


def test_mixing_happens_before_blocks_5_6_and_7_of_12():
    assert [mixing_blocks(depth) for depth in (12, 24, 2)] == [[4, 5, 6], [9, 11, 13], [1]]


def test_the_nearest_class_gets_weight_0_if_its_prior_is_0(bundle):
    cosines = torch.tensor([0.8, 0.7, 0.9, 0.0])
    means = torch.stack([cosines, (1 - cosines**2).sqrt()], dim=1)
    prior = log_prior(bundle.spec, {PRIOR: np.array([0.25, 0.75, 0, 0], np.float32)})
    (weights,) = mixing_weights(torch.tensor([[5.0, 0]]), means, torch.tensor(prior), 0.05)
    assert weights[:2].tolist() == pytest.approx([0.7112, 0.2888], abs=1e-4)
    assert weights[2:].tolist() == [0, 0]


def test_centring_tells_apart_prototypes_that_share_most_of_their_length():
    means, token = torch.tensor([[100.0, 1], [100, -1], [0, 0]]), torch.tensor([[100.0, 0.5]])

    def weights(centring):
        compared = centred(token, means, torch.tensor([centring]))
        return mixing_weights(*compared, torch.zeros(3), 0.2)[0].tolist()

    # The third class has no prototype, and scores a cosine of 0 either way.
    assert weights(1.0) == pytest.approx(torch.tensor([5.0, -5, 0]).softmax(0).tolist())
    assert weights(0.0)[:2] == pytest.approx([0.5, 0.5], abs=0.01)


def test_without_mixing_it_is_fedvpt(bundle, class_bundle):
    prompts, plain = loud_prompts(bundle, mixing=False), class_bundle("fedvpt")
    first = first_prompts(plain, "0", {})
    same = first.followed_by({name: prompts.tensors[name] for name in first.tensors})
    ours, theirs = Classifier(bundle, prompts), Classifier(plain, same)
    np.testing.assert_allclose(ours.features(noise(2)), theirs.features(noise(2)), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "matters"),
    [({}, [True, False]), ({"prior": False}, [True, True]), ({"mixing": False}, [False, False])],
)
def test_which_class_prompts_reach_the_engines_output(bundle, options, matters):
    prompts = loud_prompts(bundle, temperature=1, **options)

    def output(prompts):
        return Classifier(bundle, prompts, prior=TWO_CLASSES).features(noise(2))

    changed = [output(with_class_prompt_changed(prompts, index)) for index in (1, 2)]
    assert [not np.array_equal(output(prompts), other) for other in changed] == matters


def test_a_new_prior_goes_live_without_tuning_and_outlasts_a_swap(bundle):
    prompts, images = loud_prompts(bundle), noise(2)
    classifier = Classifier(bundle, prompts)
    uniform = classifier.features(images)
    classifier.set_prior(TWO_CLASSES)
    classifier.load_prompts(prompts)
    assert not np.allclose(classifier.features(images), uniform)
    expected = Classifier(bundle, prompts, prior=TWO_CLASSES).features(images)
    assert np.array_equal(classifier.features(images), expected)


def test_prototypes_are_mean_class_tokens_of_classes_that_are_large_enough(bundle):
    learner = learner_for(bundle, first_prompts(bundle, "0", {}), {}, min_class_size=3)
    images, entering = torch.tensor(noise(5, bundle.architecture.size)), []
    for index in mixing_blocks(6):
        block = learner.towers.image.blocks[index]
        block.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0][:, 0]))
    batch = Batch(inputs=images, labels=torch.tensor([2, 0, 2, 0, 2]))
    learner.survey([batch])
    learner.logits(images)
    sent = learner.upload()
    assert set(sent) == {
        "prompts",
        "class_prompts",
        "head",
        "head_bias",
        "prototypes",
        "prototype_classes",
    }
    assert sent["prototype_classes"].tolist() == [2]
    np.testing.assert_allclose(sent["prototypes"][0, 0], entering[0][::2].mean(0), atol=1e-5)


def test_prototypes_move_with_momentum_except_at_their_first_report(bundle):
    def close(prompts, **reports):
        updates = {}
        for samples, (sender, values) in enumerate(reports.items(), 1):
            tensors = dict(prompts.tensors)
            ones = np.ones_like(tensors.pop("class_means")[0])
            tensors["prototypes"] = np.stack([value * ones for value in values.values()])
            tensors["prototype_classes"] = np.array(list(values), np.int32)
            updates[sender] = Update.create(prompts, tensors, sender=sender, samples=samples)
        return next_prompts(bundle, prompts, updates, updates.get)

    first = close(first_prompts(bundle, "0", {}), a={0: 2, 1: 4}, b={1: 8})
    assert first.tensors["class_means"][:, 0, 0].tolist() == [2, 6, 0, 0]
    assert close(first, a={1: 10, 2: 3}).tensors["class_means"][:, 0, 0].tolist() == [2, 8, 3, 0]
