"""The aggregator's side of the protocol: what it does with each message, and what it answers."""

import logging
from collections import Counter
from concurrent.futures import Executor

from fedprompt.broker.limits import ATTEMPTS, MESSAGES_PER_S, MUTED_S
from fedprompt.broker.rounds.coordinator import Coordinator
from fedprompt.broker.rounds.round import Round
from fedprompt.broker.rounds.secure import SecureCoordinator
from fedprompt.broker.storage.inbox import Receipt
from fedprompt.broker.transport.dispatcher import CANNOT_MASK, Dispatcher, SecureRelay
from fedprompt.broker.transport.intake import Intake
from fedprompt.broker.transport.registry import DeviceRegistry, Peer, Refusals
from fedprompt.core.errors import DamagedError, FedPromptError, StorageError
from fedprompt.core.workers import Incidents, Supervisor, describe
from fedprompt.protocol.mqtt.chunks import Chunk
from fedprompt.protocol.mqtt.link import Channel, Message
from fedprompt.protocol.mqtt.messages import MAX_TEXT, Status, decode_message
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.secure.messages import MAGIC

log = logging.getLogger(__name__)

_OTHER_BUNDLE = (
    "This device's bundle differs from the aggregator's. "
    "Copy the aggregator's bundle to it and restart."
)


class DeviceGateway:
    """Turns devices' messages into events for the coordinator, and answers them."""

    _invited: frozenset[str]  # who has been told so
    _pardoned_at: float

    def __init__(
        self,
        coordinator: Coordinator,
        link: Channel,
        topics: Topics,
        pool: Executor,
        supervisor: Supervisor,
    ) -> None:
        self._coordinator = coordinator
        self._link = link
        self._topics = topics
        self._pool = pool
        self._message_errors = Incidents(supervisor.worker("messages"))
        self._check_errors = Incidents(supervisor.worker("update checks"))
        policy = coordinator.policy
        self.registry = DeviceRegistry(policy.limits.max_devices, policy.rules.deadline_s)
        self.dispatcher = Dispatcher(coordinator, self.registry, link, topics)
        self.refusals = Refusals()
        self.bytes_received = 0
        self._secure = None
        if isinstance(coordinator, SecureCoordinator):
            self._secure = SecureRelay(coordinator, self.registry, self.dispatcher, self._refuse)
        self._begin_round()

    def greet(self) -> None:
        """Ask every device for its status after connecting, as messages may have been lost."""
        self.registry.reconnected()
        self._intake.uploads.release_all()
        self.dispatcher.greet()

    def receive(self, message: Message, now: float) -> None:
        """Handle a message. One that fails is dropped, and its device will repeat it."""
        self.bytes_received += len(message.payload)
        device = None
        try:
            device, is_status = self._topics.sender(message.topic)
            self._on_message(device, message, now, is_status=is_status)
        except FedPromptError as error:
            self.refusals.note(None, f"Ignored a message on {message.topic[:200]!r}. {error}")
        except Exception as error:
            self._on_error(self._message_errors, device, error, now)

    def acknowledge_updates(self, now: float) -> None:
        """Acknowledge the updates that have reached the disk, and refuse the bad ones."""
        if not self._coordinator.accepts_updates:
            return
        for device, outcome in self._intake.finished_checks():
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                self._acknowledge(device, outcome, now)
            except DamagedError:
                pass  # on its way here, so the device's next offer begins it again
            except StorageError as error:
                self._intake.refund_transfer(device)
                self._coordinator.disk.failed(error, now)
            except FedPromptError as error:
                self._refuse(device, str(error))
            except Exception as error:
                self._on_error(self._check_errors, device, error, now)

    def announce(self, now: float) -> None:
        """Tell the devices what the coordinator has decided since the last call."""
        coordinator = self._coordinator
        if self._intake.inbox is not coordinator.inbox:
            self._begin_round()
            self._hand_out_prompts(now)
        elif coordinator.round.invited is not self._invited:
            newly_invited = coordinator.round.invited - self._invited
            self._invited = coordinator.round.invited
            for device in sorted(newly_invited):
                self.dispatcher.direct(device)
        while coordinator.lost_updates:
            device = coordinator.lost_updates.popleft()
            self._pardon(device)
            self._tell(device, "Its update was damaged on the aggregator, and is needed again.")
        if self._secure:
            self._secure.ask(now)

    def pace(self, now: float) -> None:
        """Ask for chunks of updates, and send chunks of prompts, as the broker has room."""
        if not self._link.connected:
            return
        if self._coordinator.accepts_updates and self._coordinator.disk.may_write(now):
            for device, request in self._intake.uploads.requests(now):
                self.dispatcher.direct(device, request)
        self.dispatcher.send_downloads(now)
        self.dispatcher.send_directives()

    def tidy(self, now: float) -> None:
        """Give up on what has gone quiet."""
        self._message_errors.expire(now)
        self._check_errors.expire(now)
        for device in self.registry.silent(now):
            self._coordinator.apply(Round.lose, device)
            self._mark_offline(device, "went silent")
        for device in self.registry.forget_absent(now):
            self._coordinator.votes.forget(device)
        self._intake.uploads.review(now)
        self.dispatcher.downloads.forget_sent(before=now - self._intake.uploads.timeout_s)
        state = self._coordinator.round
        if state.is_stuck(now) and now - self._pardoned_at >= state.rules.deadline_s:
            self._pardoned_at = now
            for device in sorted(state.refused):  # or the round could never close
                self._pardon(device)
                self.dispatcher.direct(device)

    def without_the_result(self) -> list[str]:
        """List the devices that still need the last round's prompts, or are checking them."""
        online = self.registry.online()
        digest = self._intake.inbox.start.digest
        # A device that tunes confirms by leaving, or by saying that it no longer does.
        waiting = {
            device
            for device, status in online.items()
            if status.tunes or status.holds != digest or status.vote == "checking"
        }
        closed = self._coordinator.closed
        contributors = closed.answered & closed.invited if closed else frozenset()
        return sorted(waiting | (contributors - online.keys() - self._departed))

    def _begin_round(self) -> None:
        self._intake = Intake(self._coordinator.inbox, self._pool, self._link.wake)
        self._invited = self._coordinator.round.invited
        self._departed: set[str] = set()  # said goodbye since these prompts came out
        self._errors_by_device: Counter[str] = Counter()
        self._pardoned_at = float("-inf")

    def _hand_out_prompts(self, now: float) -> None:
        self.dispatcher.broadcast_prompts()
        closed = self._coordinator.closed
        for device, peer in self.registry.peers.items():
            if not peer.is_muted(now):
                peer.refusal = None
            if closed and device in closed.awaited:
                peer.refusal = f"Round {closed.number} closed at its deadline, without this update."
                self.refusals.note(device, peer.refusal)
        invited = self._coordinator.round.invited
        online = self.registry.online()
        self.dispatcher.direct_in_turn(sorted(online, key=lambda device: device not in invited))

    def _on_message(self, device: str, message: Message, now: float, *, is_status: bool) -> None:
        if (peer := self.registry.peer(device, now)) is None:
            self._turn_away(device)
            return
        peer.bytes_received += len(message.payload)
        if peer.is_muted(now) or (is_status and self._mute_if_flooding(device, peer, now)):
            return
        try:
            if is_status:
                self._on_status(device, peer, decode_message(Status, message.payload), now)
            elif self._secure and message.payload.startswith(MAGIC):
                if not self._secure.receive(device, message.payload):
                    self._mute_if_flooding(device, peer, now)
            else:
                self._on_chunk(device, peer, message.payload, now)
        except StorageError as error:
            self._coordinator.disk.failed(error, now)
        except FedPromptError as error:
            if is_status or not self._mute_if_flooding(device, peer, now):
                self._tell(device, f"Ignored a message on {message.topic!r}. {error}")

    def _on_status(self, device: str, peer: Peer, status: Status, now: float) -> None:
        if peer.online and peer.is_other_instance(status):
            if status.presence != "online":
                return
            if peer.confirmed:
                if status.request:
                    self.dispatcher.queue_download(device, status.instance, status.request)
                self._tell(device, "Two devices use this id. Only the first takes part.")
                return
        peer.heard_at = now
        if status.presence == "lost":
            self._coordinator.apply(Round.lose, device)
            self._mark_offline(device, "lost its connection")
        elif status.presence == "left":
            self._departed.add(device)
            self._coordinator.apply(Round.leave, device)
            self._mark_offline(device, "left")
        elif status.fingerprint != self._intake.inbox.start.header.fingerprint:
            self._tell(device, _OTHER_BUNDLE)
        else:
            self._on_heartbeat(device, peer, status)

    def _on_heartbeat(self, device: str, peer: Peer, status: Status) -> None:
        if not peer.online:
            log.info("%s joined%s", device, "" if status.tunes else ", to serve only")
        if peer.status is None or peer.is_other_instance(status):
            self._pardon(device)  # it has restarted, and its settings may have been mended
            peer.refusal = None
        if self._secure:
            if status.tunes and not status.masks and peer.refusal != CANNOT_MASK:
                peer.refusal = CANNOT_MASK
                self.refusals.note(device, CANNOT_MASK)
            status = self._secure.screened(device, status)
        peer.status = status
        peer.online = True
        peer.confirmed = True
        self._count_vote(device, status)
        if status.tunes:
            self._coordinator.arrive(device)
        else:
            self._coordinator.apply(Round.leave, device)
        if status.request:
            self.dispatcher.queue_download(device, status.instance, status.request)
        offer = status.offer
        is_current = offer is not None and offer.tuned_from == self._intake.inbox.start.digest
        if offer and is_current and self._coordinator.awaits(device):
            try:
                self._intake.offered(device, offer, peer.heard_at)
            except FedPromptError as error:
                self._refuse(device, str(error))
                return
        self.dispatcher.answer(device, status.heard)

    def _count_vote(self, device: str, status: Status) -> None:
        votes = self._coordinator.votes
        votes.note(device, status)
        if votes.record(self._intake.inbox.start.digest):
            online = self.registry.online()
            self.dispatcher.direct_also(
                name for name, own in online.items() if own.vote in (None, "undecided")
            )

    def _on_chunk(self, device: str, peer: Peer, payload: bytes, now: float) -> None:
        chunk = Chunk.read(payload, self._intake.inbox.max_size)
        if self._coordinator.accepts_updates and self._intake.uploads.needs(device, chunk):
            peer.heard_at = now  # its heartbeats may be queued behind its upload
            self._intake.take(device, chunk, now)
        else:
            self._mute_if_flooding(device, peer, now)

    def _on_error(
        self, incidents: Incidents, device: str | None, error: BaseException, now: float
    ) -> None:
        """Its next heartbeat tries again, but a round does not wait for it to fail for ever."""
        incidents.note(error, now)
        if device not in self.registry.peers:
            return
        self._errors_by_device[device] += 1
        if self._errors_by_device[device] >= ATTEMPTS and self._coordinator.awaits(device):
            self._refuse(device, f"The aggregator failed on what it sent. {describe(error)}")

    def _acknowledge(self, device: str, receipt: Receipt, now: float) -> None:
        self._coordinator.count(device, receipt, now)
        if peer := self.registry.peers.get(device):
            peer.refusal = None
        origin = "masked" if self._secure else f"from {receipt.samples:,} samples"
        sent = f"{receipt.size:,} bytes, {origin}"
        log.info("Round %d: %s sent %s", self._coordinator.round.number, device, sent)
        self.dispatcher.direct(device)

    def _refuse(self, device: str, reason: str) -> None:
        self._coordinator.apply(Round.refuse, device)
        self._intake.uploads.drop(device)
        self._tell(device, reason)

    def _pardon(self, device: str) -> None:
        self._coordinator.apply(Round.pardon, device)
        self._intake.reset_transfer_count(device)
        self._errors_by_device.pop(device, None)

    def _mute_if_flooding(self, device: str, peer: Peer, now: float) -> bool:
        """Count one message that was not asked for. Return whether it was one too many."""
        peer.count_message(now)
        if not peer.is_muted(now):
            return False
        self._coordinator.apply(Round.leave, device)
        self._mark_offline(device, "is muted")
        limit = f"It sent more than {MESSAGES_PER_S} messages a second"
        self._tell(device, f"{limit}, and is ignored for {MUTED_S:.0f} s.")
        return True

    def _turn_away(self, device: str) -> None:
        reason = f"The fleet is full: --max-devices is {self.registry.limit:,}."
        self.refusals.note(None, reason)
        if self.dispatcher.has_room:
            self.dispatcher.direct(device, refusal=reason)

    def _mark_offline(self, device: str, what_happened: str) -> None:
        peer = self.registry.peers[device]
        self._intake.uploads.release(device)
        self.dispatcher.downloads.drop(device)
        if peer.online:
            log.info("%s %s", device, what_happened)
        peer.online = False

    def _tell(self, device: str, reason: str) -> None:
        reason = reason[:MAX_TEXT].encode(errors="replace").decode()  # it may quote the device
        if peer := self.registry.peers.get(device):
            peer.refusal = reason
        self.refusals.note(device, reason)
        self.dispatcher.direct(device)
