"""A device in a secure round: it answers the aggregator's questions, and masks its update."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedprompt.core.errors import FedPromptError, StorageError, has_extra, require_extra
from fedprompt.core.files import write_atomically
from fedprompt.core.records import read_record
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.federation.privacy import check_shared_noise, largest_summand
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import TuningSettings
from fedprompt.methods.summands import Summands
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.messages import MAX_TEXT
from fedprompt.protocol.secure.fixed_point import Exponents, Layout
from fedprompt.protocol.secure.messages import Answer, Question, threshold_of, unframed
from fedprompt.protocol.secure.participant import Participant

if TYPE_CHECKING:
    from fedprompt.protocol.secure.signing import Signer

log = logging.getLogger(__name__)

SECRETS = "secure.json"

_NEED_THE_UPDATE = ("keys", "shares", "masked")


def signer_of(credentials: str | os.PathLike[str] | None) -> Signer | None:
    """Load a provisioned device's keys. One that cannot mask has nothing to sign."""
    if not has_extra("secure"):
        return None
    from fedprompt.protocol.secure.signing import Signer

    return Signer.load(credentials)


class Masking:
    """Drives a `Participant`, and stores each of its states before anything is sent from it."""

    def __init__(
        self,
        bundle: Bundle,
        folder: Path,
        device: str,
        *,
        settings: TuningSettings = TuningSettings(),  # noqa: B008 (frozen)
        signer: Signer | None = None,
        secure_only: bool = False,
    ) -> None:
        self._bundle = bundle
        self._path = folder / SECRETS
        self._device = device
        self._settings = settings
        self._signer = signer
        self.is_possible = has_extra("secure")
        # Its part of the noise alone would protect nothing.
        self.refuses_plain = secure_only or settings.privacy_shared_by > 1
        self.problem: str | None = None  # why the last question got no proper answer
        self._reminders = Reminders(log)
        self._participant = self._stored()
        self._question: Question | None = None
        self._masked: Transfer | None = None

    def hear(self, payload: bytes) -> None:
        self._question = unframed(Question, payload)

    def masked(self, start: Prompts) -> Transfer | None:
        """What to offer in place of the update from `start`."""
        is_current = self._participant and self._participant.tuned_from == start.digest
        return self._masked if is_current else None

    def answer(self, start: Prompts, update: Transfer | None) -> Answer | None:
        """To the last question, once and as soon as that is possible."""
        question = self._question
        if question is None or question.tuned_from != start.digest:
            return None
        if update is None and question.step in _NEED_THE_UPDATE:
            return None
        try:
            participant = self._take_step(question, start, update)
        except StorageError as error:  # unlike most of its state, this may not go on from memory
            self._report(f"{error} The secure round is held back until then.")
            return None
        except FedPromptError as error:
            self._question = None
            self._report(f"It left the secure round. {error}")
            reason = str(error)[:MAX_TEXT]
            return Answer(attempt=question.attempt, step=question.step, declined=reason)
        self._question = None
        self.problem = None
        return None if question.step == "masked" else participant.answer(question.step)

    def _take_step(
        self, question: Question, start: Prompts, update: Transfer | None
    ) -> Participant:
        require_extra("secure", "A secure round")
        own = self._participant
        if question.step == "keys":
            noise = self._settings.own_noise
            return self._commit(Participant.joining(question, own, self._signer, noise))
        if own is None or not own.is_in(question):
            raise FedPromptError(f"It has no secrets for this round in {SECRETS}.")
        if question.step == "confirm":
            return self._commit(own.confirming(question))
        if question.step == "reveal":
            return self._commit(own.revealing(question))
        assert update is not None
        summands = Summands(self._bundle, start)
        layout = summands.layout
        tensors = summands.of(Update.decode(update.content, "Its update", self._bundle))
        if question.step == "shares":
            noises = [keys.noise for keys in question.roster]
            check_shared_noise(noises, threshold_of(len(noises)), self._settings)
            exponents = self._exponents(layout, tensors)
            return self._commit(own.sharing(question, update.name, exponents, self._signer))
        own = self._commit(own.masking(question))
        masked = own.masked(update.name, layout, tensors)
        self._masked = Transfer.of(
            masked.as_update(layout, start, self._device, own.attempt).encode()
        )
        return own

    def _exponents(self, layout: Layout, tensors: Tensors) -> Exponents:
        """Others see them. While its noise is not whole, they must not depend on its images."""
        if self._settings.privacy_shared_by > 1:
            largest = largest_summand(self._settings)
            tensors = {name: np.array(largest * tensor.any()) for name, tensor in tensors.items()}
        return layout.exponents(tensors)

    def _commit(self, participant: Participant) -> Participant:
        if participant is not self._participant:
            write_atomically(self._path, participant.encode())
            self._participant = participant
        if not participant.received:
            self._masked = None
        return participant

    def _stored(self) -> Participant | None:
        """Read the stored secrets. Lost ones can never be revealed, so it goes on without them."""
        try:
            return read_record(Participant, self._path)
        except FedPromptError:
            log.warning("%s cannot be read. Going on without it.", self._path)
            return None

    def _report(self, problem: str) -> None:
        self.problem = problem
        self._reminders.warn("", problem)
