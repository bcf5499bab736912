"""Putting the fleet's prompts live, unless they are worse on this device's own data."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import run_in_background
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.federation.validation import Validator, ValidatorSource
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.state_folder import SERVING, StateFolder
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.protocol.mqtt.messages import Check

log = logging.getLogger(__name__)

_TOLERATED_POINTS = 1.0
_TOLERATED_STANDARD_ERRORS = 2.0

_Scores: TypeAlias = tuple[np.ndarray, np.ndarray] | None  # of the new prompts, and those to beat


def is_worse(new: np.ndarray, old: np.ndarray) -> bool:
    """By more than a point, and by more than chance would give on this many queries."""
    drops = old - new
    error = drops.std() / math.sqrt(len(drops))
    return bool(drops.mean() > max(_TOLERATED_POINTS, _TOLERATED_STANDARD_ERRORS * error))


@dataclass(frozen=True)
class _Candidate:
    """Prompts that are not live yet, with the local tensors that came of the same round."""

    prompts: Prompts
    local_tensors: Tensors | None
    has_failed: bool = False


@dataclass(frozen=True)
class _Validation:
    """A candidate that is being scored in the background."""

    candidate: _Candidate
    cancelled: threading.Event
    scores: Future[_Scores]


class Rollout:
    """Validates new prompts in the background, and swaps them in on the client's thread."""

    def __init__(
        self,
        model: Runner,
        folder: StateFolder,
        validators: ValidatorSource | None,
        wake: Callable[[], None],
        supervisor: Supervisor,
    ) -> None:
        self._model = model
        self._folder = folder
        self._validators = validators
        self._wake = wake
        self._worker = supervisor.worker("checking prompts")
        self._pool = ThreadPoolExecutor(1, "checking", run_in_background)
        self._last_validator: Validator | None = None
        self._validation: _Validation | None = None
        self._waiting: _Candidate | None = None
        self._served: Prompts | None = None
        self._best: np.ndarray | None = None  # of all that were served, or small drops would add up
        self.held: Prompts | None = None
        self.check: Check | None = None

    @property
    def is_checking(self) -> bool:
        return bool(self._validation or (self._waiting and not self._waiting.has_failed))

    def restore(self, local_tensors: Tensors | None) -> None:
        load = partial(Prompts.load, bundle=self._model.bundle)
        try:
            self.held = self._folder.read(LATEST, load)
            self._served = self._folder.read(SERVING, load)
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start afresh, give another --state.") from error
        if self._served:
            self._model.load_prompts(self._served, local_tensors)
            log.info("Serving the stored %s", self._describe(self._served))
        if self.held and not (self._served and self._served.digest == self.held.digest):
            self._consider(_Candidate(self.held, local_tensors))

    def take(self, prompts: Prompts, local_tensors: Tensors | None) -> None:
        before = self.held
        self.held = prompts
        if before and before.header.round and before.header.run != prompts.header.run:
            # If the aggregator lost its state, this may be the last copy of all that was learnt.
            name = f"replaced-{stable_hash(before.header.run):016x}.safetensors"
            self._folder.write(name, before.content)
            log.warning("The aggregator began a new run. The last run's prompts are in %s", name)
        self._folder.write(LATEST, prompts.content)
        self._consider(_Candidate(prompts, local_tensors))

    def advance(self) -> None:
        """Act on a validation that has ended, and begin the next. It raises nothing."""
        if (validation := self._validation) and validation.scores.done():
            self._validation = None
            if not validation.cancelled.is_set():
                self._try(validation.candidate, partial(self._decide, validation))
        candidate = self._waiting
        if not candidate or (candidate.has_failed and not self._worker.is_due):
            return
        if not self._needs_validation(candidate):
            self._waiting = None
            self._try(candidate, partial(self._go_live, candidate.prompts, candidate.local_tensors))
        elif not self._validation:
            self._waiting = None
            self._try(candidate, partial(self._begin_validation, candidate))

    def close(self) -> None:
        self._cancel()
        self._pool.shutdown(cancel_futures=True)

    def _needs_validation(self, candidate: _Candidate) -> bool:
        """An operator's rollback overrules the check."""
        return bool(self._validators and not candidate.prompts.header.rollback)

    def _consider(self, candidate: _Candidate) -> None:
        if self._needs_validation(candidate):
            self._waiting = candidate
        else:
            self._cancel()
            self._waiting = candidate
            self.advance()

    def _try(self, candidate: _Candidate, action: Callable[[], None]) -> None:
        """After an error the old prompts stay live, and the newest candidate is tried later."""
        try:
            action()
        except Exception as error:
            self._worker.failed(error)
            self.check = Check(round=candidate.prompts.header.round, passed=False)
            self._waiting = self._waiting or replace(candidate, has_failed=True)

    def _begin_validation(self, candidate: _Candidate) -> None:
        if self._missed_a_rollback(candidate.prompts):
            self._go_live(None, candidate.local_tensors)
        cancelled = threading.Event()
        scores = self._pool.submit(self._score, candidate, self._best, cancelled.is_set)
        scores.add_done_callback(lambda _: self._wake())
        self._validation = _Validation(candidate, cancelled, scores)

    def _missed_a_rollback(self, prompts: Prompts) -> bool:
        """Then what is served was withdrawn, and the bundle as exported is the one to beat."""
        if not self._served:
            return False
        served = self._served.header
        new = prompts.header
        return new.rollbacks > (served.rollbacks if served.run == new.run else 0)

    def _score(
        self, candidate: _Candidate, best: np.ndarray | None, cancelled: Cancelled
    ) -> _Scores:
        if not (validator := self._validators and self._validators()):
            return None
        new = validator(self._model.trying(candidate.prompts, candidate.local_tensors), cancelled)
        has_changed = validator != self._last_validator  # then earlier scores do not compare
        if best is None or best.shape != new.shape or has_changed:
            rivals = [self._model]
            if has_changed and self._model.prompts:  # or small losses could add up to below it
                rivals.append(self._model.trying(None))
            scores = (_score_of_rival(validator, rival, cancelled) for rival in rivals)
            best = max((np.zeros_like(new) if s is None else s for s in scores), key=np.mean)
        self._last_validator = validator
        return new, best

    def _decide(self, validation: _Validation) -> None:
        prompts = validation.candidate.prompts
        local_tensors = validation.candidate.local_tensors
        if (scores := validation.scores.result()) is None:
            self._go_live(prompts, local_tensors)
            return
        new, best = scores
        if passed := not is_worse(new, best):
            self._go_live(prompts, local_tensors)
        else:
            self._worker.recovered()
            log.warning(
                "Round %d: its prompts score %.1f on held-out data, against %.1f. Keeping the %s",
                prompts.header.round,
                new.mean(),
                best.mean(),
                self._describe(self._served),
            )
        self._best = max(best, new, key=np.mean) if passed else best
        self.check = Check(round=prompts.header.round, passed=passed, score=new.mean())

    def _go_live(self, prompts: Prompts | None, local_tensors: Tensors | None) -> None:
        self._model.load_prompts(prompts, local_tensors)
        self._served = prompts
        self._best = None
        self.check = None
        self._folder.write(SERVING, prompts.content if prompts else None)
        self._worker.recovered()
        log.info("Serving the %s", self._describe(prompts))

    def _cancel(self) -> None:
        self._waiting = None
        if self._validation:
            self._validation.cancelled.set()

    def _describe(self, prompts: Prompts | None) -> str:
        if prompts is None or prompts.is_bare:
            return self._model.bundle.base
        return f"prompts of round {prompts.header.round}"


def _score_of_rival(validator: Validator, model: Runner, cancelled: Cancelled) -> np.ndarray | None:
    """None for a classifier whose head is in the prompts that it lacks."""
    try:
        return validator(model, cancelled)
    except FedPromptError:
        if model.prompts or not model.bundle.spec.classes:
            raise
        return None
