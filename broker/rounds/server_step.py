"""One attempt at closing a round, made in the background so that devices are still answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.rounds.culprits import UpdateFrom, find_culprits
from fedprompt.broker.storage.inbox import Inbox
from fedprompt.core.errors import CancelledError
from fedprompt.core.progress import Cancelled
from fedprompt.core.prompts import Prompts
from fedprompt.methods.averaging import Averaging


@dataclass(frozen=True)
class Failure:
    """Why a server step failed, and whose updates are to blame, if anyone's."""

    error: BaseException
    unreadable: list[str] = field(default_factory=list)  # damaged on the aggregator's disk
    culprits: list[str] = field(default_factory=list)


def run_server_step(
    inbox: Inbox, senders: Sequence[str], rule: Averaging, cancelled: Cancelled
) -> Prompts | Failure:
    def aggregate(group: Sequence[str], update_from: UpdateFrom) -> Prompts:
        return next_prompts(
            inbox.bundle, inbox.start, group, update_from, rule=rule, cancelled=cancelled
        )

    try:
        return aggregate(senders, inbox.update_from)
    except CancelledError:
        raise
    except Exception as error:
        readable = inbox.receipts()
        if unreadable := [sender for sender in senders if sender not in readable]:
            return Failure(error, unreadable=unreadable)
        culprits = find_culprits(aggregate, inbox.start, senders, inbox.update_from)
        return Failure(error, culprits=culprits)
