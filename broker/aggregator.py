"""The aggregator: MQTT, the clock and the disk around the round logic."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal

from fedprompt.broker.rounds import Round, Rules
from fedprompt.broker.store import Store
from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.chunks import Assembler
from fedprompt.core.mqtt.link import MAX_RETRY_DELAY_S, Connected, Link, Message
from fedprompt.core.mqtt.messages import SILENCE_S, Directive, Hello, Status, decode_message
from fedprompt.core.mqtt.topics import Topics
from fedprompt.core.prompts import Prompts, Update, max_transfer_bytes
from fedprompt.core.reminders import Reminders

log = logging.getLogger(__name__)

_TICK_S = 0.2
# Long enough for a device that was already retrying the broker to get through.
_MIN_LIFETIME_S = MAX_RETRY_DELAY_S + 1.0
_MAX_FAREWELL_S = 60.0


@dataclass
class _Peer:
    status: Status
    heard_at: float


class Aggregator:
    def __init__(
        self, bundle: Bundle, store: Store, rules: Rules, address: Address, topics: Topics
    ) -> None:
        self._bundle, self._store, self._topics = bundle, store, topics
        self._link = Link(address, [topics.from_devices])
        self._round = Round(rules=rules, number=store.latest.header.round + 1)
        self._peers: dict[str, _Peer] = {}
        self._uploads: dict[str, Assembler] = {}
        self._refusals: dict[str, str] = {}
        self._owed: set[str] = set()  # answered the last round, and have not said goodbye
        self._reminders = Reminders(log)
        self._connected_at: float | None = None
        self._over_at: float | None = None
        self._stopping = False
        # A method's server step may take minutes, during which devices must still be answered.
        self._worker = ThreadPoolExecutor(1, "closing")
        self._closing: tuple[Round, Future[Prompts]] | None = None

    def run(self) -> None:
        """Run rounds until the last one has been handed out, or until `stop`."""
        self._resume()
        with self._link, self._worker:
            try:
                while not self._stopping:
                    self._handle(self._link.next_event(_TICK_S))
            finally:
                self._stopping = True  # which also ends a server step

    def stop(self) -> None:
        self._stopping = True
        self._link.wake()

    def _handle(self, event: Connected | Message | None) -> None:
        invited = self._round.invited
        if isinstance(event, Connected):
            self._connected_at = time.monotonic()
            self._link.publish(self._topics.hello, Hello().encode())
        elif event is not None:
            self._receive(event)
        if self._round.invited != invited:
            self._store.save_invited(self._round.invited)
        if self._link.connected and not self._stopping:
            self._advance(time.monotonic())

    def _resume(self) -> None:
        invited, answered = self._store.open_round()
        if invited and not self._round.run_is_over:
            self._round = replace(
                self._round, opened_at=time.monotonic(), invited=invited, answered=answered
            )
        header = self._store.latest.header
        log.info("Run %s of %s, %d rounds done", header.run, header.made_for, header.round)

    def _receive(self, message: Message) -> None:
        try:
            device = self._topics.sender(message.topic)
            if message.topic == self._topics.status(device):
                status, content = decode_message(Status, message.payload), None
            else:
                status, content = None, self._assemble(device, message.payload)
        except FedPromptError as error:
            topic = message.topic[:200]
            self._reminders.warn(topic, f"Ignored a message on {topic!r}. {error}")
            return
        if status:
            self._on_status(device, status)
        elif content:
            self._on_update(device, content)

    def _assemble(self, device: str, chunk: bytes) -> bytes | None:
        if device not in self._round.invited:  # also bounds what strangers can make us hold
            return None
        if device in self._peers:  # its heartbeats may be queued behind its upload
            self._peers[device].heard_at = time.monotonic()
        limit = max_transfer_bytes(self._bundle)
        return self._uploads.setdefault(device, Assembler(limit)).add(chunk)

    def _on_status(self, device: str, status: Status) -> None:
        if status.fingerprint != self._bundle.manifest.fingerprint:
            self._reminders.warn(device, f"{device} has another bundle, so it cannot take part")
            if status.presence == "online":
                self._direct(device)  # from which it learns the same
        elif status.presence == "online":
            if device not in self._peers:
                log.info("%s joined%s", device, "" if status.tunes else ", to serve only")
            self._peers[device] = _Peer(status, time.monotonic())
            self._round = self._round.arrive(device) if status.tunes else self._round.leave(device)
            if status.wants_prompts:
                topic = self._topics.prompts_for(device)
                self._link.publish_in_chunks(topic, self._store.latest.content)
            self._direct(device)
        elif status.presence == "left":
            self._owed.discard(device)
            self._drop(device, self._round.leave(device), "left")
        else:
            self._drop(device, self._round.lose(device), "lost its connection")

    def _on_update(self, device: str, content: bytes) -> None:
        if device in self._round.answered or self._closing:
            return
        try:
            header = Update.decode(content, f"The update from {device}", self._bundle).header
            if header.sender != device:
                raise FedPromptError(f"The update from {device} names another sender.")
        except FedPromptError as error:
            log.warning("%s It was refused.", error)
            self._round, self._refusals[device] = self._round.refuse(device), str(error)[:1000]
        else:
            if header.tuned_from != self._store.latest.digest:
                log.info("%s answered round %d too late; dropped", device, header.round)
                return
            self._store.save_update(device, content)
            self._round = self._round.answer(device)
            self._refusals.pop(device, None)
            log.info(
                "Round %d: %s sent %s bytes, from %s samples",
                *(header.round, device, f"{len(content):,}", f"{header.samples:,}"),
            )
        self._direct(device)

    def _drop(self, device: str, after: Round, what: str) -> None:
        self._round = after
        if self._peers.pop(device, None):
            log.info("%s %s", device, what)

    def _advance(self, now: float) -> None:
        for device in [d for d, peer in self._peers.items() if now - peer.heard_at > SILENCE_S]:
            self._drop(device, self._round.lose(device), "went silent")
        before = self._round
        if not self._closing and before.can_close(now):
            result = self._worker.submit(
                self._store.aggregate, before.answered, lambda: self._stopping
            )
            result.add_done_callback(lambda _: self._link.wake())
            self._closing = before, result
        if self._closing:
            closed, result = self._closing
            if not result.done() or self._stopping:
                return
            self._close_round(closed, result.result())
        self._round = self._round.open_if_ready(now)
        if (self._round.number, self._round.is_open) != (before.number, before.is_open):
            self._store.save_invited(self._round.invited)
            for device in self._peers:
                self._direct(device)
        if self._round.run_is_over:
            self._finish(now)
        else:
            self._reminders.say("", self._round.waiting_for(now))

    def _close_round(self, closed: Round, prompts: Prompts) -> None:
        self._store.close_round(prompts)
        self._round, self._closing = self._round.following(), None
        self._uploads, self._refusals = {}, {}
        self._owed = set(closed.answered & closed.invited)
        missing = brief_list(sorted(closed.awaited))
        log.info(
            "Round %d closed with %s%s",
            closed.number,
            brief_list(sorted(closed.answered)),
            f"; the deadline passed without {missing}" if missing else "",
        )
        self._link.publish_in_chunks(self._topics.prompts, self._store.latest.content)

    def _finish(self, now: float) -> None:
        """Stay until every device that is here, or just was, has the result, but not for ever."""
        latest = self._store.latest
        if self._over_at is None:
            self._over_at = now
            log.info("Finished after round %d: %s", latest.header.round, self._store.latest_path)
        waiting = {
            device
            for device, peer in self._peers.items()
            if peer.status.tunes or peer.status.holds != latest.digest  # those that tune will leave
        }
        behind = sorted(waiting | self._owed)
        if behind and now - self._over_at > _MAX_FAREWELL_S:
            log.warning("Stopping, though %s did not confirm the result", brief_list(behind))
            self.stop()
        elif behind and now - self._over_at > _MIN_LIFETIME_S:
            self._reminders.say("", f"Waiting for {brief_list(behind)} to take the result")
        elif not behind and now - (self._connected_at or now) > _MIN_LIFETIME_S:
            self.stop()

    def _direct(self, device: str) -> None:
        latest = self._store.latest
        action: Literal["wait", "tune", "done"] = "wait"
        if self._round.run_is_over:
            action = "done"
        elif device in self._round.awaited and not self._closing:
            action = "tune"
        directive = Directive(
            action=action,
            fingerprint=latest.header.fingerprint,
            made_for=latest.header.made_for,
            run=latest.header.run,
            round=latest.header.round,
            prompts=latest.digest,
            refusal=self._refusals.get(device),
        )
        self._link.publish(self._topics.directive(device), directive.encode())
