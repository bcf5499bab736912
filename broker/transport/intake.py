"""One round's updates on their way in: asked for, spooled to disk, checked, and made durable."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

from fedprompt.broker.limits import TRANSFERS_PER_ROUND
from fedprompt.broker.storage.inbox import Inbox, Receipt
from fedprompt.broker.transport.pacing import Uploads
from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Batches
from fedprompt.protocol.mqtt.chunks import Chunk
from fedprompt.protocol.mqtt.messages import Offer


class Intake:
    """Gathers one round's uploads, and has them checked and then synced in groups, on the pool."""

    def __init__(self, inbox: Inbox, pool: Executor, wake: Callable[[], None]) -> None:
        self.inbox = inbox
        self._pool = pool
        self._wake = wake
        self.uploads = Uploads()
        self._transfers_begun: Counter[str] = Counter()
        self._checking: set[str] = set()
        self._to_keep = Batches(pool, self._keep)
        self._checked: deque[tuple[str, Receipt | Exception]] = deque()

    def offered(self, device: str, offer: Offer, now: float) -> None:
        """Raise the reason if the offer is refused."""
        if device in self._checking:
            return
        if offer.size > self.inbox.max_size:
            raise FedPromptError(
                f"The update has {offer.size:,} bytes. "
                f"This bundle's limit is {self.inbox.max_size:,}."
            )
        if self.uploads.is_new(device, offer):
            self._transfers_begun[device] += 1
        if self._transfers_begun[device] > TRANSFERS_PER_ROUND:
            raise FedPromptError(
                f"{TRANSFERS_PER_ROUND} transfers of the update were damaged or abandoned, "
                "which is the limit for one round."
            )
        self.uploads.offered(device, offer, now)

    def refund_transfer(self, device: str) -> None:
        """Stop counting a transfer that failed through no fault of the device."""
        self._transfers_begun[device] -= 1

    def reset_transfer_count(self, device: str) -> None:
        self._transfers_begun.pop(device, None)

    def take(self, device: str, chunk: Chunk, now: float) -> None:
        """Store a chunk that `uploads` needs, and check the update once it is whole."""
        self.inbox.spool(device, chunk)
        if not self.uploads.received(device, chunk.index, now):
            return
        self._pool.submit(self._check, device, chunk.size)
        self._checking.add(device)

    def finished_checks(self) -> Iterator[tuple[str, Receipt | Exception]]:
        """Yield each device whose update is now on disk, or has failed, with the outcome."""
        while self._checked:
            device, outcome = self._checked.popleft()
            self._checking.discard(device)
            yield device, outcome

    def _check(self, device: str, size: int) -> None:
        try:
            self._to_keep.add((device, self.inbox.check(device, size)))
        except Exception as error:
            self._finish(device, error)

    def _keep(self, group: list[tuple[str, Receipt]]) -> None:
        failure = None
        try:
            self.inbox.keep([device for device, _ in group])
        except Exception as error:
            failure = error
        for device, receipt in group:
            self._finish(device, failure or receipt)

    def _finish(self, device: str, outcome: Receipt | Exception) -> None:
        self._checked.append((device, outcome))
        self._wake()
