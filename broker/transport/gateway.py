"""The aggregator's side of the protocol: what it does with each message, and what it answers."""

import logging
from concurrent.futures import Executor
from dataclasses import replace

from fedprompt.broker.limits import MESSAGES_PER_S, MUTED_S, Limits
from fedprompt.broker.monitoring.refusals import Refusals
from fedprompt.broker.rounds.round import Round, Rules
from fedprompt.broker.storage.disk import Disk
from fedprompt.broker.storage.store import Receipt, Store
from fedprompt.broker.transport.intake import Intake
from fedprompt.broker.transport.pacing import STALL_S, Downloads
from fedprompt.broker.transport.registry import DeviceRegistry, Peer
from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.mqtt.chunks import Chunk, Transfer
from fedprompt.core.mqtt.link import Channel, Message
from fedprompt.core.mqtt.messages import (
    MAX_TEXT,
    Action,
    Directive,
    Hello,
    Request,
    Status,
    decode_message,
)
from fedprompt.core.mqtt.topics import Topics

log = logging.getLogger(__name__)

_MAX_BACKLOG = 40  # unacknowledged messages, beyond which prompts would hold up directives


class DeviceGateway:
    round: Round
    intake: Intake
    _pardoned_at: float

    def __init__(
        self,
        store: Store,
        rules: Rules,
        limits: Limits,
        link: Channel,
        topics: Topics,
        workers: Executor,
    ) -> None:
        self._store, self._limits, self._workers = store, limits, workers
        self._link, self._topics = link, topics
        self.roster, self.refusals, self.disk = (
            DeviceRegistry(limits.max_devices),
            Refusals(),
            Disk(),
        )
        self.bytes_received = self.bytes_sent = 0
        self._begin(Round(rules=rules))
        answered = frozenset(self.intake.receipts)
        if (invited := store.invited() | answered) and not self.round.run_is_over:
            self.round = replace(self.round, opened_at=0.0, invited=invited, answered=answered)

    def greet(self) -> None:
        """After connecting. Whatever was on its way may be lost."""
        self.roster.reconnected()
        self.intake.uploads.give_up(heard_before=float("inf"))
        self._publish(self._topics.hello, Hello().encode())

    def receive(self, message: Message, now: float) -> None:
        self.bytes_received += len(message.payload)
        try:
            device, is_status = self._topics.sender(message.topic)
        except FedPromptError as error:
            self.refusals.note(None, f"Ignored a message on {message.topic[:200]!r}. {error}")
            return
        if (peer := self.roster.peer(device, now)) is None:
            self._turn_away(device)
            return
        peer.bytes_received += len(message.payload)
        if now < peer.muted_until or (is_status and self._floods(device, peer, now)):
            return
        try:
            if is_status:
                self._on_status(device, peer, decode_message(Status, message.payload), now)
            else:
                self._on_chunk(device, peer, message.payload, now)
        except StorageError as error:
            self.disk.failed(error, now)
        except FedPromptError as error:
            if is_status or not self._floods(device, peer, now):
                self._tell(device, f"Ignored a message on {message.topic!r}. {error}")

    def collect(self, now: float) -> None:
        """Acknowledge the updates that have reached the disk, and refuse the bad ones."""
        for device, outcome in () if self._sealed else self.intake.outcomes():
            if isinstance(outcome, Receipt):
                self._save_invitations(now)
                self._acknowledge(device, outcome)
            elif isinstance(outcome, StorageError):
                self.disk.failed(outcome, now)
            else:
                self._refuse(device, outcome)

    def pace(self, now: float) -> None:
        if not self._link.connected:
            return
        if not self._sealed and self.disk.may_write(now):
            for device, request in self.intake.uploads.requests(now):
                self._direct(device, request)
        while self._link.backlog < _MAX_BACKLOG and self._link.connected:
            if not (wanted := self._downloads.next()):
                break
            self._publish(self._topics.prompts_for(wanted[0]), self._prompts.chunk(wanted[1]))

    def tidy(self, now: float) -> None:
        for device in self.roster.silent(now):
            self._drop(device, self.round.lose(device), "went silent")
        self.roster.forget_absent(now)
        self.intake.uploads.give_up(heard_before=now - STALL_S)
        if self.round.is_stuck(now) and now - self._pardoned_at >= self.round.rules.deadline_s:
            self._pardoned_at = now
            for device in sorted(self.round.refused):  # or the round could never close
                self._pardon(device)
                self._direct(device)
        self._save_invitations(now)

    def invite(self, now: float) -> None:
        before, self.round = self.round, self.round.invite(now)
        if self.round.is_open != before.is_open:
            self._save_invitations(now)
        if self.round.invited is not before.invited:
            for device in sorted(self.round.invited - before.invited):
                self._direct(device)

    def seal(self) -> None:
        """The round is being closed, so nothing more may be acknowledged for it."""
        self._sealed = True

    def next_round(self, late: frozenset[str], now: float) -> None:
        """Hand out the store's new prompts."""
        closed = self.round
        self._begin(closed.following())
        self.round = self.round.invite(now)
        self._save_invitations(now)
        for index in self._prompts.indices:
            self._publish(self._topics.prompts, self._prompts.chunk(index))
        for device, peer in self.roster.peers.items():
            peer.refusal = peer.refusal if now < peer.muted_until else None
            if device in late:
                peer.refusal = f"Round {closed.number} closed at its deadline, without this update."
                self.refusals.note(device, peer.refusal)
            if peer.online:
                self._direct(device)

    def _begin(self, state: Round) -> None:
        latest = self._store.latest
        paused = bool(latest.header.rollback and latest.header.rollback.paused)
        self.round = replace(state, number=latest.header.round + 1, paused=paused)
        self.intake = Intake(self._store.inbox(self._limits), self._workers, self._link.wake)
        self.departed: set[str] = set()  # said goodbye since these prompts came out
        self._prompts, self._downloads = Transfer(latest.digest, latest.content), Downloads()
        self._saved_invited: frozenset[str] = frozenset()
        self._sealed, self._pardoned_at = False, float("-inf")

    def _on_status(self, device: str, peer: Peer, status: Status, now: float) -> None:
        if peer.online and peer.is_other_than(status):
            if status.presence != "online":
                return
            if peer.confirmed:
                self._serve(device, status.request)
                self._tell(device, "Two devices use this id. Only the first takes part.")
                return
        peer.heard_at = now
        if status.presence == "lost":
            self._drop(device, self.round.lose(device), "lost its connection")
        elif status.presence == "left":
            self.departed.add(device)
            self._drop(device, self.round.leave(device), "left")
        elif status.fingerprint != self._store.latest.header.fingerprint:
            self._tell(device, "It has another bundle, so it cannot take part.")
        else:
            self._on_presence(device, peer, status)

    def _on_presence(self, device: str, peer: Peer, status: Status) -> None:
        if not peer.online:
            log.info("%s joined%s", device, "" if status.tunes else ", to serve only")
        if peer.status is None or peer.is_other_than(status):  # its settings may have been mended
            self._pardon(device)
            peer.refusal = None
        peer.status, peer.online, peer.confirmed = status, True, True
        self.round = self.round.arrive(device) if status.tunes else self.round.leave(device)
        self._serve(device, status.request)
        offer = status.offer
        if offer and offer.tuned_from == self._prompts.name and self._awaits(device):
            try:
                self.intake.offered(device, offer)
            except FedPromptError as error:
                self._refuse(device, error)
                return
        self._direct(device)

    def _on_chunk(self, device: str, peer: Peer, payload: bytes, now: float) -> None:
        chunk = Chunk.read(payload, self.intake.inbox.max_size)
        if self._sealed or not self.intake.uploads.needs(device, chunk):
            self._floods(device, peer, now)
            return
        peer.heard_at = now  # its heartbeats may be queued behind its upload
        self.intake.take(device, chunk, now)

    def _serve(self, device: str, request: Request | None) -> None:
        if request and request.transfer == self._prompts.name:
            held = self._prompts.indices
            self._downloads.requested(device, [index for index in request.chunks if index in held])

    def _acknowledge(self, device: str, receipt: Receipt) -> None:
        self.round = self.round.answer(device)
        if peer := self.roster.peers.get(device):
            peer.refusal = None
        log.info(
            "Round %d: %s sent %s bytes, from %s samples",
            *(self.round.number, device, f"{receipt.size:,}", f"{receipt.samples:,}"),
        )
        self._direct(device)

    def _refuse(self, device: str, reason: FedPromptError) -> None:
        self.round = self.round.refuse(device)
        self.intake.uploads.drop(device)
        self._tell(device, str(reason))

    def _pardon(self, device: str) -> None:
        self.round = self.round.pardon(device)
        self.intake.restarted(device)

    def _floods(self, device: str, peer: Peer, now: float) -> bool:
        if not peer.floods(now):
            return False
        self._drop(device, self.round.leave(device), "is muted")
        limit = f"It sent more than {MESSAGES_PER_S} messages a second"
        self._tell(device, f"{limit}, and is ignored for {MUTED_S:.0f} s.")
        return True

    def _turn_away(self, device: str) -> None:
        reason = f"The fleet is full: --max-devices is {self.roster.limit:,}."
        self.refusals.note(None, reason)
        if self._link.backlog < _MAX_BACKLOG:
            self._direct(device, refusal=reason)

    def _drop(self, device: str, after: Round, what: str) -> None:
        self.round, peer = after, self.roster.peers[device]
        self.intake.uploads.release(device)
        if peer.online:
            log.info("%s %s", device, what)
        peer.online = False

    def _tell(self, device: str, reason: str) -> None:
        reason = reason[:MAX_TEXT].encode(errors="replace").decode()  # it may quote the device
        if peer := self.roster.peers.get(device):
            peer.refusal = reason
        self.refusals.note(device, reason)
        self._direct(device)

    def _awaits(self, device: str) -> bool:
        return device in self.round.awaited and not self._sealed

    def _direct(self, device: str, request: Request | None = None, refusal: str = "") -> None:
        header, peer = self._store.latest.header, self.roster.peers.get(device)
        action: Action = "tune" if self._awaits(device) else "wait"
        directive = Directive(
            action="done" if self.round.run_is_over else action,
            instance=peer.status.instance if peer and peer.online and peer.status else None,
            fingerprint=header.fingerprint,
            made_for=header.made_for[:MAX_TEXT],
            run=header.run,
            round=header.round,
            prompts=self._prompts.name,
            size=len(self._prompts.content),
            stored=device in self.round.answered,
            refusal=refusal or (peer.refusal if peer else None),
            request=request,
        )
        self._publish(self._topics.directive(device), directive.encode())

    def _publish(self, topic: str, payload: bytes) -> None:
        self.bytes_sent += len(payload)
        self._link.publish(topic, payload)

    def _save_invitations(self, now: float) -> None:
        invited = self.round.invited
        if invited is not self._saved_invited and invited != self._saved_invited:
            with self.disk.guarded(now):
                self._store.save_invited(invited)
                self._saved_invited = invited
