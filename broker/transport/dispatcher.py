"""What the aggregator sends: its greeting, directives, prompts and a secure round's questions."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedprompt.broker.rounds.coordinator import Coordinator
from fedprompt.broker.rounds.secure import SecureCoordinator
from fedprompt.broker.transport.pacing import Downloads, SendWindow
from fedprompt.broker.transport.registry import DeviceRegistry
from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Channel
from fedprompt.protocol.mqtt.messages import (
    MAX_TEXT,
    Action,
    Directive,
    Hello,
    Request,
    Status,
    Verdict,
    digest_of,
)
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.secure.messages import Answer, framed, unframed

_MAX_BACKLOG = 40  # unacknowledged messages, beyond which refusals would hold up directives
_MAX_NEWS_BACKLOG = 200  # and beyond which a large fleet's news would

CANNOT_MASK = (
    "This fleet runs secure rounds, and this device cannot mask its update. "
    "It still serves the fleet's prompts. To tune, it needs the 'secure' extra."
)

_FIRST_TIMEOUT_S = 8.0
_MAX_TIMEOUT_S = 64.0


class Dispatcher:
    """Publishes the coordinator's state to devices."""

    def __init__(
        self, coordinator: Coordinator, registry: DeviceRegistry, link: Channel, topics: Topics
    ) -> None:
        self._coordinator = coordinator
        self._registry = registry
        self._link = link
        self._topics = topics
        self.downloads = Downloads()
        self._window = SendWindow()
        self._untold: OrderedDict[str, None] = OrderedDict()  # a queue of devices
        self.bytes_sent = 0

    @property
    def has_room(self) -> bool:
        """For messages that can wait."""
        return self._link.connected and self._link.backlog < _MAX_BACKLOG

    @property
    def verdict(self) -> Verdict:
        """What the devices have found of the current prompts."""
        return self._coordinator.votes.verdict_on(self._coordinator.inbox.start.digest)

    def greet(self) -> None:
        self.downloads = Downloads()
        self._publish(self._topics.hello, Hello().encode())

    def direct(self, device: str, request: Request | None = None, refusal: str = "") -> None:
        """Tell a device how things stand, and what to do."""
        if device in self.downloads and not (request or refusal):
            return  # it is told after its chunks, or it would take those for lost
        self._publish(self._topics.directive(device), self._directive(device, request, refusal))

    def direct_in_turn(self, devices: Iterable[str]) -> None:
        """Direct these devices as the broker has room, in place of any that still wait."""
        self._untold = OrderedDict.fromkeys(devices)
        self.send_directives()

    def direct_also(self, devices: Iterable[str]) -> None:
        """Direct these devices too, after any that still wait."""
        self._untold.update(dict.fromkeys(devices))
        self.send_directives()

    def send_directives(self) -> None:
        while self._untold and self._link.connected and self._may_send_news():
            self.direct(self._untold.popitem(last=False)[0])

    def answer(self, device: str, heard: str | None) -> None:
        """Direct a device, unless that would only repeat what it has heard."""
        directive = self._directive(device)
        if heard != digest_of(directive) and device not in self.downloads:
            self._publish(self._topics.directive(device), directive)

    def _directive(self, device: str, request: Request | None = None, refusal: str = "") -> bytes:
        prompts = self._coordinator.inbox.start
        peer = self._registry.peers.get(device)
        directive = Directive(
            action=self._action_for(device),
            instance=peer.status.instance if peer and peer.online and peer.status else None,
            fingerprint=prompts.header.fingerprint,
            made_for=prompts.header.made_for[:MAX_TEXT],
            run=prompts.header.run,
            round=prompts.header.round,
            prompts=prompts.digest,
            size=len(prompts.content),
            stored=device in self._coordinator.round.answered,
            secure=self._coordinator.policy.secure,
            endless=self._coordinator.round.rules.rounds is None,
            verdict=self.verdict,
            deadline_s=self._coordinator.round.rules.deadline_s,
            heartbeat_s=self._registry.heartbeat_s,
            refusal=refusal or (peer.refusal if peer else None),
            request=request,
        )
        return directive.encode()

    def send(self, device: str, question: bytes) -> None:
        """Send a secure round's question, on a topic that every provisioned broker allows."""
        self._publish(self._topics.prompts_for(device), question)

    def broadcast_prompts(self) -> None:
        """Publish new prompts to all, which ends every download of the old."""
        self.downloads = Downloads()
        transfer = self._prompts()
        for index in transfer.indices:
            self._publish(self._topics.prompts, transfer.chunk(index), is_chunk=True)

    def queue_download(self, device: str, instance: str, request: Request) -> None:
        transfer = self._prompts()
        if request.transfer == transfer.name:
            indices = [index for index in request.chunks if index in transfer.indices]
            self.downloads.requested(device, instance, indices)

    def send_downloads(self, now: float) -> None:
        while self.downloads and self._link.connected and self._may_send_chunk(now):
            receivers, index = self.downloads.next(len(self._registry.peers), now)
            topic = self._topics.prompts_for(receivers[0])
            if len(receivers) > 1:
                topic = self._topics.prompts
                for device, status in self._registry.online().items():  # which may be asking now
                    self.downloads.note_sent(device, status.instance, index, now)
            self._publish(topic, self._prompts().chunk(index), is_chunk=True)
            for device in receivers:
                self.direct(device)

    def _may_send_news(self) -> bool:
        if self._link.backlog >= _MAX_NEWS_BACKLOG:
            self._link.wake_on_receipt()
        return self._link.backlog < _MAX_NEWS_BACKLOG

    def _may_send_chunk(self, now: float) -> bool:
        if self._window.has_room(self._link.backlog, now):
            return True
        self._link.wake_on_receipt()
        return self._window.has_room(self._link.backlog, now)  # one may just have come

    def _action_for(self, device: str) -> Action:
        if self._coordinator.round.run_is_over:
            return "done"
        return "tune" if self._coordinator.awaits(device) else "wait"

    def _prompts(self) -> Transfer:
        prompts = self._coordinator.inbox.start
        return Transfer(prompts.digest, prompts.content)

    def _publish(self, topic: str, payload: bytes, *, is_chunk: bool = False) -> None:
        self._window.published(is_chunk=is_chunk)
        self.bytes_sent += len(payload)
        self._link.publish(topic, payload)


@dataclass(frozen=True)
class _Asked:
    """When a device was last asked, and how long it then has."""

    at: float
    timeout_s: float


class SecureRelay:
    """Asks each device until it answers, less and less often."""

    def __init__(
        self,
        coordinator: SecureCoordinator,
        registry: DeviceRegistry,
        dispatcher: Dispatcher,
        refuse: Callable[[str, str], None],  # given a device and the reason
    ) -> None:
        self._coordinator = coordinator
        self._registry = registry
        self._dispatcher = dispatcher
        self._refuse = refuse
        self._attempt = coordinator.attempt
        self._asked: dict[str, _Asked] = {}

    def screened(self, device: str, status: Status) -> Status:
        """The status without what a secure round cannot use."""
        if status.heard is None:  # it has just connected or started, and may have lost the question
            self._asked.pop(device, None)
        offer = status.offer if self._coordinator.attempt.step == "masked" else None
        return status.model_copy(update={"tunes": status.tunes and status.masks, "offer": offer})

    def receive(self, device: str, payload: bytes) -> bool:
        """Return whether the answer was wanted."""
        answer = unframed(Answer, payload)
        try:
            return self._coordinator.take(device, answer)
        except FedPromptError as error:
            self._refuse(device, str(error))
            return False

    def ask(self, now: float) -> None:
        attempt = self._coordinator.attempt
        if attempt is not self._attempt:
            self._attempt = attempt
            self._asked = {}
        for device in sorted(self._coordinator.pending):
            peer = self._registry.peers.get(device)
            if not (peer and peer.online and peer.status):
                continue
            if attempt.step == "masked" and peer.status.offer:
                continue
            last = self._asked.get(device)
            if last and now - last.at < last.timeout_s:
                continue
            if not self._dispatcher.has_room:
                return
            timeout_s = min(2 * last.timeout_s, _MAX_TIMEOUT_S) if last else _FIRST_TIMEOUT_S
            self._asked[device] = _Asked(now, timeout_s)
            self._dispatcher.send(device, framed(attempt.question_for(device)))
