import numpy as np
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Embedder
from fedprompt.formats.prompts import Update
from fedprompt.methods.averaging import Averaging, average
from fedprompt.methods.fedbprompt.neck import NeckEstimate, as_covariance, from_covariance, neck_of
from tests.support.tiny import loud_prompts, noise, tiny_bundle
from tests.support.torch_path import learner_for

PAIRS = np.kron(np.eye(16), 1 - np.eye(2)).astype(bool)


def covariance(variation):
    return variation.T @ variation


def test_the_neck_is_the_inverse_root_even_for_rows_that_repeat_or_are_zero():
    rng = np.random.default_rng(0)
    variation, centre, features = (
        rng.normal(size=(4, 9)),
        rng.normal(size=9),
        rng.normal(size=(5, 9)),
    )
    variation[1], variation[2] = variation[0], 0
    values, axes = np.linalg.eigh(np.eye(9) + covariance(variation))
    found = neck_of({"centre": centre, "variation": variation})(features)
    np.testing.assert_allclose(
        found, (features - centre) @ (axes / values**0.5) @ axes.T, atol=1e-5
    )


def test_a_direction_that_hides_who_someone_is_gets_damped():
    rng, estimate = np.random.default_rng(0), NeckEstimate(rank=2, width=32)
    glare = unit(rng.normal(size=32))

    def batch():
        people = rng.normal(5, 1, (16, 32)).repeat(2, axis=0)
        return people + rng.normal(0, 0.1, (32, 32)) + rng.normal(0, 8, (32, 1)) * glare

    def rank1(features):
        similarity = unit(features) @ unit(features).T - 2 * np.eye(32)
        return PAIRS[range(32), similarity.argmax(1)].mean()

    for _ in range(8):
        estimate.add(batch(), PAIRS)
    tensors, new = estimate.tensors(), batch()
    assert abs(unit(tensors["variation"][0]) @ glare) > 0.99
    assert rank1(new - tensors["centre"]) < 0.7
    assert rank1(neck_of(tensors)(new)) > 0.95


def test_identical_crops_give_no_damping():
    estimate = NeckEstimate(rank=2, width=8)
    estimate.add(np.ones((32, 8), np.float32), PAIRS)
    assert not estimate.tensors()["variation"].any()


def test_merging_ignores_order_and_sign_and_keeps_half_of_the_past():
    x, y, z, none = *np.eye(3), np.zeros(3)

    def merge(previous, *weighted):
        shares = [(weight, as_covariance({"variation": np.stack(v)})) for weight, v in weighted]
        averaged = average(Averaging(), {}, lambda: shares, len(shares))
        return from_covariance(averaged, {"variation": previous})["variation"]

    first = merge(np.zeros((3, 3)), (3, [2 * x, none, none]), (1, [y, -2 * x, none]))
    np.testing.assert_allclose(covariance(first), np.diag([4, 0.25, 0]), atol=1e-6)
    second = merge(first, (1, [z, none, none]))
    np.testing.assert_allclose(covariance(second), np.diag([2, 0.125, 0.5]), atol=1e-6)


def test_the_engine_serves_the_space_that_the_learner_tunes_in(bundle):
    prompts, images = loud_prompts(bundle), noise(6)
    learner = learner_for(bundle, prompts, {}, features="raw")
    features = learner.model.features(torch.tensor(images)) - torch.tensor(
        prompts.tensors["centre"]
    )
    expected = unit(learner.for_loss(features).numpy(force=True))
    embedder = Embedder(bundle, prompts)
    np.testing.assert_allclose(embedder(images), expected, atol=1e-4)
    assert abs(expected - unit(embedder.features(images))).max() > 0.1


@pytest.mark.parametrize(("limit", "expected"), [(500, 2), (150, 2.6), (1, 3)])
def test_sites_count_by_their_samples_up_to_a_limit(bundle, limit, expected):
    first, updates = first_prompts(bundle, "0", {"max_weight": limit}), {}
    for name, value, samples in (("a", 1, 300), ("b", 5, 100)):
        tensors = {key: np.full_like(tensor, value) for key, tensor in first.tensors.items()}
        tensors["variation"] = value**0.5 * np.eye(*tensors["variation"].shape, dtype=np.float32)
        updates[name] = Update.create(first, tensors, sender=name, samples=samples)
    merged = next_prompts(bundle, first, updates, updates.get).tensors
    assert np.allclose(merged["prompts"], expected) and np.allclose(merged["centre"], expected)
    assert np.allclose(np.square(merged["variation"]).sum(1), expected)


def test_a_neck_as_wide_as_the_embedding_is_refused(tmp_path):
    with pytest.raises(FedPromptError, match="0 to 31"):
        tiny_bundle(tmp_path, options={"neck": 32})
