"""Secure rounds between the real aggregator and the real clients, with no broker or real time."""

import errno
import json
import os
import random
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.core.seeding import seeded_rng
from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.formats.prompts import Update
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.summands import Summands
from fedprompt.protocol.mqtt.chunks import Assembler, Chunk, Transfer
from fedprompt.protocol.mqtt.link import Message
from fedprompt.protocol.secure.fixed_point import Masked
from fedprompt.protocol.secure.messages import MAGIC
from tests.secure.stage import said


def assert_mean_of(fleet, number, names):
    counted = fleet.counted(number)
    assert sorted(counted) == names
    np.testing.assert_allclose(list(counted.values()), 1 / len(names), atol=1e-5)


def is_of_step(message, step):
    return (said(message)[1] or {}).get("step") == step


def uploads(fleet):
    assemblers, found = defaultdict(Assembler), {}
    for message in fleet.sent:
        if message.topic.endswith("/update") and not message.payload.startswith(MAGIC):
            name = message.topic.split("/")[-2]
            if content := assemblers[name].add(Chunk.read(message.payload, 2**30)):
                found[name] = content
    return found


def give_random_updates(fleet):
    start, updates = fleet.store.latest, {}
    for member in fleet.members:
        rng = seeded_rng(member.name)
        tensors = {
            name: tensor + rng.normal(0, 0.02, tensor.shape).astype(np.float32)
            for name, tensor in start.tensors.items()
        }
        own = {"samples": 77 + 300 * member.index, "loss": 0.625 + member.index}
        updates[member.name] = Update.create(start, tensors, sender=member.name, **own)
        transfer = Transfer.of(updates[member.name].encode())
        member.update_for = lambda start, transfer=transfer: start and transfer
    return start, updates


def test_what_crosses_the_broker_is_uncorrelated_with_the_update(rehearse, bundle):
    fleet = rehearse(3, rounds=1)
    start, updates = give_random_updates(fleet)
    fleet.run_until(lambda: fleet.round == 1)
    summands = Summands(bundle, start)
    layout = summands.layout
    attempt = fleet.answers("keys")[0][1]["attempt"]

    def correlation(vector, tensors, scales):
        seen = layout.decode(vector, scales)["change/prompts"]
        return np.corrcoef(seen.ravel(), tensors["change/prompts"].ravel())[0, 1]

    assert uploads(fleet).keys() == updates.keys()
    for name, content in uploads(fleet).items():
        sent = Update.decode(content, name, bundle)
        masked = Masked.from_update(sent, layout, attempt)
        own = summands.of(updates[name])
        assert correlation(layout.encode(own, masked.scales), own, masked.scales) > 0.999
        # The keys are never seeded, so each bound is one that chance breaks once in 10**8.
        assert abs(correlation(masked.vector, own, masked.scales)) < 6 / np.sqrt(4800)
        assert stats.chisquare(np.bincount(sent.tensors["masked"], minlength=256)).pvalue > 1e-9
        assert (sent.header.samples, sent.header.loss) == (1, None)
        everything = [m.payload for m in fleet.sent if f"/devices/{name}/" in m.topic]
        assert not any(updates[name].tensors["centre"].tobytes()[:8] in one for one in everything)
        protocol = sum(len(one) for one in everything if one.startswith(MAGIC))
        assert len(content) + protocol < 1.5 * len(updates[name].encode())

    plain = next_prompts(bundle, start, updates, updates.__getitem__).tensors["prompts"]
    error = np.linalg.norm(fleet.store.latest.tensors["prompts"] - plain)
    assert error < 1e-4 * np.linalg.norm(plain - start.tensors["prompts"])
    assert fleet.store.archive.history[1].loss == 1.625


@pytest.mark.parametrize("step", ["shares", "masked", "confirm", "reveal"])
def test_a_third_may_drop_out_at_any_step(rehearse, step):
    fleet = rehearse(6, rounds=1)
    fleet.drop_out({1, 4}, step)
    fleet.run_until(lambda: fleet.round == 1)
    is_in = range(6) if step in ("confirm", "reveal") else (0, 2, 3, 5)
    assert_mean_of(fleet, 1, [f"d{index}" for index in is_in])


def test_a_device_that_never_sends_keys_is_left_out(rehearse):
    fleet = rehearse(4, rounds=1, min_clients=3)
    fleet.drop_out({2}, "keys")
    fleet.run_until(lambda: fleet.round == 1)
    assert_mean_of(fleet, 1, ["d0", "d1", "d3"])


@pytest.mark.parametrize("step", ["shares", "masked", "confirm"])
def test_below_the_threshold_nothing_is_revealed_and_the_round_begins_again(rehearse, step, caplog):
    fleet = rehearse(3, rounds=1)
    fleet.drop_out({0, 1}, step)
    fleet.run_until(lambda: "abandoned, and begins again" in caplog.text)
    assert fleet.round == 0 and not fleet.answers("reveal")
    assert not list(fleet.folder.glob("aggregator/updates/*/*/*"))
    fleet.loses = lambda message: False
    for index in (0, 1):
        fleet.restart(index)
    fleet.run_until(lambda: fleet.round == 1)
    assert_mean_of(fleet, 1, ["d0", "d1", "d2"])
    keys = {own["attempt"]: own["keys"]["masking"] for n, own in fleet.answers("keys") if n == "d2"}
    assert len(set(keys.values())) == 2


def test_too_few_at_the_last_step_leave_the_prompts_as_they_were(rehearse):
    fleet = rehearse(3)
    fleet.drop_out({0, 1}, "reveal")
    fleet.run_until(lambda: fleet.round == 1)
    assert not fleet.counted(1) and fleet.store.archive.history[1].updates == 0
    fleet.loses = lambda message: False
    for index in (0, 1):
        fleet.restart(index)
    fleet.run_until(lambda: fleet.round == 2)
    assert_mean_of(fleet, 2, ["d0", "d1", "d2"])


def test_a_sum_beyond_the_limit_changes_nothing(rehearse, caplog):
    fleet = rehearse(3, rounds=1, limits={"max_change": 0.01})
    fleet.run_until(lambda: fleet.round == 1)
    assert not fleet.counted(1) and "The sum changes 'bias'" in caplog.text


def disturb(fleet, rng):
    name = rng.choice([*fleet.wires, "aggregator", "aggregator"])
    wire, chance = fleet.wires[name], rng.random()
    newest = wire.inbox[-1] if wire.inbox else None
    if chance < 0.008:
        fleet.restart(name)
    elif chance < 0.012:
        wire.cut()
    elif chance < 0.025 and isinstance(newest, Message):
        wire.inbox.pop()
    elif chance < 0.05 and isinstance(newest, Message):
        wire.inbox.append(newest)
    elif chance < 0.07:
        rng.shuffle(wire.inbox)
    elif chance < 0.12:
        fleet.now += rng.expovariate(0.5)
    elif chance < 0.2:
        wire.mend()
    elif chance < 0.3 and fleet.workers.jobs:
        fleet.workers.do_one()
    else:
        fleet.step(name)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.real) for seed in range(1, 8))]
)
def test_kills_losses_and_repeats_give_a_mean_and_never_both_secrets(rehearse, seed):
    fleet, rng = rehearse(4, min_clients=3, deadline_s=40), random.Random(seed)
    for _ in range(2500):
        disturb(fleet, rng)
    reached = fleet.round
    for wire in fleet.wires.values():
        wire.mend()
    fleet.run_until(lambda: fleet.round > reached and fleet.counted(fleet.round))
    for number in range(1, fleet.round + 1):
        counted = fleet.counted(number)
        assert len(counted) == fleet.store.archive.history[number].updates != 1
        if counted:
            assert_mean_of(fleet, number, sorted(counted))
    revealed = defaultdict(set)
    for name, answer in fleet.answers("reveal"):
        for place, share in answer["shares"].items():
            revealed[answer["attempt"], name, place].add(share)
    assert {len(shares) for shares in revealed.values()} == {1}


@pytest.mark.parametrize("step", ["keys", "shares", "masked", "confirm", "reveal"])
def test_everyone_may_be_killed_at_any_step(rehearse, step):
    fleet = rehearse(3, rounds=1)
    fleet.run_until(lambda: any(is_of_step(message, step) for message in fleet.sent))
    fleet.step(0)
    for name in ("aggregator", 0, 1, 2):
        fleet.restart(name)
    fleet.run_until(lambda: fleet.round == 1, within_s=7)  # before any question is repeated
    assert_mean_of(fleet, 1, ["d0", "d1", "d2"])


def test_an_aggregator_that_forgets_gets_no_second_sum_of_a_round(rehearse):
    fleet = rehearse(3, rounds=1)
    fleet.run_until(lambda: len(fleet.answers("reveal")) == 3)
    next(fleet.folder.glob("aggregator/updates/*/attempt.json")).unlink()
    for name in ("aggregator", 0, 1, 2):
        fleet.restart(name)
    fleet.run_until(
        lambda: all("joins no second" in str(fleet.refusal_to(f"d{i}")) for i in (0, 1))
    )
    assert len({own["attempt"] for _, own in fleet.answers("keys") if own["keys"]}) == 1


def test_a_device_answers_only_what_it_has_stored(rehearse, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fleet = rehearse(3, rounds=1)
    fleet.loses = lambda message: is_of_step(message, "confirm")
    fleet.run_until(lambda: any(is_of_step(message, "confirm") for message in fleet.sent))
    fleet.loses = lambda message: False
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "fsync", fail)
        fleet.run_until(lambda: sum(b"is held back" in m.payload for m in fleet.sent) >= 3)
        assert not fleet.answers("confirm")
    fleet.run_until(lambda: fleet.round == 1)
    assert_mean_of(fleet, 1, ["d0", "d1", "d2"])


def test_a_device_that_cannot_mask_is_told_why_and_gets_the_prompts(rehearse, monkeypatch):
    is_installed = iter([True, True, True, False])
    monkeypatch.setattr(f"{Masking.__module__}.has_extra", lambda _: next(is_installed))
    fleet = rehearse(4, min_clients=3)
    fleet.run_until(lambda: fleet.members[3].held and fleet.members[3].held.header.round)
    fleet.run_until(lambda: "'secure' extra" in str(fleet.refusal_to("d3")))
    assert_mean_of(fleet, 1, ["d0", "d1", "d2"])
    directives = [m.payload for m in fleet.sent if m.topic.endswith("/d3/directive")]
    assert {json.loads(payload)["action"] for payload in directives} == {"wait"}


SHARED = TuningSettings(privacy_noise=5, privacy_shared_by=3)


@pytest.mark.parametrize("own", [{"secure_only": True}, {"settings": SHARED}])
def test_a_device_may_refuse_plain_rounds(rehearse, own):
    fleet = rehearse(2, secure=False, min_clients=1, own={1: own})
    fleet.run_until(lambda: fleet.members[1].held and fleet.members[1].held.header.round > 1)
    assert uploads(fleet).keys() == {"d0"}
    assert any(b"secure rounds only" in m.payload for m in fleet.sent if "/d1/" in m.topic)


@pytest.mark.parametrize(
    ("devices", "noisy", "closes"), [(4, 4, True), (3, 3, False), (4, 3, False)]
)
def test_shared_noise_must_be_whole_in_the_smallest_sum(rehearse, devices, noisy, closes):
    fleet = rehearse(devices, rounds=1, own={index: {"settings": SHARED} for index in range(noisy)})
    fleet.run_until(lambda: fleet.round or any(a["declined"] for _, a in fleet.answers("shares")))
    if closes:
        assert len(fleet.counted(1)) == devices
    else:
        end = fleet.now + 30
        fleet.run_until(lambda: fleet.now > end)
        assert (
            not uploads(fleet) and "noise adds up to" in fleet.answers("shares")[0][1]["declined"]
        )
