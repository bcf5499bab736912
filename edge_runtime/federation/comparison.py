"""Comparing sets of prompts on the same held-out people, and deciding which one to serve."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.progress import Cancelled
from fedprompt.edge_runtime.federation.validation import Evidence, Validator
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.tensorfile import Tensors
from fedprompt.protocol.mqtt.messages import Gain

_TOLERATED_POINTS = 1.0
_STANDARD_ERRORS = 2.0
# Among few people, prompts that had learnt the others by heart scored 6 points up, and were worse.
_LEAN_OF_FEW_TRACKS = 10.0

# "no gain" is evidence against serving them here. "unknown" leaves it to other devices.
Outcome = Literal["passed", "refused", "no gain", "unknown"]


def margin_of(new: np.ndarray, old: np.ndarray) -> float:
    """The difference between two means that chance would seldom give on this many queries."""
    return float(_STANDARD_ERRORS * (new - old).std() / math.sqrt(len(new)))


def is_worse(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether the mean score drops by more than a point, and by more than chance."""
    return bool((old - new).mean() > max(_TOLERATED_POINTS, margin_of(new, old)))


def judge(new: np.ndarray, best: np.ndarray, untuned: np.ndarray, evidence: Evidence) -> Outcome:
    """Judge new scores by the best so far. Prompts learnt without labels must prove a gain."""
    if is_worse(new, best):
        return "refused"
    if evidence == "labels":
        return "passed"
    if evidence == "stand-ins":
        return "unknown"
    if new.mean() < best.mean():
        return "no gain"
    lean = _LEAN_OF_FEW_TRACKS if evidence == "few tracks" else 0
    return "passed" if is_worse(untuned, new - lean) else "unknown"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """What a device's held-out data says of a round's prompts."""

    serve: Prompts | None  # None for the bundle as exported
    here: Outcome  # of the candidate that suits this site best
    shared: Outcome  # of the fleet's prompts without the site's own part
    score: float
    score_to_beat: float
    gains: dict[str | None, Gain]  # of each set that was scored, by its digest


class Comparison:
    """Scores candidates against what is served and against the bundle as exported."""

    def __init__(self, model: Runner) -> None:
        self._model = model
        self._validator: Validator | None = None
        self._scores: dict[str | None, np.ndarray] = {}  # under that validator, by digest
        self._peak: np.ndarray | None = None  # of all that it passed, or small drops would add up
        self._last_passed: Prompts | None = None  # of the shared prompts
        self._rollbacks = ("", 0)

    def find(
        self,
        validator: Validator,
        served: Prompts | None,
        shared: Prompts,
        with_own: Prompts,
        local_state: Tensors | None,
        cancelled: Cancelled,
    ) -> Finding:
        """Decide between what is served, the fleet's prompts, and those with the own part."""
        self._forget_what_is_outdated(validator, shared)
        scores: dict[str | None, np.ndarray] = {}

        def score(prompts: Prompts | None) -> np.ndarray:
            digest = digest_of(prompts)
            if digest not in self._scores:
                own = None if prompts is served else local_state
                self._scores[digest] = validator(self._model.trying(prompts, own), cancelled)
            return scores.setdefault(digest, self._scores[digest])

        candidate = max(shared, with_own, key=lambda prompts: score(prompts).mean())
        try:
            untuned = score(None)
            has_baseline = True
        except FedPromptError:
            if not self._model.bundle.spec.classes:
                raise
            untuned = scores[None] = self._scores[None] = np.zeros_like(score(candidate))
            has_baseline = False  # a classifier whose head is in its prompts
        fallback = served
        if served and served.header.rollback:  # an operator's order stands until it is beaten
            best = score(served)
        else:
            rivals = [untuned, score(served), *([] if self._peak is None else [self._peak])]
            best = max(rivals, key=np.mean)
            if is_worse(score(served), untuned):
                fallback = None

        here = for_fleet = judge(score(candidate), best, untuned, validator.evidence)
        if with_own is not shared:
            earlier = max(untuned, score(self._last_passed), key=np.mean)
            for_fleet = judge(score(shared), earlier, untuned, validator.evidence)
        if here == "passed":
            self._peak = max(best, score(candidate), key=np.mean)
        if for_fleet == "passed":
            self._last_passed = shared
        self._scores = scores
        has_gains = has_baseline and validator.evidence != "stand-ins"
        return Finding(
            serve=candidate if here == "passed" else fallback,
            here=here,
            shared=for_fleet,
            score=float(score(candidate).mean()),
            score_to_beat=float(best.mean()),
            gains={digest: _gain(own, untuned) for digest, own in scores.items() if has_gains},
        )

    def _forget_what_is_outdated(self, validator: Validator, shared: Prompts) -> None:
        rollbacks = shared.header.run, shared.header.rollbacks
        if rollbacks != self._rollbacks:
            self._peak = self._last_passed = None
        if validator != self._validator or self._model.bundle.spec.classes:
            self._scores = {}  # a classifier's also depend on its local state
        if validator != self._validator:
            self._peak = None
        self._validator = validator
        self._rollbacks = rollbacks


def digest_of(prompts: Prompts | None) -> str | None:
    return prompts.digest if prompts and not prompts.is_bare else None


def _gain(tuned: np.ndarray, untuned: np.ndarray) -> Gain:
    return Gain(
        tuned=round(float(tuned.mean()), 1),
        untuned=round(float(untuned.mean()), 1),
        margin=round(margin_of(tuned, untuned), 1),
    )
