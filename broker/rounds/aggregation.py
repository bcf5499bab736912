"""From a round's updates to the next prompts, for the aggregator and for simulations alike.

1. Contribution: the method turns each update into a weight and the tensors to average.
2. Reducer: FedAvg, or a robust rule, joins the contributions into one set of tensors.
3. Server step: the method turns those into the next global tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from fedprompt.core.bundle import Bundle
from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.prompts import Prompts, Update, backbone_shapes, check_tensors
from fedprompt.core.seeding import seeded_rng
from fedprompt.core.tensorfile import Tensors
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Averaging, Contribution, average
from fedprompt.methods.base import AggregationContext

if TYPE_CHECKING:
    from fedprompt.model.towers import Towers


def next_prompts(
    bundle: Bundle,
    latest: Prompts,
    senders: Iterable[str],
    update_from: Callable[[str], Update],
    *,
    rule: Averaging = Averaging(),  # noqa: B008 (frozen)
    towers: Towers | None = None,
    cancelled: Cancelled = never,
) -> Prompts:
    method = method_of(bundle)
    options = options_of(bundle, latest)
    ordered = sorted(senders)  # so that the order of arrival cannot change the result

    def updates() -> Iterator[Update]:
        for sender in with_progress(ordered, "Updates averaged", cancelled):
            yield update_from(sender).expanded(latest)

    # Prototypes travel one way only, and are left to the server step.
    averaged_names = sorted(latest.tensors.keys() & next(updates()).tensors.keys())

    def contribution(tensors: Tensors, samples: int) -> Contribution:
        return method.contribution(options, {n: tensors[n] for n in averaged_names}, samples)

    def contributions() -> Iterator[Contribution]:
        return (contribution(update.tensors, update.header.samples) for update in updates())

    unchanged = contribution(latest.tensors, samples=1).tensors
    averaged = average(rule, unchanged, contributions, len(ordered))
    context = AggregationContext(
        spec=bundle.spec,
        previous=latest.tensors,
        updates=updates,
        towers=lambda: towers or _load_towers(bundle),
        rng=seeded_rng("closing", latest.header.round),
        cancelled=cancelled,
    )
    result = latest.followed_by(method.server_step(options, context, averaged))
    shapes = bundle.spec.shapes | backbone_shapes(latest.tensors)
    check_tensors(result.tensors, shapes, f"The result of round {result.header.round}")
    return result


def _load_towers(bundle: Bundle) -> Towers:
    from fedprompt.model.towers import Towers

    return Towers.load(bundle)
