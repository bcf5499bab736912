"""What the aggregator sends: its greeting, directives and the global prompts."""

from collections import OrderedDict
from collections.abc import Iterable

from fedprompt.broker.rounds.coordinator import Coordinator
from fedprompt.broker.transport.pacing import Downloads, SendWindow
from fedprompt.broker.transport.registry import DeviceRegistry
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Channel
from fedprompt.protocol.mqtt.messages import MAX_TEXT, Action, Directive, Hello, Request, digest_of
from fedprompt.protocol.mqtt.topics import Topics

_MAX_BACKLOG = 40  # unacknowledged messages, beyond which refusals would hold up directives
_MAX_NEWS_BACKLOG = 200  # and beyond which a large fleet's news would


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
