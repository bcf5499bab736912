"""Finding the updates that make a server step fail, so that a round can go on without them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from fedprompt.core.errors import CancelledError
from fedprompt.core.prompts import Prompts, Update

UpdateFrom: TypeAlias = Callable[[str], Update]
Aggregate: TypeAlias = Callable[[Sequence[str], UpdateFrom], object]


def find_culprits(
    aggregate: Aggregate, start: Prompts, senders: Sequence[str], update_from: UpdateFrom
) -> list[str]:
    """The senders whose update fails even alone. None is blamed for a fault of the aggregator."""

    def works(group: Sequence[str], source: UpdateFrom) -> bool:
        try:
            aggregate(group, source)
        except CancelledError:
            raise
        except Exception:
            return False
        return True

    def unchanged(sender: str) -> Update:
        update = update_from(sender).expanded(start)
        tensors = {name: start.tensors.get(name, sent) for name, sent in update.tensors.items()}
        return Update(update.header, tensors)

    def aggregator_works() -> bool:
        """On an update that changes nothing. Two are tried, as one's prototypes may be at fault."""
        return any(works([sender], unchanged) for sender in senders[:2])

    def bisect(group: Sequence[str]) -> list[str]:
        if works(group, update_from):
            return []
        if len(group) == 1:
            return list(group)
        middle = len(group) // 2
        return bisect(group[:middle]) + bisect(group[middle:])

    if not aggregator_works():
        return []
    culprits = bisect(senders)
    if len(senders) > 1 and len(culprits) == len(senders):
        return []
    return culprits if culprits and aggregator_works() else []
