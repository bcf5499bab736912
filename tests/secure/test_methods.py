"""Every method's secure round against its plain one, and what `serve --secure` refuses."""

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.rounds.aggregation import next_prompts, prompts_after
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.records import parse_settings
from fedprompt.edge_runtime.federation.privacy import privatised
from fedprompt.formats.prompts import PROTOTYPE_CLASSES, PROTOTYPES, Update
from fedprompt.methods import METHODS, method_of, summands
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.fedbprompt.neck import as_covariance
from fedprompt.protocol.secure.fixed_point import common_scales
from tests.support.reid_graphs import fixed_bundle

_UNUSUAL = ["fedbprompt", "pep-fedpt", "gpr-niam"]
# Each needs an export, and they only take the mean.
_AVERAGED = [
    pytest.param(name, marks=pytest.mark.real)
    for name in METHODS
    if name not in (*_UNUSUAL, "neck")
]


def random_update(bundle, start, index):
    """Devices differ a thousandfold in their samples, and each has some of the classes."""
    rng = np.random.default_rng(index)
    tensors = {
        name: start.tensors.get(name, 0) + rng.normal(0, 0.01, shape).astype(np.float32)
        for name, shape in bundle.spec.update_shapes.items()
    }
    if PROTOTYPES in tensors:
        classes = np.array([0, 1 + index % 2], np.int32)
        tensors |= {PROTOTYPES: tensors[PROTOTYPES][:2], PROTOTYPE_CLASSES: classes}
    return Update.create(start, tensors, sender=str(index), samples=3 * 10**index, loss=-index)


def assert_close_to_plain(bundle, options=None):
    start = first_prompts(bundle, "0", options or {})
    updates = {str(index): random_update(bundle, start, index) for index in range(4)}
    own = summands.Summands(bundle, start)
    layout, each = own.layout, [own.of(update) for update in updates.values()]
    scales = common_scales([layout.exponents(tensors) for tensors in each])
    total = sum(layout.unpacked(layout.packed(layout.encode(tensors, scales))) for tensors in each)
    summed = own.summed(layout.decode(total, scales), len(each))
    secure = prompts_after(bundle, start, summed.averaged, totals=lambda: summed.totals)
    plain = next_prompts(bundle, start, updates, updates.__getitem__)
    before, found, expected = (as_covariance(one.tensors) for one in (start, secure, plain))
    assert found.keys() == expected.keys() and summed.loss == -1.5
    for name, tensor in expected.items():
        assert np.linalg.norm(found[name] - tensor) < 0.01 * np.linalg.norm(tensor - before[name])
    with pytest.raises(FedPromptError, match="did not cancel"):
        own.summed(layout.decode(total + np.uint32(1), scales), len(each))
    return layout


@pytest.mark.parametrize("method", [*_UNUSUAL, *_AVERAGED])
def test_the_step_is_within_a_hundredth_of_the_plain_one(method, bundle, class_bundle):
    own = bundle if method == "fedbprompt" else class_bundle(method)
    assert_close_to_plain(own, {"refinement_epochs": 0} if method == "gpr-niam" else {})


def test_a_covariance_that_would_take_too_many_bytes_gets_fewer_bits(bundle, monkeypatch):
    monkeypatch.setattr(summands, "_BYTES_ALLOWED", 0.1)
    narrow = [field.name for field in assert_close_to_plain(bundle).fields if field.width == 2]
    assert narrow == [f"change/{name}" for name in method_of(bundle).symmetric]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        *((f"--aggregation {rule}", "--secure hides") for rule in ("median", "trimmed", "clip")),
        ("--min-clients 2", "3 to 100 devices"),
        ("--devices-per-round 101", "3 to 100 devices"),
    ],
)
def test_what_cannot_be_secure_is_refused(command, flags, reason):
    assert reason in command(f"fedprompt serve --secure --check {flags}", status=1)


def test_a_method_that_needs_each_devices_prototypes_is_refused(command, class_bundle):
    line = f"fedprompt serve --secure --check --bundle {class_bundle('gpr-niam').folder}"
    assert "--set refinement_epochs=0" in command(line, status=1)
    assert "valid" in command(f"{line} --set refinement_epochs=0")


def test_the_parts_of_shared_noise_add_up_to_the_whole():
    start = {"prompts": np.zeros(100_000, np.float32)}
    shared = TuningSettings(privacy_noise=4, privacy_clip=0.5, privacy_shared_by=9)
    total = sum(privatised(start, start, [], shared)["prompts"] for _ in range(9))
    assert total.std() == pytest.approx(2, rel=0.02)
    with pytest.raises(FedPromptError, match="encoding=fp32"):
        parse_settings(TuningSettings, shared.model_dump() | {"encoding": "int8"})


def test_a_fixed_models_neck_is_close_to_the_plain_one(tmp_path):
    assert_close_to_plain(fixed_bundle(tmp_path))
