from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt.methods import exact_sum
from fedprompt.methods.exact_sum import ExactSum


def total_of(terms):
    found = ExactSum(terms[0][0].shape)
    for tensor, weight in terms:
        found.add(tensor, weight)
    return found.total()


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([2, 30, 300]), st.sampled_from([0, 3, 30]))
def test_any_order_gives_the_same_bytes_and_the_true_sum(seed, count, decades):
    rng = np.random.default_rng(seed)
    sizes = 10 ** rng.uniform(-decades, decades, count)
    terms = [(np.float32(s * rng.standard_normal(5)), int(rng.integers(1, 10**8))) for s in sizes]
    found = total_of(terms)
    assert total_of([terms[i] for i in rng.permutation(count)]).tobytes() == found.tobytes()
    true = [float(sum(Fraction(float(t[i])) * w for t, w in terms)) for i in range(5)]
    allowed = sum(float(np.abs(t).max()) * w * 2**-47 + 2**-64 for t, w in terms)
    np.testing.assert_allclose(found, true, rtol=0, atol=allowed)


def test_many_of_the_largest_terms_that_a_unit_takes_do_not_overflow(monkeypatch):
    monkeypatch.setattr(exact_sum, "_BLOCK", 3)
    largest = np.nextafter(np.float32(256), np.float32(0))
    tensor = np.float32([[largest, -largest], [0, 1]])
    assert (total_of([(tensor, 1)] * 1000) == 1000 * np.float64(tensor)).all()


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_stays_so_and_spoils_no_other(bad):
    found = total_of([(np.float32([bad, 1]), 2), (np.float32([1, 1]), 3)])
    np.testing.assert_array_equal(found, [bad, 5])
