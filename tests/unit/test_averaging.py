import numpy as np
import pytest

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.experiments.trial import harmful
from fedprompt.formats.prompts import Update
from fedprompt.methods import averaging
from fedprompt.methods.averaging import Averaging, average
from tests.support.tiny import loud_prompts

ROBUST = ["clip", "trimmed", "median"]


def joined(rule, values, weights=None, **more):
    shares = [
        (weight, {"a": row[:7], "b": row[7:].reshape(1, -1)})
        for weight, row in zip(weights or [1] * len(values), np.float32(values), strict=True)
    ]
    zeros = {name: 0 * tensor for name, tensor in shares[0][1].items()}
    found = average(Averaging(aggregation=rule, **more), zeros, lambda: shares, len(shares))
    return np.r_[found["a"], found["b"][0]]


@pytest.mark.parametrize(("count", "cut"), [(1, 0), (2, 0), (3, 1), (9, 2), (10, 2), (15, 3)])
def test_trimmed_and_median_match_their_definitions_in_any_block_size(count, cut, monkeypatch):
    monkeypatch.setattr(averaging, "_SORTED_AT_ONCE", 30)
    values = np.random.default_rng(count).standard_normal((count, 20))
    trimmed = np.sort(values, axis=0)[cut : count - cut].mean(axis=0)
    weights = list(range(1, count + 1))
    np.testing.assert_allclose(joined("trimmed", values, weights), trimmed, atol=1e-6)
    np.testing.assert_allclose(joined("median", values), np.median(values, axis=0), atol=1e-6)


def test_clip_holds_length_and_weight_to_the_median():
    values = np.ones((3, 20)) * [[1], [2], [-90]]
    np.testing.assert_allclose(joined("clip", values, [1, 2, 10**6]), (1 + 4 - 4) / 5, rtol=1e-5)


@pytest.mark.parametrize("harm", ["random", "reversed"])
@pytest.mark.parametrize("rule", ROBUST)
def test_two_harmful_devices_in_ten_move_a_robust_result_little(bundle, rule, harm):
    start, rng = loud_prompts(bundle), np.random.default_rng(0)

    def tuned(name):
        tensors = {
            key: tensor + np.float32(0.02 + 0.01 * rng.standard_normal(tensor.shape))
            for key, tensor in start.tensors.items()
        }
        return Update.create(start, tensors, sender=name, samples=50)

    honest = {name: tuned(name) for name in "abcdefghij"}
    mixed = honest | {name: harmful(honest[name], start, harm, rng) for name in "ab"}

    def result(updates, rule):
        return next_prompts(bundle, start, updates, updates.get, rule=Averaging(aggregation=rule))

    clean = result(honest, "mean").tensors
    for name in ("prompts", "centre"):
        robust, plain = (result(mixed, r).tensors[name] - clean[name] for r in (rule, "mean"))
        assert np.linalg.norm(robust) < 0.1 * np.linalg.norm(plain)


def test_fedavg_is_the_float64_weighted_mean_to_the_byte():
    values = np.random.default_rng(0).standard_normal((5, 20)).astype(np.float32)
    weights = [3, 500, 41, 7, 1]
    total = sum(weight * np.float64(row) for weight, row in zip(weights, values, strict=True))
    assert joined("mean", values, weights).tobytes() == np.float32(total / 552).tobytes()
