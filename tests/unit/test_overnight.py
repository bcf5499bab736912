"""Long learning: adapters as inputs, a site's own part, and tuning while the cameras are quiet."""

import numpy as np
import pytest
import torch

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.errors import CancelledError
from fedprompt.core.progress import never
from fedprompt.core.vectors import unit
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.device import tuning_settings
from fedprompt.edge_runtime.learning import schedule
from fedprompt.edge_runtime.learning.schedule import Schedule
from fedprompt.edge_runtime.learning.tuner import Tuner
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import Prompts, Rollback
from fedprompt.methods import method_of, options_of
from fedprompt.methods.fedbprompt.neck import as_covariance
from fedprompt.methods.fedbprompt.settings import Tuning
from fedprompt.methods.own_part import with_own_part
from fedprompt.model.towers import Towers
from tests.support.tiny import noise, tiny_backbone, tiny_bundle


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("adapted"), options={"rank": 2})


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-3), ("int8", 4e-2)]
)
def test_engines_serve_adapters_as_torch_does(tmp_path, precision, tolerance):
    backbone, rng = tiny_backbone(), np.random.default_rng(0)
    for name, weight in backbone.weights.items():
        if "mlp_norm" in name:  # which int8 must fold into the adapters
            weight += torch.tensor(rng.normal(0, 0.3, weight.shape), dtype=weight.dtype)
    bundle = export_bundle(backbone, tmp_path, options={"rank": 2}, precision=precision)
    first, images = first_prompts(bundle, "0", {}), noise(3)
    factors = rng.normal(0, 0.2, first.tensors["adapters"].shape).astype(np.float32)
    tuned = first.followed_by(first.tensors | {"adapters": factors})
    inputs = method_of(bundle).engine_inputs(
        bundle.spec, options_of(bundle, tuned), tuned.tensors, {}
    )
    network = Towers.load(bundle).image
    expected = unit(network(*map(torch.tensor, (images, *inputs.values()))).numpy())
    for engine in ("cpu", "auto"):
        model = Embedder(bundle, first, engine=engine)
        assert abs(model(images) - expected).max() > 0.1
        model.load_prompts(tuned)
        np.testing.assert_allclose(model(images), expected, atol=tolerance)


def test_the_first_adapters_change_nothing(adapted, bundle):
    with_them, without = (Embedder(b, first_prompts(b, "0", {})) for b in (adapted, bundle))
    np.testing.assert_allclose(with_them(noise(2)), without(noise(2)), atol=1e-6)


def test_a_bundle_without_adapters_keeps_the_options_that_earlier_releases_read(bundle):
    assert "rank" not in first_prompts(bundle, "0", {}).header.options


def test_on_tracks_a_round_is_long_but_follows_the_data_unless_its_steps_are_given(adapted):
    usual, typed = (
        tuning_settings(adapted, values, tunes=False, from_tracks=True)
        for values in ({}, {"steps": 30})
    )
    assert [usual.step_count(crops) for crops in (50, 800, 9000)] == [10, 50, 200]
    assert (typed.step_count(50), usual.encoding, usual.share) == (30, "int8", 0.5)


def learn(bundle, folders, share, rounds):
    """The fleet's last prompts, and each device's with its own part."""
    model, towers = Embedder(bundle, engine="cpu"), Towers.load(bundle)
    settings = Tuning(steps=2, people_per_batch=4, share=share, anneal=True)
    tuners = {
        name: Tuner(model, towers, read_dataset(folder).train, settings, name=name)
        for name, folder in folders.items()
    }
    shared, local = first_prompts(bundle, "0", {}), {name: {} for name in folders}
    for _ in range(rounds):
        tuned = {name: tuner.tune(shared, local[name]) for name, tuner in tuners.items()}
        local = {name: own.local_state for name, own in tuned.items()}
        shared = next_prompts(bundle, shared, tuned, {n: t.update for n, t in tuned.items()}.get)
    return shared, local


def test_a_lone_device_learns_the_same_but_shares_only_half_of_it(adapted, sites):
    first = first_prompts(adapted, "0", {}).tensors
    whole, _ = learn(adapted, {"c": sites["c"]}, share=1, rounds=2)
    half, local = learn(adapted, {"c": sites["c"]}, share=0.5, rounds=2)
    served = with_own_part(half, local["c"])
    for name in ("prompts", "adapters", "centre"):
        change = whole.tensors[name] - first[name]
        tolerance = 0.02 * abs(change).max()
        assert tolerance > 0
        np.testing.assert_allclose(served.tensors[name] - first[name], change, atol=tolerance)
        np.testing.assert_allclose(half.tensors[name] - first[name], change / 2, atol=tolerance)
    full, own, sent = (as_covariance(one.tensors)["variation"] for one in (whole, served, half))
    np.testing.assert_allclose(own, full, atol=0.02 * abs(full).max())
    np.testing.assert_allclose(sent, full / 2, atol=0.02 * abs(full).max())  # the first is 0
    assert Prompts.decode(served.content, "served", adapted).header == half.header


def test_sites_keep_different_parts_until_a_rollback(adapted, sites):
    shared, local = learn(adapted, {name: sites[name] for name in "bc"}, share=0.5, rounds=1)
    assert len({shared.digest, *(with_own_part(shared, own).digest for own in local.values())}) == 3
    rolled_back = shared.followed_by(shared.tensors, Rollback(to=1))
    assert with_own_part(rolled_back, local["b"]) is rolled_back


class Night:
    """A clock that only moves when it is told to, and someone who is in view for a while."""

    def __init__(self, monkeypatch, hours_a_day=4.0):
        self.now = 1000.0
        self.visit = (0.0, 0.0)
        monkeypatch.setattr(schedule, "time", self)
        self.schedule = Schedule(self._seen_at, quiet_s=20, hours_a_day=hours_a_day)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def steps(self, count, deadline_s=None, gives_way=True):
        """When each step of a second began, and the share of the round that was over."""
        taken = []
        with self.schedule.shift(never, gives_way=gives_way, deadline_s=deadline_s) as shift:
            for progress in shift.steps(count):
                taken.append((self.now, progress))
                self.sleep(1)
        return taken

    def _seen_at(self):
        came, left = self.visit
        return min(self.now, left) if self.now >= came else 0.0


def test_tuning_gives_way_to_a_visitor_unless_a_number_of_rounds_was_asked_for(monkeypatch):
    night = Night(monkeypatch)
    night.visit = (1002.5, 1030)
    assert [round(at) for at, _ in night.steps(5)] == [1000, 1001, 1002, 1050, 1051]
    night.visit = (night.now, night.now + 30)
    assert not night.schedule.is_open
    assert [round(at) for at, _ in night.steps(2, gives_way=False)] == [1052, 1053]


def test_a_slow_round_anneals_by_the_clock_and_ends_before_the_deadline(monkeypatch):
    taken = Night(monkeypatch).steps(200, deadline_s=100)
    assert len(taken) == 80 and taken[-1][1] > 0.95


def test_a_crowd_ends_a_round_with_the_steps_that_it_has(monkeypatch):
    night = Night(monkeypatch)
    night.visit = (1002.5, 9000)
    assert len(night.steps(200, deadline_s=100)) == 3
    with pytest.raises(CancelledError):
        night.steps(200, deadline_s=100)


def test_the_days_hours_count_work_and_not_waiting(monkeypatch):
    night = Night(monkeypatch, hours_a_day=0.01)
    night.visit = (1000, 1100)
    night.steps(30)
    assert night.schedule.is_open
    night.steps(10)
    assert not night.schedule.is_open
    night.sleep(24 * 3600)
    assert night.schedule.is_open
