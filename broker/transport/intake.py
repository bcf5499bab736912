"""One round's updates on their way in: asked for, spooled to disk, checked, and made durable."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future

from fedprompt.broker.limits import TRANSFERS_PER_ROUND
from fedprompt.broker.storage.store import Inbox, Receipt
from fedprompt.broker.transport.pacing import Uploads
from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.mqtt.chunks import Chunk
from fedprompt.core.mqtt.messages import Offer


class Intake:
    def __init__(self, inbox: Inbox, workers: Executor, wake: Callable[[], None]) -> None:
        self.inbox, self._workers, self._wake = inbox, workers, wake
        self.uploads = Uploads()
        self.receipts = inbox.receipts()
        self._begun: Counter[str] = Counter()
        self._checking: set[str] = set()
        self._checked: deque[tuple[str, Future[Receipt]]] = deque()

    def offered(self, device: str, offer: Offer) -> None:
        """Raise the reason if the offer is refused."""
        if device in self._checking:
            return
        if offer.size > self.inbox.max_size:
            raise FedPromptError(
                f"The update has {offer.size:,} bytes. "
                f"This bundle's limit is {self.inbox.max_size:,}."
            )
        self._begun[device] += self.uploads.is_new(device, offer)
        if self._begun[device] > TRANSFERS_PER_ROUND:
            raise FedPromptError(
                f"{TRANSFERS_PER_ROUND} transfers of the update were damaged or abandoned, "
                "which is the limit for one round."
            )
        self.uploads.offered(device, offer)

    def restarted(self, device: str) -> None:
        self._begun.pop(device, None)

    def take(self, device: str, chunk: Chunk, now: float) -> None:
        """For a chunk that `uploads` needs."""
        self.inbox.spool(device, chunk)
        if self.uploads.received(device, chunk.index, now):
            self._checking.add(device)

            def done(result: Future[Receipt]) -> None:
                self._checked.append((device, result))
                self._wake()

            self._workers.submit(self.inbox.keep, device, chunk.size).add_done_callback(done)

    def outcomes(self) -> Iterator[tuple[str, Receipt | FedPromptError]]:
        """A damaged transfer has none: the device's next offer begins it again."""
        while self._checked:
            device, result = self._checked.popleft()
            self._checking.remove(device)
            try:
                self.receipts[device] = result.result()
            except DamagedError:
                continue
            except FedPromptError as error:
                self._begun[device] -= isinstance(error, StorageError)  # not the device's fault
                yield device, error
            else:
                yield device, self.receipts[device]
