"""The aggregator's side of one attempt at a secure round. Each step gives a new state.

The caller decides when a step has waited long enough, and stores each new state before it asks
anything from it. After a kill it then asks the same questions again, and gets the same answers.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.records import Versioned
from fedprompt.formats.tensorfile import Tensors
from fedprompt.protocol.secure import primitives
from fedprompt.protocol.secure.fixed_point import Layout, Masked
from fedprompt.protocol.secure.messages import (
    Answer,
    Blob,
    Keys,
    Question,
    Step,
    confirmation,
    roster_digest,
    threshold_of,
)

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer


class Attempt(Versioned):
    """What the finished steps have settled, and the step that is under way."""

    kind: Literal["attempt"] = "attempt"
    tuned_from: str
    name: str
    step: Step = "keys"
    devices: tuple[str, ...] = ()  # in the roster's order
    roster: tuple[Keys, ...] = ()
    boxes: dict[int, dict[int, Blob]] = {}  # noqa: RUF012 (by sender, then by recipient)
    survivors: frozenset[int] = frozenset()
    signatures: dict[int, Blob] = {}  # noqa: RUF012
    shares: dict[int, dict[int, Blob]] = {}  # noqa: RUF012 (by holder, then by whose secret)

    @classmethod
    def new(cls, tuned_from: str) -> Attempt:
        return cls(tuned_from=tuned_from, name=secrets.token_hex(16))

    @property
    def threshold(self) -> int:
        return threshold_of(len(self.devices))

    @property
    def can_unmask(self) -> bool:
        return bool(self.shares)

    @property
    def asked(self) -> frozenset[str]:
        """Who is still in it. While keys are gathered, that is for the caller to say."""
        places = self.survivors or self.boxes or range(len(self.devices))
        return frozenset(self.devices[place] for place in places)

    def question_for(self, device: str) -> Question:
        question = Question(tuned_from=self.tuned_from, attempt=self.name, step=self.step)
        if self.step == "shares":
            return question.model_copy(update={"roster": self.roster})
        if self.step == "masked":
            place = self.devices.index(device)
            boxes = {sender: sent[place] for sender, sent in self.boxes.items()}
            return question.model_copy(update={"boxes": boxes})
        return question.model_copy(
            update={"survivors": self.survivors, "signatures": self.signatures}
        )

    def check(
        self, device: str, answer: Answer, others: Mapping[str, Answer], signer: Signer | None
    ) -> None:
        """Raise the reason if this answer to the current step would spoil it for the others."""
        if self.step == "keys":
            taken = [other.keys for other in others.values() if other.keys]
            is_valid = answer.keys is not None and self._are_usable(answer.keys, taken, signer)
        elif self.step == "shares":
            is_valid = answer.boxes.keys() == set(range(len(self.devices)))
        elif self.step == "confirm":
            digest = roster_digest(self.tuned_from, self.name, self.roster)
            statement = confirmation(digest, frozenset(self.boxes), self.survivors)
            public = self.roster[self.devices.index(device)].confirming
            is_valid = primitives.is_signed(public, answer.signature, statement)
        else:
            is_valid = self.step == "reveal" and answer.shares.keys() == self.boxes.keys()
        if not is_valid:
            raise FedPromptError(f"Its answer to the secure round's step {self.step!r} is invalid.")

    def after(self, answers: Mapping[str, Answer]) -> Attempt:
        """The next step, from enough checked answers. For "masked", see `after_updates`."""
        if self.step == "keys":
            devices = tuple(sorted(answers))
            roster = tuple(answers[device].keys for device in devices)
            return self.model_copy(update={"step": "shares", "devices": devices, "roster": roster})
        by_place = {self.devices.index(device): answers[device] for device in sorted(answers)}
        if self.step == "shares":
            boxes = {place: answer.boxes for place, answer in by_place.items()}
            return self.model_copy(update={"step": "masked", "boxes": boxes})
        enough = list(by_place.items())[: self.threshold]
        if self.step == "confirm":
            signatures = {place: answer.signature for place, answer in enough}
            return self.model_copy(update={"step": "reveal", "signatures": signatures})
        return self.model_copy(update={"shares": {place: own.shares for place, own in enough}})

    def after_updates(self, senders: Collection[str]) -> Attempt:
        survivors = frozenset(map(self.devices.index, senders))
        return self.model_copy(update={"step": "confirm", "survivors": survivors})

    def unmasked(
        self, layout: Layout, masked_by: Callable[[str], Masked], cancelled: Cancelled = never
    ) -> Tensors:
        """The sum of the survivors' tensors. The masks between two of them cancel by themselves."""
        total = np.zeros(layout.size, np.uint32)
        scales = set()
        for place in with_progress(sorted(self.boxes), "Masks removed", cancelled):
            seed = primitives.combined({holder: own[place] for holder, own in self.shares.items()})
            if place in self.survivors:
                masked = masked_by(self.devices[place])
                scales.add(masked.scales)
                total += masked.vector - primitives.mask_from(seed, layout.size)
            else:
                total += self._pair_masks(place, seed, layout.size)
        if len(scales) > 1:
            raise FedPromptError("The devices did not agree on their scales.")
        return layout.decode(total, scales.pop())

    def _pair_masks(self, dropped: int, seed: bytes, size: int) -> np.ndarray:
        """What a device that dropped out would have added, to cancel the survivors' masks."""
        key = primitives.exchange_key(seed)
        if key.public_key().public_bytes_raw() != self.roster[dropped].masking:
            raise FedPromptError(f"The shares of {self.devices[dropped]!r} do not give its key.")
        total = np.zeros(size, np.uint32)
        for place in self.survivors:
            mask = primitives.mask_from(primitives.agreed(key, self.roster[place].masking), size)
            total += mask if dropped < place else -mask
        return total

    def _are_usable(self, keys: Keys, taken: list[Keys], signer: Signer | None) -> bool:
        for public in (keys.masking, keys.sealing):
            primitives.agreed(primitives.exchange_key(primitives.new_seed()), public)
        if signer:
            signer.holder_of(keys, self.tuned_from, self.name)
            if any(other.certificate == keys.certificate for other in taken):
                return False
        used = {key for own in (keys, *taken) for key in (own.masking, own.sealing, own.confirming)}
        return len(used) == 3 * (1 + len(taken))
