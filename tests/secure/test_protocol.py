"""The protocol alone: sums under any dropouts and orders, and an aggregator that asks wrongly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt import FedPromptError
from fedprompt.broker.provisioning.folder import device_folder, provision
from fedprompt.core.records import decode_record
from fedprompt.protocol.secure import primitives
from fedprompt.protocol.secure.attempt import Attempt
from fedprompt.protocol.secure.fixed_point import Field, Layout, Masked, common_scales
from fedprompt.protocol.secure.messages import (
    MAX_DEVICES,
    MAX_MESSAGE_BYTES,
    Answer,
    Question,
    framed,
    threshold_of,
    unframed,
)
from fedprompt.protocol.secure.participant import Participant
from fedprompt.protocol.secure.signing import Signer

LAYOUT = Layout(
    (
        Field(name="counts", shape=(4,), is_whole=True),
        Field(name="narrow", shape=(7,), width=2),
        Field(name="wide", shape=(3, 5)),
    )
)
STEPS = ("shares", "masked", "confirm", "reveal")
PROMPTS = 32 * "a"

properties = settings(derandomize=True, deadline=None, database=None, max_examples=20)


def tensors_of(seed, magnitude=1.0):
    rng = np.random.default_rng(seed)
    own = {field.name: magnitude * rng.normal(size=field.shape) for field in LAYOUT.fields}
    return own | {"counts": rng.integers(2**16, size=4)}


def restarted(record):
    return decode_record(type(record), record.encode(), "It")


class Play:
    """One attempt by hand. Both sides start again from their stored state at every step."""

    def __init__(self, count, magnitude=1.0):
        self.attempt = Attempt.new(PROMPTS)
        self.tensors = {f"d{index}": tensors_of(index, magnitude) for index in range(count)}
        self.devices = {}
        self.masked = {}

    def ask(self, name, **changes):
        question = self.attempt.question_for(name).model_copy(update=changes)
        question = unframed(Question, framed(question))
        own = restarted(self.devices[name]) if name in self.devices else None
        if question.step == "keys":
            own = Participant.joining(question, own)
        elif question.step == "shares":
            own = own.sharing(question, name, LAYOUT.exponents(self.tensors[name]))
        elif question.step == "masked":
            own = own.masking(question)
            masked = own.masked(name, LAYOUT, self.tensors[name])
            self.masked[name] = Masked(LAYOUT.unpacked(LAYOUT.packed(masked.vector)), masked.scales)
        else:
            own = (
                own.confirming(question) if question.step == "confirm" else own.revealing(question)
            )
        self.devices[name] = own
        return unframed(Answer, framed(own.answer(question.step)))

    def step(self, names):
        answers = {}
        for name in names:
            answer = self.ask(name)
            if self.attempt.step != "masked":
                self.attempt.check(name, answer, answers, None)
            answers[name] = answer
        is_masked = self.attempt.step == "masked"
        after = self.attempt.after_updates(names) if is_masked else self.attempt.after(answers)
        self.attempt = restarted(after)

    def until(self, step):
        while self.attempt.step != step:
            self.step(list(self.tensors))
        return self


@properties
@given(st.integers(3, 8), st.sampled_from([1e-9, 1.0, 1e7]), st.randoms(use_true_random=False))
def test_any_dropouts_in_any_order_give_the_plain_sum(count, magnitude, rng):
    play = Play(count, magnitude)
    names = list(play.tensors)
    leaving = {name: rng.choice(STEPS) for name in rng.sample(names, rng.randint(0, count // 3))}
    for step in ("keys", *STEPS):
        names = [name for name in names if leaving.get(name) != step]
        rng.shuffle(names)
        play.step(names)
    found = play.attempt.unmasked(LAYOUT, play.masked.__getitem__)
    summed = [own for n, own in play.tensors.items() if leaving.get(n) not in ("shares", "masked")]
    expected = {name: sum(own[name] for own in summed) for name in found}
    assert np.array_equal(found["counts"], expected["counts"])
    np.testing.assert_allclose(found["wide"], expected["wide"], atol=1e-4 * magnitude, rtol=0)
    np.testing.assert_allclose(found["narrow"], expected["narrow"], atol=1e-2 * magnitude, rtol=0)


@pytest.mark.parametrize("value", [1 - 1e-12, -1 + 1e-12, 0.0])
@pytest.mark.parametrize("count", [64, MAX_DEVICES])
def test_the_largest_round_never_wraps_around(count, value):
    tensors = {field.name: np.full(field.shape, value) for field in LAYOUT.fields}
    tensors["counts"] = np.full(4, 2**16 - 1)
    scales = common_scales(count * [LAYOUT.exponents(tensors)])
    found = LAYOUT.decode(LAYOUT.encode(tensors, scales) * np.uint32(count), scales)
    for name, tensor in tensors.items():
        np.testing.assert_allclose(found[name], count * tensor, rtol=2e-3)


def test_a_survivor_gives_away_its_own_seed_and_a_dropout_its_pair_seed():
    play = Play(4).until("masked")
    for _ in range(3):
        play.step(["d0", "d1", "d2"])
    shares = play.attempt.shares
    seeds = [primitives.combined({at: own[of] for at, own in shares.items()}) for of in range(4)]
    devices = list(play.devices.values())
    assert seeds == [*(own.own_seed for own in devices[:3]), devices[3].pair_seed]
    assert primitives.combined({at: shares[at][0] for at in (0, 1)}) != devices[0].own_seed


@pytest.mark.parametrize("first", ["confirm", "reveal"])
def test_a_device_that_is_asked_twice_keeps_to_one_list_of_survivors(first):
    play = Play(4).until(first)
    answer = play.ask("d0")
    assert play.ask("d0") == answer
    for step in ("confirm", "reveal"):
        with pytest.raises(FedPromptError, match="two different lists"):
            play.ask("d0", step=step, survivors=frozenset({0, 1, 2}))


def test_nothing_is_revealed_unless_enough_signed_the_same_list():
    play = Play(4).until("confirm")
    signatures = {index: play.ask(f"d{index}").signature for index in (0, 1)}
    with pytest.raises(FedPromptError, match="Only 2 of 4"):
        play.ask("d0", step="reveal", signatures=signatures)
    signatures[2] = play.ask("d2", survivors=frozenset({0, 1, 2})).signature
    with pytest.raises(FedPromptError, match="another list"):
        play.ask("d0", step="reveal", signatures=signatures)
    assert not play.devices["d0"].answer("reveal").shares


def test_questions_that_would_shrink_the_sum_are_refused():
    play = Play(4).until("shares")
    roster = play.attempt.roster
    for wrong, reason in (
        (roster[:2], "has 2 devices"),
        (roster[1:], "lacks its keys"),
        ((*roster, roster[1]), "one key twice"),
    ):
        with pytest.raises(FedPromptError, match=reason):
            play.ask("d0", roster=wrong)
    boxes = play.until("masked").attempt.question_for("d0").boxes
    for wrong, reason in (
        ({at: boxes[at] for at in (0, 1)}, "Only 2 of 4"),
        (boxes | {1: boxes[2]}, "changed on the way"),
    ):
        with pytest.raises(FedPromptError, match=reason):
            play.ask("d0", boxes=wrong)
    play.until("confirm")
    with pytest.raises(FedPromptError, match="two different sets"):
        play.ask("d0", step="masked", boxes={at: boxes[at] for at in (0, 1, 2)})
    with pytest.raises(FedPromptError, match="update has changed"):
        play.devices["d0"].masked("another", LAYOUT, tensors_of(9))
    with pytest.raises(FedPromptError, match="Only 2 of 4"):
        play.ask("d0", survivors=frozenset({0, 1}))


def test_a_threshold_is_a_majority_that_a_third_cannot_break():
    for count in range(3, MAX_DEVICES + 1):
        assert count / 2 < threshold_of(count) <= count - count // 3


def test_only_the_fleets_own_devices_can_sign_keys(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for out in (ours, theirs):
        provision(out, hosts=["127.0.0.1"], add=["a", "b", "c"], events="shop/events")
    question = Attempt.new(PROMPTS).question_for("a")

    def joined(folder, question=question):
        return Participant.joining(question, None, Signer.load(folder))

    own, second, third = (joined(device_folder(ours, name)) for name in "abc")
    signer = Signer.load(device_folder(ours, "a"))

    def share_with(last):
        roster = (own.keys, second.keys, last)
        return own.sharing(question.model_copy(update={"roster": roster}), "", (0,), signer)

    assert len(share_with(third.keys).sent) == 3
    for wrong in (
        joined(None).keys,
        joined(device_folder(theirs, "c")).keys,
        joined(ours / "aggregator").keys,
        joined(ours / "listener").keys,
        joined(device_folder(ours, "c"), Attempt.new(PROMPTS).question_for("c")).keys,
        third.keys.model_copy(update={"masking": joined(None).keys.masking}),
        third.keys.model_copy(update={"noise": 1.0}),
    ):
        with pytest.raises(FedPromptError, match="not signed by a device of this fleet"):
            share_with(wrong)
    with pytest.raises(FedPromptError, match="keys of two devices"):
        share_with(joined(device_folder(ours, "b")).keys)
    largest = question.model_copy(update={"roster": MAX_DEVICES * (own.keys,)})
    assert len(framed(largest)) < MAX_MESSAGE_BYTES


@pytest.mark.parametrize(
    "payload", [b"", b"{", b'{"format_version":1,"attempt":"x"}', b" " * MAX_MESSAGE_BYTES]
)
def test_a_malformed_answer_is_a_plain_error(payload):
    with pytest.raises(FedPromptError):
        unframed(Answer, b"FPSA" + payload)


def test_an_answer_that_would_spoil_the_round_is_refused():
    play = Play(3)
    answer = play.ask("d0")
    weak = answer.model_copy(update={"keys": answer.keys.model_copy(update={"masking": bytes(32)})})
    for wrong, others in ((answer, {"d1": answer}), (weak, {})):
        with pytest.raises(FedPromptError, match="valid"):
            play.attempt.check("d0", wrong, others, None)
    for step in ("shares", "confirm", "reveal"):
        empty = Answer(attempt=play.attempt.name, step=step)
        with pytest.raises(FedPromptError, match="invalid"):
            play.until(step).attempt.check("d0", empty, {}, None)
