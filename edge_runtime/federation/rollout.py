"""Putting the fleet's prompts live, unless they are worse on this device's own data."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import run_in_background
from fedprompt.core.mqtt.messages import Check
from fedprompt.core.progress import Cancelled
from fedprompt.core.prompts import LATEST, Prompts
from fedprompt.core.seeding import stable_hash
from fedprompt.core.tensorfile import Tensors
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.state_folder import SERVING, StateFolder

log = logging.getLogger(__name__)

Validator: TypeAlias = Callable[
    [Runner, Cancelled], np.ndarray
]  # a score in percent for each query
ValidatorSource: TypeAlias = Callable[
    [], Validator | None
]  # the one for now: its data may change, or be lacking
_Scores: TypeAlias = tuple[np.ndarray, np.ndarray] | None  # of the new prompts, and those to beat

_TOLERATED_POINTS, _TOLERATED_ERRORS = 1.0, 2.0


def is_worse(new: np.ndarray, old: np.ndarray) -> bool:
    """By more than a point, and by more than chance would give on this many queries."""
    drops = old - new
    error = drops.std() / math.sqrt(len(drops))
    return bool(drops.mean() > max(_TOLERATED_POINTS, _TOLERATED_ERRORS * error))


class Rollout:
    """Checks run in the background. All else is for the session's thread."""

    def __init__(
        self,
        model: Runner,
        folder: StateFolder,
        validators: ValidatorSource | None,
        wake: Callable[[], None],
    ) -> None:
        self._model, self._folder, self._validators, self._wake = model, folder, validators, wake
        self._last_validator: Validator | None = None
        self._worker = ThreadPoolExecutor(1, "checking", run_in_background)
        self._job: tuple[Prompts, Tensors | None, threading.Event, Future[_Scores]] | None = None
        self._waiting: tuple[Prompts, Tensors | None] | None = None
        self._served: Prompts | None = None
        self._best: np.ndarray | None = None  # of all that were served, or small drops would add up
        self.held: Prompts | None = None
        self.check: Check | None = None
        self.problem: str | None = None

    @property
    def is_checking(self) -> bool:
        return bool(self._job or self._waiting)

    def restore(self, own: Tensors | None) -> None:
        load = partial(Prompts.load, bundle=self._model.bundle)
        try:
            self.held, self._served = (self._folder.read(name, load) for name in (LATEST, SERVING))
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start afresh, give another --state.") from error
        if self._served:
            self._model.load_prompts(self._served, own)
            log.info("Serving the stored %s", _describe(self._served))
        if self.held and not (self._served and self._served.digest == self.held.digest):
            self._consider(self.held, own)

    def take(self, prompts: Prompts, own: Tensors | None) -> None:
        """`own` are the local tensors that came of the same round, and go live with them."""
        before, self.held = self.held, prompts
        if before and before.header.round and before.header.run != prompts.header.run:
            # If the aggregator lost its state, this may be the last copy of all that was learnt.
            name = f"replaced-{stable_hash(before.header.run):016x}.safetensors"
            self._folder.write(name, before.content)
            log.warning("The aggregator began a new run. The last run's prompts are in %s", name)
        self._folder.write(LATEST, prompts.content)
        self._consider(prompts, own)

    def advance(self) -> None:
        if self._job and self._job[3].done():
            (prompts, own, cancelled, result), self._job = self._job, None
            if not cancelled.is_set():
                self._decide(prompts, own, result)
        if self._waiting and not self._job:
            (prompts, own), self._waiting, cancelled = self._waiting, None, threading.Event()
            if self._missed_a_rollback(prompts):
                self._go_live(None, own)
            result = self._worker.submit(self._score, prompts, own, self._best, cancelled.is_set)
            result.add_done_callback(lambda _: self._wake())
            self._job = prompts, own, cancelled, result

    def close(self) -> None:
        self._cancel()
        self._worker.shutdown(cancel_futures=True)

    def _consider(self, prompts: Prompts, own: Tensors | None) -> None:
        if self._validators and not prompts.header.rollback:
            self._waiting = prompts, own
        else:  # an operator's order overrules the check
            self._cancel()
            self._go_live(prompts, own)

    def _missed_a_rollback(self, prompts: Prompts) -> bool:
        """Then what is served was withdrawn, and the bare backbone is the one to beat."""
        served, new = self._served and self._served.header, prompts.header
        return bool(served and new.rollbacks > (served.rollbacks if served.run == new.run else 0))

    def _score(
        self, prompts: Prompts, own: Tensors | None, best: np.ndarray | None, cancelled: Cancelled
    ) -> _Scores:
        if not (validator := self._validators and self._validators()):
            return None
        new = validator(self._model.trying(prompts, own), cancelled)
        has_changed, self._last_validator = self._last_validator not in (None, validator), validator
        if best is None or best.shape != new.shape or has_changed:
            try:
                best = validator(self._model, cancelled)
            except FedPromptError:  # as for a classifier whose head is in the prompts that it lacks
                best = np.zeros_like(new)
        if has_changed:  # earlier scores no longer compare, so the backbone is the floor
            best = max(best, validator(self._model.trying(None), cancelled), key=np.mean)
        return new, best

    def _decide(self, prompts: Prompts, own: Tensors | None, result: Future[_Scores]) -> None:
        number = prompts.header.round
        try:
            scores = result.result()
        except FedPromptError as error:
            self.check, self.problem = Check(round=number, passed=False), str(error)
            log.warning("Round %d: keeping the old prompts, as the check failed. %s", number, error)
            return
        if scores is None:
            self._go_live(prompts, own)
            return
        new, best = scores
        if passed := not is_worse(new, best):
            self._go_live(prompts, own)
        else:
            log.warning(
                "Round %d: its prompts score %.1f on held-out data, against %.1f. Keeping the %s",
                *(number, new.mean(), best.mean(), _describe(self._served)),
            )
        self._best = max(best, new, key=np.mean) if passed else best
        self.check, self.problem = Check(round=number, passed=passed, score=new.mean()), None

    def _go_live(self, prompts: Prompts | None, own: Tensors | None) -> None:
        self._model.load_prompts(prompts, own)
        self._served, self._best, self.check = prompts, None, None
        self._folder.write(SERVING, prompts.content if prompts else None)
        log.info("Serving the %s", _describe(prompts))

    def _cancel(self) -> None:
        self._waiting = None
        if self._job:
            self._job[2].set()


def _describe(prompts: Prompts | None) -> str:
    if prompts is None or prompts.is_bare:
        return "bare backbone"
    return f"prompts of round {prompts.header.round}"
