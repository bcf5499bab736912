"""A device's side of one attempt at a secure round. Each step gives a new state.

The caller stores that state before it sends the answer. Whatever a step has once been given, it
accepts nothing else, so a restart or a second question cannot draw out a second secret.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Versioned
from fedprompt.formats.tensorfile import Tensors
from fedprompt.protocol.secure import primitives
from fedprompt.protocol.secure.fixed_point import Exponents, Layout, Masked, common_scales
from fedprompt.protocol.secure.messages import (
    MAX_DEVICES,
    MIN_DEVICES,
    Answer,
    Blob,
    Keys,
    Question,
    Step,
    confirmation,
    roster_digest,
    threshold_of,
)
from fedprompt.protocol.secure.primitives import SEED_BYTES

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer


class _Contents(NamedTuple):
    """What one device seals for another."""

    own_share: bytes
    pair_share: bytes
    exponents: Exponents

    def encode(self) -> bytes:
        return self.own_share + self.pair_share + np.array(self.exponents, np.int8).tobytes()

    @classmethod
    def decode(cls, content: bytes) -> _Contents:
        exponents = np.frombuffer(content[2 * SEED_BYTES :], np.int8).tolist()
        return cls(content[:SEED_BYTES], content[SEED_BYTES : 2 * SEED_BYTES], tuple(exponents))


class Participant(Versioned):
    """A device's secrets for one attempt, and all that it has committed itself to."""

    kind: Literal["participant"] = "participant"
    tuned_from: str
    attempt: str
    own_seed: Blob  # of its own mask. Revealed if its update is in the sum.
    pair_seed: Blob  # of its masks with each other device. Revealed if its update is not.
    channel_seed: Blob  # for sealing and confirming. Never revealed.
    keys: Keys
    roster: tuple[Keys, ...] = ()
    update: str = ""  # names the only update that these masks may cover
    sent: dict[int, Blob] = {}  # noqa: RUF012 (pydantic copies it)
    received: dict[int, Blob] = {}  # noqa: RUF012
    survivors: frozenset[int] = frozenset()
    has_revealed: bool = False

    @classmethod
    def joining(
        cls,
        question: Question,
        before: Participant | None,
        signer: Signer | None = None,
        noise: float = 0.0,
    ) -> Participant:
        """For "keys". Every attempt gets new secrets."""
        if before and before.is_in(question):
            return before
        if before and before.has_revealed and before.tuned_from == question.tuned_from:
            # The difference of two sums could be one device's update.
            raise FedPromptError(
                "It has helped to unmask one sum of this round, and joins no second. "
                "`fedprompt rollback` begins a new round."
            )
        pair_seed = primitives.new_seed()
        channel_seed = primitives.new_seed()
        keys = Keys(
            masking=primitives.exchange_key(pair_seed).public_key().public_bytes_raw(),
            sealing=primitives.exchange_key(channel_seed).public_key().public_bytes_raw(),
            confirming=primitives.signing_key(channel_seed).public_key().public_bytes_raw(),
            noise=noise,
        )
        return cls(
            tuned_from=question.tuned_from,
            attempt=question.attempt,
            own_seed=primitives.new_seed(),
            pair_seed=pair_seed,
            channel_seed=channel_seed,
            keys=signer.signed(keys, question.tuned_from, question.attempt) if signer else keys,
        )

    def is_in(self, question: Question) -> bool:
        return (question.tuned_from, question.attempt) == (self.tuned_from, self.attempt)

    def sharing(
        self, question: Question, update: str, exponents: Exponents, signer: Signer | None = None
    ) -> Participant:
        """For "shares": seal a share of both seeds for each device of the roster."""
        roster = question.roster
        if self.roster:
            _require(roster == self.roster, "It was given two different rosters.")
            return self
        _require(
            MIN_DEVICES <= len(roster) <= MAX_DEVICES,
            f"The roster has {len(roster)} devices, not {MIN_DEVICES} to {MAX_DEVICES}.",
        )
        _require(self.keys in roster, "The roster lacks its keys.")
        distinct = {key for keys in roster for key in (keys.masking, keys.sealing, keys.confirming)}
        _require(len(distinct) == 3 * len(roster), "The roster holds one key twice.")
        if signer:
            signer.check(roster, self.tuned_from, self.attempt)
        own: Participant = self._with(roster=roster)
        shares = zip(
            primitives.split(self.own_seed, own._threshold, len(roster)),
            primitives.split(self.pair_seed, own._threshold, len(roster)),
            strict=True,
        )
        sent = {
            place: primitives.sealed(
                own._channel_to(place),
                own._label(own._place, place),
                _Contents(*pair, exponents).encode(),
            )
            for place, pair in enumerate(shares)
        }
        return own._with(update=update, sent=sent)

    def masking(self, question: Question) -> Participant:
        """For "masked": take the shares of those who are still here."""
        boxes = question.boxes
        if self.received:
            _require(boxes == self.received, "It was given two different sets of shares.")
            return self
        _require(bool(self.sent), "It was asked for its update before its shares.")
        _require(boxes.keys() <= self.sent.keys(), "It was given shares from outside the roster.")
        _require(boxes.get(self._place) == self.sent[self._place], "Its own shares were left out.")
        self._require_enough(len(boxes))
        own: Participant = self._with(received=boxes)
        sizes = {len(contents.encode()) for contents in own._contents.values()}
        _require(len(sizes) == 1, "Another device's shares have the wrong size.")
        return own

    def masked(self, update: str, layout: Layout, tensors: Tensors) -> Masked:
        """After `masking`. A pair's mask is added by one device, and subtracted by the other."""
        _require(update == self.update, "Its update has changed since it sent its shares.")
        scales = common_scales([contents.exponents for contents in self._contents.values()])
        vector = layout.encode(tensors, scales) + primitives.mask_from(self.own_seed, layout.size)
        key = primitives.exchange_key(self.pair_seed)
        for place in self.received.keys() - {self._place}:
            secret = primitives.agreed(key, self.roster[place].masking)
            mask = primitives.mask_from(secret, layout.size)
            vector += mask if self._place < place else -mask
        return Masked(vector, scales)

    def confirming(self, question: Question) -> Participant:
        """For "confirm": commit to one list of the devices that are in the sum."""
        survivors = question.survivors
        if self.survivors:
            _require(survivors == self.survivors, "It was given two different lists of survivors.")
            return self
        _require(bool(self.received), "It was told who is in the sum before it had masked.")
        _require(survivors <= self.received.keys(), "The sum holds a device that sent no shares.")
        _require(self._place in survivors, "Its own update is not in the sum.")
        self._require_enough(len(survivors))
        return self._with(survivors=survivors)

    def revealing(self, question: Question) -> Participant:
        """For "reveal": only once a threshold of devices has signed that same list."""
        own: Participant = self.confirming(question)
        self._require_enough(len(question.signatures))
        for place, signature in question.signatures.items():
            is_valid = place in own.survivors and primitives.is_signed(
                own.roster[place].confirming, signature, own._confirmation
            )
            _require(is_valid, "Other devices were given another list of survivors.")
        return own if own.has_revealed else own._with(has_revealed=True)

    def answer(self, step: Step) -> Answer:
        """What it has committed itself to, up to this step."""
        answer = Answer(attempt=self.attempt, step=step)
        if step == "keys":
            return answer.model_copy(update={"keys": self.keys})
        if step == "shares":
            return answer.model_copy(update={"boxes": self.sent})
        if step == "confirm" and self.survivors:
            signature = primitives.signing_key(self.channel_seed).sign(self._confirmation)
            return answer.model_copy(update={"signature": signature})
        if step == "reveal" and self.has_revealed:
            shares = {
                place: contents.own_share if place in self.survivors else contents.pair_share
                for place, contents in self._contents.items()
            }
            return answer.model_copy(update={"shares": shares})
        return answer

    @cached_property
    def _place(self) -> int:
        return self.roster.index(self.keys)

    @property
    def _threshold(self) -> int:
        return threshold_of(len(self.roster))

    @cached_property
    def _digest(self) -> bytes:
        return roster_digest(self.tuned_from, self.attempt, self.roster)

    @property
    def _confirmation(self) -> bytes:
        return confirmation(self._digest, frozenset(self.received), self.survivors)

    @cached_property
    def _contents(self) -> dict[int, _Contents]:
        return {
            place: _Contents.decode(
                primitives.opened(self._channel_to(place), self._label(place, self._place), box)
            )
            for place, box in self.received.items()
        }

    def _channel_to(self, place: int) -> bytes:
        key = primitives.exchange_key(self.channel_seed)
        return primitives.agreed(key, self.roster[place].sealing)

    def _label(self, sender: int, recipient: int) -> bytes:
        """A box opens only between these two, and only if both were given the same roster."""
        return self._digest + bytes([sender, recipient])

    def _require_enough(self, count: int) -> None:
        _require(
            count >= self._threshold,
            f"Only {count} of {len(self.roster)} devices are left, and {self._threshold} must be.",
        )

    def _with(self, **changes: Any) -> Participant:
        """Unlike `model_copy`, it leaves cached values behind."""
        return Participant(
            **{name: getattr(self, name) for name in type(self).model_fields} | changes
        )


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise FedPromptError(otherwise)
