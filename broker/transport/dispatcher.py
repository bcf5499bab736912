"""What the aggregator sends: its greeting, directives and the global prompts."""

from fedprompt.broker.rounds.coordinator import Coordinator
from fedprompt.broker.transport.pacing import Downloads
from fedprompt.broker.transport.registry import DeviceRegistry
from fedprompt.core.mqtt.chunks import Transfer
from fedprompt.core.mqtt.link import Channel
from fedprompt.core.mqtt.messages import MAX_TEXT, Action, Directive, Hello, Request, digest_of
from fedprompt.core.mqtt.topics import Topics

_MAX_BACKLOG = 40  # unacknowledged messages, beyond which prompts would hold up directives


class Dispatcher:
    """Publishes the coordinator's state to devices."""

    def __init__(
        self, coordinator: Coordinator, registry: DeviceRegistry, link: Channel, topics: Topics
    ) -> None:
        self._coordinator = coordinator
        self._registry = registry
        self._link = link
        self._topics = topics
        self._downloads = Downloads()
        self.bytes_sent = 0

    @property
    def has_room(self) -> bool:
        """For messages that can wait."""
        return self._link.connected and self._link.backlog < _MAX_BACKLOG

    def greet(self) -> None:
        self._publish(self._topics.hello, Hello().encode())

    def direct(self, device: str, request: Request | None = None, refusal: str = "") -> None:
        """Tell a device how things stand, and what to do."""
        self._publish(self._topics.directive(device), self._directive(device, request, refusal))

    def answer(self, device: str, heard: str | None) -> None:
        """Direct a device, unless that would only repeat what it has heard."""
        directive = self._directive(device)
        if heard != digest_of(directive):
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
            endless=self._coordinator.round.rules.rounds is None,
            heartbeat_s=self._registry.heartbeat_s,
            refusal=refusal or (peer.refusal if peer else None),
            request=request,
        )
        return directive.encode()

    def broadcast_prompts(self) -> None:
        """New prompts, which end all downloads of the old."""
        self._downloads = Downloads()
        transfer = self._prompts()
        for index in transfer.indices:
            self._publish(self._topics.prompts, transfer.chunk(index))

    def queue_download(self, device: str, request: Request) -> None:
        transfer = self._prompts()
        if request.transfer == transfer.name:
            indices = [index for index in request.chunks if index in transfer.indices]
            self._downloads.requested(device, indices)

    def send_downloads(self) -> None:
        while self.has_room and (wanted := self._downloads.next()):
            device, index = wanted
            self._publish(self._topics.prompts_for(device), self._prompts().chunk(index))

    def _action_for(self, device: str) -> Action:
        if self._coordinator.round.run_is_over:
            return "done"
        return "tune" if self._coordinator.awaits(device) else "wait"

    def _prompts(self) -> Transfer:
        prompts = self._coordinator.inbox.start
        return Transfer(prompts.digest, prompts.content)

    def _publish(self, topic: str, payload: bytes) -> None:
        self.bytes_sent += len(payload)
        self._link.publish(topic, payload)
