"""What every method that classifies must do."""

import numpy as np
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.broker.limits import Limits, admitted
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.data.classes import read_class_data
from fedprompt.edge_runtime import Classifier, Embedder
from fedprompt.edge_runtime.inference.tasks import training_items
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.formats.prompts import Update
from fedprompt.methods import METHODS, method_of
from fedprompt.methods.classifying.base import PRIOR, ClassifyingMethod
from fedprompt.model.towers import Towers
from tests.support.shapes import CLASSES
from tests.support.tiny import loud_prompts, noise
from tests.support.torch_path import torch_probabilities

CLASSIFYING = [name for name, method in METHODS.items() if isinstance(method, ClassifyingMethod)]


@pytest.mark.parametrize("method", CLASSIFYING)
def test_tuning_learns_and_the_engine_agrees_with_torch(class_bundle, class_sites, method):
    bundle = class_bundle(method)
    classifier, items = (
        Classifier(bundle),
        training_items(bundle, read_class_data(class_sites["a"])),
    )
    settings = method_of(bundle).tuning_type(steps=8, optimiser="adam", learning_rate=0.02)
    tuner = Tuner(classifier, Towers.load(bundle), items, settings, name="a")
    prompts, local, losses = first_prompts(bundle, "0", {}), {}, []
    for _ in range(3):
        tuned = tuner.tune(prompts, local)
        received = {"a": Update.decode(tuned.update.encode(), "a", bundle)}
        prompts, local = next_prompts(bundle, prompts, ["a"], received.get), tuned.local_state
        losses.append(tuned.mean_loss)
    assert losses[-1] < 0.9 * losses[0]

    images = [item.path for item in items[::4]]
    local |= {PRIOR: np.array([0.4, 0.3, 0.2, 0.1], np.float32)}
    classifier.load_prompts(prompts, local)
    expected = torch_probabilities(bundle, prompts, local, images)
    np.testing.assert_allclose(classifier.probabilities(images), expected, atol=1e-4)
    assert classifier(images) == [CLASSES[index] for index in expected.argmax(1)]


@pytest.mark.parametrize("method", CLASSIFYING)
def test_without_prompts_the_graph_gives_the_backbones_own_output(class_bundle, method):
    bundle = class_bundle(method)
    images = noise(3, bundle.architecture.size)
    expected = torch.nn.functional.normalize(Towers.load(bundle).image(torch.tensor(images)))
    np.testing.assert_allclose(Embedder(bundle)(images), expected, atol=1e-5)


def test_image_features_are_computed_once_and_by_the_engine(class_bundle, class_sites, monkeypatch):
    bundle, counted = class_bundle("gpr-niam"), []
    classifier, towers = Classifier(bundle), Towers.load(bundle)
    features = classifier.features
    monkeypatch.setattr(classifier, "features", lambda x: (counted.append(len(x)), features(x))[1])
    monkeypatch.setattr(towers.image, "forward", None)
    items = training_items(bundle, read_class_data(class_sites["a"]))
    tuner = Tuner(classifier, towers, items, method_of(bundle).tuning_type(epochs=2), name="a")
    for _ in range(2):
        tuner.tune(first_prompts(bundle, "0", {}), {})
    assert sum(counted) == len(items)


def test_a_log_prior_rules_out_the_classes_that_a_device_lacks(class_bundle):
    bundle = class_bundle("fedvpt")
    prompts, prior = loud_prompts(bundle, log_prior=True), {"blue jay": 1, "red_fox": 3}
    plain = Classifier(bundle, prompts).probabilities(noise(2)) * [3, 0, 1, 0]
    found = Classifier(bundle, prompts, prior=prior).probabilities(noise(2))
    np.testing.assert_allclose(found, plain / plain.sum(1, keepdims=True), atol=1e-5)


def test_what_a_classifier_cannot_do_is_explained(bundle, class_bundle):
    with pytest.raises(FedPromptError, match="has no classes"):
        Classifier(bundle)
    classifier = Classifier(class_bundle("pep-fedpt"))
    with pytest.raises(FedPromptError, match="cannot classify without prompts"):
        classifier(noise(1))
    with pytest.raises(FedPromptError, match="fixed by its export"):
        classifier.set_classes(["cat", "dog"])
    with pytest.raises(FedPromptError, match="at least one above 0"):
        classifier.set_prior({"red fox": 0})
    with pytest.raises(FedPromptError, match="lacks: cat"):
        classifier.set_prior({"cat": 1})


@pytest.mark.parametrize(
    ("rows", "classes", "message"),
    [
        (1, np.array([4], np.int32), "classes that the bundle lacks"),
        (1, np.array([-1], np.int32), "classes that the bundle lacks"),
        (1, np.array([0.0], np.float32), "classes that the bundle lacks"),
        (2, np.array([0], np.int32), "the bundle takes"),
        (21, np.zeros(21, np.int32), "the bundle takes"),
    ],
)
def test_bad_prototypes_are_refused(class_bundle, rows, classes, message):
    bundle = class_bundle("gpr-niam")
    first = first_prompts(bundle, "0", {})
    extra = {"prototypes": np.ones((rows, 24), np.float32), "prototype_classes": classes}
    content = Update.create(first, first.tensors | extra, sender="a", samples=1).encode()
    with pytest.raises(FedPromptError, match=message):
        admitted(content, "a", first, bundle, Limits())
