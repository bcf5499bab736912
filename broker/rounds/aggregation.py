"""From a round's updates to the next prompts, for the aggregator and for simulations alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from fedprompt.core.bundle import Bundle
from fedprompt.core.progress import Cancelled, never, with_progress
from fedprompt.core.prompts import Prompts, Update, backbone_shapes, check_tensors
from fedprompt.core.seeding import seeded_rng
from fedprompt.methods import method_of, options_of
from fedprompt.methods.averaging import Averaging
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
    def load_towers() -> Towers:
        from fedprompt.model.towers import Towers

        return towers or Towers.load(bundle)

    ordered = sorted(senders)  # so that the order of arrival cannot change the result

    def updates() -> Iterator[Update]:
        for sender in with_progress(ordered, "Updates averaged", cancelled):
            yield update_from(sender).expanded(latest)

    closing = AggregationContext(
        spec=bundle.spec,
        previous=latest.tensors,
        updates=updates,
        count=len(ordered),
        rule=rule,
        towers=load_towers,
        rng=seeded_rng("closing", latest.header.round),
        cancelled=cancelled,
    )
    result = latest.followed_by(method_of(bundle).aggregate(options_of(bundle, latest), closing))
    shapes = bundle.spec.shapes | backbone_shapes(latest.tensors)
    check_tensors(result.tensors, shapes, f"The result of round {result.header.round}")
    return result
