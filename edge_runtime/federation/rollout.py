"""Putting the fleet's prompts live, once this device or others have found them good.

A device scores each round's prompts on its held-out data, in the background, and its vote goes to
the aggregator. If it cannot tell, it keeps what it serves until the fleet's verdict is "passed",
and looks again as its data grows. Every check also scores what is served, and drops that if it
turns out worse than the bundle as exported.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import run_in_background
from fedprompt.core.progress import Cancelled
from fedprompt.core.seeding import stable_hash
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.federation.comparison import Comparison, Finding, digest_of
from fedprompt.edge_runtime.federation.validation import ValidatorSource
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.state_folder import SERVING, StateFolder
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of, options_of
from fedprompt.methods.own_part import with_own_part
from fedprompt.protocol.mqtt.messages import Check, Gain, Verdict, Vote

log = logging.getLogger(__name__)

FIRST_RECHECK_S = 60.0  # the pause doubles each time
_MAX_RECHECK_S = 3600.0


@dataclass
class _Candidate:
    """The fleet's newest prompts, and how far this device has got with them."""

    prompts: Prompts
    local_tensors: Tensors | None
    vote: Vote | None = "checking"
    awaits_verdict: bool = False
    check_at: float | None = 0.0
    pause_s: float = 0.0


@dataclass(frozen=True)
class _Validation:
    """A candidate that is being scored in the background."""

    candidate: _Candidate
    cancelled: threading.Event
    finding: Future[Finding | None]


class Rollout:
    """Validates new prompts in the background, and swaps them in on the client's thread.

    Without `validators`, it goes by `verdict_on` alone. Without either, it serves all prompts.
    """

    def __init__(
        self,
        model: Runner,
        folder: StateFolder,
        validators: ValidatorSource | None,
        verdict_on: Callable[[Prompts], Verdict] | None,
        wake: Callable[[], None],
        supervisor: Supervisor,
    ) -> None:
        self._model = model
        self._folder = folder
        self._validators = validators
        self._verdict_on = verdict_on
        self._wake = wake
        self._worker = supervisor.worker("checking prompts")
        self._pool = ThreadPoolExecutor(1, "checking", run_in_background)
        self._comparison = Comparison(model)
        self._validation: _Validation | None = None
        self._candidate: _Candidate | None = None
        self._served: Prompts | None = None
        self._gains: dict[str | None, Gain] = {}
        self.check: Check | None = None

    @property
    def held(self) -> Prompts | None:
        """The fleet's newest prompts, whether or not they are served."""
        return self._candidate.prompts if self._candidate else None

    @property
    def vote(self) -> Vote | None:
        """What this device says of the held prompts, or None if it checks none."""
        if not self._validators:
            return None
        return self._candidate.vote if self._candidate else "checking"

    @property
    def gain(self) -> Gain | None:
        """What is served, against the bundle as exported."""
        return self._gains.get(digest_of(self._served))

    @property
    def is_checking(self) -> bool:
        return bool(self._validation or (self._candidate and self.vote == "checking"))

    def restore(self, local_tensors: Tensors | None) -> None:
        """Serve the stored prompts at once, and check them again in the background."""
        load = partial(Prompts.load, bundle=self._model.bundle)
        try:
            held = self._folder.read(LATEST, load)
            self._served = self._folder.read(SERVING, load)
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start afresh, give another --state.") from error
        if self._served:
            self._model.load_prompts(self._served, local_tensors)
            log.info("Serving the stored %s", self._describe(self._served))
        if held:
            self._consider(held, local_tensors)

    def take(self, prompts: Prompts, local_tensors: Tensors | None) -> None:
        before = self.held
        if before and before.header.round and before.header.run != prompts.header.run:
            # If the aggregator lost its state, this may be the last copy of all that was learnt.
            name = f"replaced-{stable_hash(before.header.run):016x}.safetensors"
            self._folder.write(name, before.content)
            log.warning("The aggregator began a new run. The last run's prompts are in %s", name)
        self._folder.write(LATEST, prompts.content)
        self._consider(prompts, local_tensors)

    def advance(self) -> None:
        """Act on a validation that has ended, and on the fleet's verdict. It raises nothing."""
        if (validation := self._validation) and validation.finding.done():
            self._validation = None
            if not validation.cancelled.is_set():
                self._try(validation.candidate, partial(self._decide, validation))
        if not (candidate := self._candidate):
            return
        if candidate.awaits_verdict and self._worker.is_due:
            self._try(candidate, partial(self._follow_the_fleet, candidate))
        is_due = candidate.check_at is not None and time.monotonic() >= candidate.check_at
        if is_due and not self._validation and self._worker.is_due:
            self._try(candidate, partial(self._begin_validation, candidate))

    def close(self) -> None:
        self._cancel()
        self._pool.shutdown(cancel_futures=True)

    def _consider(self, prompts: Prompts, local_tensors: Tensors | None) -> None:
        self._candidate = candidate = _Candidate(prompts, local_tensors)
        if prompts.header.rollback or not self._validators:  # a rollback overrules the check
            self._cancel()
            candidate.vote = "undecided"
            candidate.check_at = None
            candidate.awaits_verdict = True
            self._try(candidate, partial(self._follow_the_fleet, candidate))

    def _try(self, candidate: _Candidate, action: Callable[[], None]) -> None:
        """After an error the old prompts stay live, and the action is tried again later."""
        try:
            action()
        except Exception as error:
            self._worker.failed(error)
            self.check = Check(round=candidate.prompts.header.round, passed=False)
            candidate.vote = "undecided"

    def _follow_the_fleet(self, candidate: _Candidate) -> None:
        prompts = candidate.prompts
        self._drop_if_withdrawn(candidate)
        if self._verdict_on is None or prompts.header.rollback:
            self._serve(with_own_part(prompts, candidate.local_tensors), candidate)
        elif (verdict := self._verdict_on(prompts)) == "passed" or self._change_nothing(prompts):
            self._serve(prompts, candidate)  # nobody has checked the own part
        elif verdict == "unchecked" and not self._validators:
            self._serve(with_own_part(prompts, candidate.local_tensors), candidate)
        else:
            return
        candidate.awaits_verdict = False
        self.check = None
        self._worker.recovered()

    def _change_nothing(self, prompts: Prompts) -> bool:
        """Whether they are a run's first, and as good as the bundle that is being served."""
        bundle = self._model.bundle
        is_faithful = bundle.spec.starter or method_of(bundle).starts_gently(
            options_of(bundle, prompts)
        )
        return bool(is_faithful and not prompts.header.round and not self._served)

    def _drop_if_withdrawn(self, candidate: _Candidate) -> None:
        """Return to the bundle as exported, after a rollback that this device was away for."""
        new = candidate.prompts.header
        if self._served and not new.rollback:
            served = self._served.header
            if new.rollbacks > (served.rollbacks if served.run == new.run else 0):
                self._serve(None, candidate)

    def _begin_validation(self, candidate: _Candidate) -> None:
        self._drop_if_withdrawn(candidate)
        candidate.awaits_verdict = False  # so that what is served stays as it is meanwhile
        cancelled = threading.Event()
        finding = self._pool.submit(self._find, candidate, self._served, cancelled.is_set)
        finding.add_done_callback(lambda _: self._wake())
        self._validation = _Validation(candidate, cancelled, finding)

    def _find(
        self, candidate: _Candidate, served: Prompts | None, cancelled: Cancelled
    ) -> Finding | None:
        if not (validator := self._validators and self._validators()):
            return None
        shared, local = candidate.prompts, candidate.local_tensors
        with_own = with_own_part(shared, local)
        return self._comparison.find(validator, served, shared, with_own, local, cancelled)

    def _decide(self, validation: _Validation) -> None:
        candidate = validation.candidate
        finding = validation.finding.result()
        here, shared = (finding.here, finding.shared) if finding else ("unknown", "unknown")
        if finding:
            self._act_on(finding, candidate)
        self._worker.recovered()
        candidate.vote = shared if shared in ("passed", "refused") else "undecided"
        candidate.awaits_verdict = here == "unknown" and shared in ("unknown", "passed")
        if here == "unknown" and not candidate.pause_s and candidate.prompts.header.round:
            log.info(
                "Round %d: this device cannot tell yet whether its prompts are better. "
                "It serves them if other devices pass them",
                candidate.prompts.header.round,
            )
        candidate.pause_s = min(2 * candidate.pause_s or FIRST_RECHECK_S, _MAX_RECHECK_S)
        candidate.check_at = None if here == "passed" else time.monotonic() + candidate.pause_s

    def _act_on(self, finding: Finding, candidate: _Candidate) -> None:
        number = candidate.prompts.header.round
        if self._served and finding.serve is None:
            log.warning(
                "The %s score worse on held-out data than the %s, and are dropped",
                self._describe(self._served),
                self._model.bundle.base,
            )
        self._serve(finding.serve, candidate)
        self._gains = finding.gains
        check = Check(round=number, passed=finding.here != "refused", score=finding.score)
        is_news = not self.check or (self.check.round, self.check.passed) != (number, check.passed)
        if is_news and finding.here in ("refused", "no gain"):
            log.log(
                logging.INFO if check.passed else logging.WARNING,
                "Round %d: its prompts score %.1f on held-out data, against %.1f. Keeping the %s",
                number,
                finding.score,
                finding.score_to_beat,
                self._describe(self._served),
            )
        self.check = check

    def _serve(self, prompts: Prompts | None, candidate: _Candidate) -> None:
        if (prompts and prompts.digest) == (self._served and self._served.digest):
            return
        self._model.load_prompts(prompts, candidate.local_tensors)
        self._served = prompts
        self._folder.write(SERVING, prompts.content if prompts else None)
        log.info("Serving the %s", self._describe(prompts))

    def _cancel(self) -> None:
        if self._validation:
            self._validation.cancelled.set()

    def _describe(self, prompts: Prompts | None) -> str:
        if prompts is None or prompts.is_bare:
            return self._model.bundle.base
        return f"prompts of round {prompts.header.round}"
