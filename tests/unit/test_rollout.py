"""A device's check of new prompts, with a validator that reads the score off the prompts."""

import errno
import os

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.broker.rounds.verdict import Votes
from fedprompt.core.progress import never
from fedprompt.core.workers import Supervisor
from fedprompt.data.crops import Split
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder, state_folder
from fedprompt.edge_runtime.federation import rollout
from fedprompt.edge_runtime.federation.comparison import is_worse
from fedprompt.edge_runtime.federation.rollout import Rollout
from fedprompt.edge_runtime.federation.validation import Validator, validator_for
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.state_folder import SERVING, StateFolder
from fedprompt.formats.prompts import LATEST, Rollback
from fedprompt.methods.own_part import split_off_own_part
from fedprompt.protocol.mqtt.messages import Status
from tests.support.tiny import loud_prompts
from tests.support.waiting import wait_until

BARE = 40


class Camera:
    def __init__(self, bundle, path):
        self._bundle, self.path, self.newest = bundle, path, loud_prompts(bundle)
        self._scores = {None: BARE}
        self.evidence, self.verdict, self.has_data = "labels", "awaited", True
        self.local, self.worth_of_own_part = None, 0
        self.restart()

    def restart(self):
        self.model, self.folder = Embedder(self._bundle, engine="cpu"), StateFolder(self.path)
        self.supervisor = Supervisor()
        validators = self._validator if self.has_data else None
        self.rollout = Rollout(
            self.model, self.folder, validators, self._verdict_on, lambda: None, self.supervisor
        )
        self.rollout.restore(None)
        return self.model.round

    def publish(self, points, rollback=None):
        self.newest = self.newest.followed_by(self.newest.tensors, rollback)
        self._scores[self.newest.header.round] = points

    def serves_after(self, points, rollback=None):
        self.publish(points, rollback)
        self.rollout.take(self.newest, self.local)
        return self.serves()

    def serves(self):
        wait_until(lambda: self.rollout.advance() or not self.rollout.is_checking)
        return self.model.round

    def serves_after_a_recheck(self):
        self.rollout._candidate.check_at -= rollout.FIRST_RECHECK_S
        return self.serves()

    def _verdict_on(self, _):
        return self.verdict

    def _validator(self):
        return Validator(self._points, self.evidence) if self.evidence else None

    def _points(self, model, _):
        if self._scores[model.round] is None:
            raise FedPromptError("Nothing can be read.")
        has_own_part = model.prompts and model.prompts.tensors["prompts"].min() > 100
        extra = self.worth_of_own_part if has_own_part else 0
        return np.full(50, float(self._scores[model.round] + extra))


@pytest.fixture
def camera(bundle, tmp_path):
    return Camera(bundle, tmp_path)


def test_a_drop_counts_if_it_is_over_a_point_and_beyond_chance():
    scatter = np.resize([-20.0, 20.0], 400)
    assert not is_worse(np.full(400, 49.5), np.full(400, 50))
    assert is_worse(47 + scatter, np.full(400, 50))
    assert not is_worse(47 + scatter[:16], np.full(16, 50))


def test_worse_prompts_are_held_but_not_served_even_after_a_restart(camera):
    assert [camera.serves_after(points) for points in (30, 50, 20)] == [None, 2, 2]
    assert camera.rollout.check.model_dump() == {"round": 3, "passed": False, "score": 20}
    assert (camera.restart(), camera.rollout.held.header.round) == (2, 3)
    assert camera.serves_after(55) == 4


def test_small_drops_do_not_add_up(camera):
    assert [camera.serves_after(points) for points in (50, 49.4, 48.8)] == [1, 2, 2]


def test_small_drops_do_not_add_up_to_below_the_base_across_restarts(camera):
    served = []
    for points in (BARE - 0.6, BARE - 1.2):
        served.append(camera.serves_after(points))
        camera.restart()
    assert served == [1, 1]


@pytest.mark.parametrize("evidence", [None, "stand-ins"])
def test_a_device_that_cannot_tell_serves_only_what_others_have_passed(camera, evidence):
    camera.evidence = evidence
    for camera.verdict in ("awaited", "unchecked", "refused"):
        assert (camera.serves_after(90), camera.rollout.vote) == (None, "undecided")
    camera.verdict = "passed"
    assert (camera.serves(), camera.rollout.gain) == (3, None)


def test_a_device_without_data_follows_unless_another_checks(camera):
    camera.has_data = False
    camera.restart()
    served = []
    for camera.verdict in ("unchecked", "awaited", "refused", "passed"):
        served.append(camera.serves_after(50))
    assert served == [1, 1, 1, 4]


@pytest.mark.parametrize("moment", ["with more people", "at a restart", "at the next round"])
def test_prompts_served_on_trust_are_dropped_once_they_score_worse(camera, moment):
    camera.evidence, camera.verdict = None, "passed"
    assert camera.serves_after(18) == 1
    camera.evidence = "tracks"
    if moment == "with more people":
        camera.serves_after_a_recheck()
    elif moment == "at a restart":
        camera.restart()
    else:
        camera.serves_after(20)
    assert (camera.serves(), camera.rollout.vote) == (None, "refused")
    assert camera.restart() is None


def test_prompts_learnt_without_labels_must_prove_a_gain(camera):
    camera.evidence = "tracks"
    assert [camera.serves_after(points) for points in (BARE + 0.5, 50)] == [None, 2]
    camera.verdict = "passed"  # its own people say otherwise
    assert camera.serves_after(49.8) == 2
    assert camera.rollout.gain.model_dump() == {"tuned": 50, "untuned": BARE, "margin": 0}


def test_among_few_people_only_a_very_large_gain_counts(camera):
    camera.evidence = "few tracks"
    assert [camera.serves_after(BARE + gain) for gain in (6, 20)] == [None, 2]


def test_the_own_part_is_served_where_it_helps_and_the_vote_is_on_the_shared_part(camera):
    first = camera.newest.tensors
    far = first | {"prompts": first["prompts"] + 1000}
    _, camera.local = split_off_own_part(far, first, 0.5, camera.newest)
    camera.worth_of_own_part = 30
    assert (camera.serves_after(30), camera.rollout.vote) == (1, "refused")
    assert camera.rollout.gain.tuned == 60
    camera.worth_of_own_part = -30
    assert (camera.serves_after(70), camera.rollout.vote) == (2, "passed")
    assert camera.model.prompts.digest == camera.newest.digest
    camera.serves_after(50, Rollback(to=0))
    assert camera.model.prompts.digest == camera.newest.digest


def test_the_verdict_is_a_majority_of_those_who_could_tell_and_outlasts_a_restart(tmp_path):
    votes = Votes(tmp_path)

    def verdict_after(device, vote, holds="a1"):
        common = {"presence": "online", "instance": "1", "fingerprint": "f", "tunes": False}
        votes.note(device, Status(**common, holds=holds, vote=vote))
        votes.record("a1")
        return votes.verdict_on("a1")

    assert verdict_after("follower", None) == "unchecked"
    assert verdict_after("small", "undecided") == "awaited"
    assert verdict_after("late", "passed", holds="a0") == "awaited"
    assert verdict_after("door", "passed") == "passed"
    assert verdict_after("yard", "refused") == "refused"
    restarted = Votes(tmp_path)
    assert (restarted.verdict_on("a1"), restarted.verdict_on("a2")) == ("refused", "awaited")


def test_a_rollback_is_served_whatever_it_scores(camera):
    camera.serves_after(90)
    assert camera.serves_after(10, Rollback(to=0)) == 2
    assert camera.serves_after(20) == 3
    assert camera.serves_after(99, Rollback(to="bare")) is None
    assert camera.restart() is None


def test_a_device_that_was_away_for_a_rollback_drops_the_withdrawn_prompts(camera):
    camera.serves_after(90)
    camera.publish(45, Rollback(to=0))
    assert camera.serves_after(BARE + 10) == 3


def test_a_check_that_fails_keeps_the_old_prompts_and_says_why(camera):
    assert [camera.serves_after(points) for points in (50, None)] == [1, 1]
    assert camera.supervisor.problems() == ["checking prompts: Nothing can be read."]


@pytest.mark.parametrize(("name", "served"), [(LATEST, 1), (SERVING, None)])
def test_a_damaged_file_does_not_stop_a_start(camera, name, served):
    camera.serves_after(50)
    (camera.path / name).write_bytes((camera.path / name).read_bytes()[:-4] + bytes(4))
    assert camera.restart() == served
    assert camera.serves_after(50) == 2


def test_a_full_disk_does_not_stop_a_swap_and_is_caught_up_with(camera, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert camera.serves_after(50) == 1
        assert "No space left" in camera.folder.problem
    monkeypatch.setattr(state_folder, "_RETRY_S", 0)
    camera.folder.catch_up()
    assert (camera.folder.problem, camera.restart()) == (None, 1)


def test_the_real_validator_gives_map_and_leaves_the_live_prompts_alone(bundle, sites):
    data, live, loud = read_dataset(sites["a"]), Embedder(bundle), loud_prompts(bundle)
    found = validator_for(bundle, data)(live.trying(loud), never)
    assert found.mean() == pytest.approx(score(Embedder(bundle, loud), data)["mAP"])
    assert live.round is None
    assert validator_for(bundle, read_dataset(sites["a"], Split(holdout=0))) is None
