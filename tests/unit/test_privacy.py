import numpy as np
import pytest
from scipy import optimize, stats

from fedprompt import FedPromptError
from fedprompt.core.records import parse_settings
from fedprompt.edge_runtime.federation.privacy import Budget, check_privacy, epsilon_of, privatised
from fedprompt.methods.base import TuningSettings

START = {name: np.ones(100_000, np.float32) for name in ("a", "b", "neck")}


def released(change, **values):
    tuned = {name: tensor + change for name, tensor in START.items()}
    found = privatised(tuned, START, ["neck"], TuningSettings(**values))
    assert np.array_equal(found["neck"], START["neck"])
    return np.r_[found["a"], found["b"]].astype(float) - 1


@pytest.mark.parametrize(("change", "length"), [(1, 3), (0.001, 0.4472)])
def test_the_whole_change_is_clipped_as_one(change, length):
    found = released(change, privacy_noise=1e-9, privacy_clip=3)
    assert np.linalg.norm(found) == pytest.approx(length, rel=1e-3)


def test_the_noise_is_normal_as_stated_and_never_the_same():
    first, second = (released(0, privacy_noise=4, privacy_clip=0.5) for _ in range(2))
    assert stats.kstest(first, stats.norm(0, 2).cdf).statistic < 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_epsilon_is_just_above_the_exact_figure_for_any_two_data_sets():
    """Gaussian mechanisms compose into one, whose curve is known (Balle and Wang, 2018)."""
    shift = 2 * np.sqrt(10 / 20**2 + 3 / 8**2)

    def delta(epsilon):
        tails = stats.norm.cdf([shift / 2 - epsilon / shift, -shift / 2 - epsilon / shift])
        return tails[0] - np.exp(epsilon) * tails[1]

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0, 50)
    assert exact <= epsilon_of({20.0: 10, 8.0: 3}, 1e-5) <= 1.15 * exact


def test_the_budget_runs_out_and_stays_spent(tmp_path):
    settings = TuningSettings(privacy_noise=5, privacy_epsilon=4)
    while (budget := Budget(tmp_path, settings)).allows_more:
        budget.spend()
    assert 3 < budget.spent <= 4
    assert Budget(tmp_path, TuningSettings(privacy_noise=50)).spent == budget.spent
    (tmp_path / "privacy.json").write_text("{")
    with pytest.raises(FedPromptError, match="Restore it"):
        Budget(tmp_path, settings)


def test_settings_that_would_give_no_privacy_are_refused(tmp_path, class_bundle):
    with pytest.raises(FedPromptError, match="set privacy_noise too"):
        parse_settings(TuningSettings, {"privacy_epsilon": "3"})
    with pytest.raises(FedPromptError, match="One update would spend"):
        Budget(tmp_path, TuningSettings(privacy_noise=0.5))
    with pytest.raises(FedPromptError, match="sends prototypes"):
        check_privacy(class_bundle("pep-fedpt"), TuningSettings(privacy_noise=5))
