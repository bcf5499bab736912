"""A setting that has no effect is reported, and one that is reported has none."""

import functools

import numpy as np
import pytest

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.machine import Resources
from fedprompt.data.classes import read_class_data
from fedprompt.edge_runtime import Classifier
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.methods import METHODS, warn_of_unused
from fedprompt.model.towers import Towers
from tests.support.tiny import noise

# Of each setting, a value that is no method's default.
OTHER_VALUES = {
    "epochs": 3,
    "batch_size": 5,
    "learning_rate": 0.07,
    "head_learning_rate": 0.07,
    "class_learning_rate": 0.7,
    "refinement_learning_rate": 0.7,
    "momentum": 0.1,
    "weight_decay": 0.5,
    "erase_probability": 1.0,
    "precision": "bf16",
    "min_class_size": 1000,
    "prior": False,
    "log_prior": True,
    "centring": False,
    "temperature": 0.001,
    "proximal": 30.0,
    "reweighting": 3.0,
    "regularisation": 0.03,
    "mass": 0.3,
}


@pytest.mark.parametrize(
    ("name", "options", "tuning"),
    [
        ("head-only", {}, {"steps": 3}),
        ("fedvpt", {}, {"steps": 3, "optimiser": "sgd"}),
        ("pep-fedpt", {}, {"batch_size": 4}),
        ("pep-fedpt", {"mixing": False}, {"steps": 3}),
        ("gpr-niam", {"refinement_epochs": 1}, {"steps": 3}),
        ("gpr-niam", {"refinement_epochs": 0}, {"steps": 3}),
        ("pfeddc", {}, {"steps": 3}),
        ("promptprox", {}, {"steps": 3}),
        ("fedotp", {}, {"steps": 3}),
    ],
)
def test_just_those_that_change_nothing_are_called_unused(
    class_bundle, class_sites, name, options, tuning
):
    bundle, method = class_bundle(name), METHODS[name]
    classifier = Classifier(bundle, engine="cpu")
    items = read_class_data(class_sites["a"]).train[::2]

    @functools.cache
    def towers_in(precision):
        return Towers.load(bundle, resources=Resources(precision=precision))

    def tuned(options, tuning):
        settings = method.tuning_type(**{"precision": "fp32"} | tuning)
        towers = towers_in(settings.precision)
        start = first_prompts(bundle, "0", options)
        update = Tuner(classifier, towers, items, settings, name="a").tune(start, {}).update
        result = next_prompts(bundle, start, ["a"], {"a": update}.get, towers=towers)
        return np.concatenate([tensor.ravel() for _, tensor in sorted(result.tensors.items())])

    usual = tuned(options, tuning)
    unused = method.unused_settings(method.options_type(**options), method.tuning_type(**tuning))
    for key, value in OTHER_VALUES.items():
        if key in method.options_type.model_fields:
            changed = tuned(options | {key: value}, tuning)
        elif key in method.tuning_type.model_fields:
            changed = tuned(options, tuning | {key: value})
        else:
            continue
        assert np.array_equal(changed, usual) == (key in unused), key


def test_only_what_was_typed_is_named(caplog):
    method = METHODS["fedvpt"]
    typed = {"steps": 2, "momentum": 0.9}
    warn_of_unused(method, typed, method.options_type(), method.tuning_type(**typed))
    assert caplog.messages == [
        "The setting 'momentum' has no effect, as it is SGD's, and the optimiser is adam. "
        "Remove it."
    ]


def test_prompts_that_were_stored_with_an_unused_option_open_quietly(class_bundle, caplog):
    bundle = class_bundle("head-only")
    stored = first_prompts(bundle, "0", {"prompts": 5})
    assert "'prompts' has no effect, as head-only has no prompts" in caplog.text
    caplog.clear()
    assert len(Classifier(bundle, stored, engine="cpu")(noise(1))) == 1
    assert "no effect" not in caplog.text
