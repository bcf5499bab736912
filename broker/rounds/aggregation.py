"""From a round's updates to the next prompts, for the aggregator and for simulations alike.

1. Contribution: the method turns each update into a weight and the tensors to average.
2. Reducer: FedAvg, or a robust rule, joins the contributions into one set of tensors.
3. Server step: the method turns those into the next global tensors.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING

from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.workers import Batches
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, Update, backbone_shapes, check_tensors
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Averaging, Contribution, WeightedMean, average
from fedprompt.methods.base import AggregationContext, Method

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers

log = logging.getLogger(__name__)

_PROGRESS = "Updates averaged"


class RunningMean:
    """Steps 1 and 2 under FedAvg, which takes updates one at a time and in any order."""

    def __init__(self, bundle: Bundle, latest: Prompts) -> None:
        self._method = method_of(bundle)
        self._options = options_of(bundle, latest)
        self._latest = latest
        self._mean = WeightedMean()
        self.senders: set[str] = set()

    def add(self, sender: str, update: Update) -> None:
        expanded = update.expanded(self._latest)
        self._mean.add(_contribution(self._method, self._options, self._latest, expanded))
        self.senders.add(sender)

    def finish(self) -> Tensors:
        return self._mean.finish()


def next_prompts(
    bundle: Bundle,
    latest: Prompts,
    senders: Iterable[str],
    update_from: Callable[[str], Update],
    *,
    rule: Averaging = Averaging(),  # noqa: B008 (frozen)
    begun: RunningMean | None = None,  # of some of these senders, and of no others
    towers: Towers | None = None,
    cancelled: Cancelled = never,
) -> Prompts:
    method = method_of(bundle)
    options = options_of(bundle, latest)
    ordered = sorted(senders)  # so that the order of arrival cannot change the result

    def updates() -> Iterator[Update]:
        for sender in with_progress(ordered, _PROGRESS, cancelled):
            yield update_from(sender).expanded(latest)

    if rule.aggregation == "mean":
        mean = begun or RunningMean(bundle, latest)
        missing = [sender for sender in ordered if sender not in mean.senders]
        for sender in with_progress(missing, _PROGRESS, cancelled):
            mean.add(sender, update_from(sender))
        averaged = mean.finish()
    else:
        contribution = partial(_contribution, method, options, latest)
        first = next(updates())
        as_it_was = {name: latest.tensors.get(name, t) for name, t in first.tensors.items()}
        unchanged = contribution(Update(first.header, as_it_was)).tensors
        averaged = average(rule, unchanged, lambda: map(contribution, updates()), len(ordered))

    def totals() -> Tensors:
        sums: Tensors = {}
        for update in updates():
            for name, tensor in method.totalled(bundle.spec, update.tensors).items():
                sums[name] = sums.get(name, 0) + tensor
        return sums

    return prompts_after(
        bundle, latest, averaged, totals=totals, updates=updates, towers=towers, cancelled=cancelled
    )


def prompts_after(
    bundle: Bundle,
    latest: Prompts,
    averaged: Tensors,
    *,
    totals: Callable[[], Tensors],
    updates: Callable[[], Iterable[Update]] = tuple,  # a secure round has none
    towers: Towers | None = None,
    cancelled: Cancelled = never,
) -> Prompts:
    """Run the method's server step on the average, and return the next prompts."""
    context = AggregationContext(
        spec=bundle.spec,
        previous=latest.tensors,
        updates=updates,
        totals=totals,
        towers=lambda: towers or _load_towers(bundle),
        rng=seeded_rng("closing", latest.header.round),
        cancelled=cancelled,
    )
    options = options_of(bundle, latest)
    result = latest.followed_by(method_of(bundle).server_step(options, context, averaged))
    shapes = bundle.spec.shapes | backbone_shapes(latest.tensors)
    check_tensors(result.tensors, shapes, f"The result of round {result.header.round}")
    return result


def _contribution(method: Method, options: Record, latest: Prompts, update: Update) -> Contribution:
    # Prototypes travel one way only, and are left to the server step.
    names = sorted(latest.tensors.keys() & update.tensors.keys())
    tensors = {name: update.tensors[name] for name in names}
    return method.contribution(options, tensors, update.header.samples)


def _load_towers(bundle: Bundle) -> Towers:
    from fedprompt.model.towers import Towers

    return Towers.load(bundle)


class Folding:
    """Keeps a round's running mean in the background. It only saves time: the disk has it all."""

    def __init__(
        self,
        bundle: Bundle,
        start: Prompts,
        update_from: Callable[[str], Update],
        pool: Executor,
        cancelled: Cancelled,
    ) -> None:
        self._update_from = update_from
        self._cancelled = cancelled
        self._batches = Batches(pool, self._fold)
        self._lock = threading.Lock()
        self._mean: RunningMean | None = RunningMean(bundle, start)

    def add(self, device: str) -> None:
        """Queue an update that counts, to be folded in."""
        self._batches.add(device)

    def finish(self) -> RunningMean | None:
        """Stop, and give up the mean so far. After an error, or a second time, there is none."""
        with self._lock:
            mean = self._mean
            self._mean = None
        return mean

    def _fold(self, devices: list[str]) -> None:
        for device in devices:
            with self._lock:
                if self._mean is None or self._cancelled():
                    return
                try:
                    self._mean.add(device, self._update_from(device))
                except Exception:  # closing starts afresh, and reports it if it lasts
                    log.debug("Could not fold in the update of %s", device, exc_info=True)
                    self._mean = None
