"""A device's side of the protocol: follow the global prompts, and answer when asked."""

import logging
import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from fedprompt import __version__
from fedprompt.core.errors import FedPromptError
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, max_transfer_bytes, mismatch_error
from fedprompt.protocol.mqtt.chunks import Assembler, Chunk, Transfer
from fedprompt.protocol.mqtt.health import Health
from fedprompt.protocol.mqtt.link import Channel, Connected, Event, Message
from fedprompt.protocol.mqtt.messages import (
    HEARTBEAT_S,
    MAX_LABEL,
    MAX_REQUESTED_CHUNKS,
    MAX_TEXT,
    SILENCE_S,
    Check,
    Directive,
    Gain,
    Offer,
    Presence,
    Request,
    Status,
    Verdict,
    Vote,
    decode_message,
    digest_of,
)
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.secure.messages import MAGIC, framed

log = logging.getLogger(__name__)

_TICK_S = 1.0  # all that is urgent wakes the link
_NEVER = float("-inf")
_DOWNLOAD_TIMEOUT_S = 3.0
_NOT_SECURE = "It takes part in secure rounds only. Start `fedprompt serve` with --secure."

_FIRST_ANSWER_S = 2.0
_UNANSWERED_BEATS = 6  # after which it asks whether the aggregator is still there


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a device tells the aggregator about itself."""

    tunes: bool
    serves: int | None = None
    check: Check | None = None
    vote: Vote | None = None
    gain: Gain | None = None
    engine: str | None = None
    epsilon: float | None = None
    problem: str | None = None
    health: Health | None = None
    may_leave: bool = False  # once the run is over


class Member(Protocol):
    """The device behind a client. Its slow work is in the background, and wakes the link."""

    @property
    def held(self) -> Prompts | None:
        """The newest global prompts, whether or not they are served."""

    def take(self, prompts: Prompts) -> None: ...

    def update_for(self, start: Prompts | None) -> Transfer | None:
        """Work towards the update from `start`, and return it once ready. None stops the work."""

    def report(self) -> Report: ...


class FederatedClient:
    """Speaks the protocol for one device: heartbeats, downloads of prompts, and uploads."""

    def __init__(
        self,
        bundle: Bundle,
        connect: Callable[[list[str], Message], Channel],  # given subscriptions and a will
        topics: Topics,
        device: str,
        clock: Callable[[], float] = time.monotonic,
        *,
        masking: Masking,
    ) -> None:
        self._masking = masking
        self._bundle = bundle
        self._topics = topics
        self._device = device
        self._clock = clock
        self._instance = secrets.token_hex(8)
        self._max_size = max_transfer_bytes(bundle)
        self.link = connect(topics.read_by(device), self._offline_status("lost"))
        self._reminders = Reminders(log)
        self._download = Assembler()
        self._awaited_chunks: set[int] = set()
        self._received: Prompts | None = None  # taken once a directive names it
        self._directive: Directive | None = None
        self._sent_status: Status | None = None
        self._heartbeat = Heartbeat()
        self._download_at = _NEVER
        self.stopping = False

    @property
    def mismatch(self) -> FedPromptError | None:
        """The error to show while the aggregator runs another bundle than this device."""
        directive = self._directive
        if directive is None or directive.fingerprint == self._bundle.manifest.fingerprint:
            return None
        source = "The aggregator's run"
        return mismatch_error(source, directive.made_for, directive.fingerprint, self._bundle)

    @property
    def run_has_an_end(self) -> bool:
        """Whether someone waits for a set number of rounds."""
        return self._directive is not None and not self._directive.endless

    @property
    def deadline_s(self) -> float | None:
        """How long a round waits for an update, if the aggregator has said."""
        return self._directive.deadline_s if self._directive else None

    def verdict_on(self, prompts: Prompts) -> Verdict:
        """What the fleet has found of these prompts."""
        directive = self._directive
        return directive.verdict if directive and directive.prompts == prompts.digest else "awaited"

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Keep the link up, and say goodbye at the end."""
        with self.link:
            try:
                yield
            finally:
                offline = self._offline_status("left")
                self.link.publish(offline.topic, offline.payload)

    def poll(self, member: Member) -> None:
        """Wait briefly for a message, and take one step."""
        self.step(member, self.link.next_event(_TICK_S))

    def stop(self) -> None:
        self.stopping = True
        self.link.wake()

    def step(self, member: Member, event: Event | None) -> None:
        directive = self._receive(member, event) if event else None
        has_connected = isinstance(event, Connected)
        if has_connected:
            self._report_break(member)
        request = self._sync_prompts(member, may_ask=has_connected or directive is not None)
        latest = self._directive
        held = member.held
        action = latest.action if latest and held and held.digest == latest.prompts else "wait"
        is_addressed = latest is not None and latest.instance == self._instance
        is_asked = action == "tune" and is_addressed and self._follows_the_rounds
        update = member.update_for(held if is_asked else None)
        if latest and latest.secure:
            update = self._masked(held, update) if held and is_addressed else None
        if update and directive and directive.request:
            self._upload(update, directive.request, directive.round + 1)
        report = self._report_of(member)
        if action == "done" and not report.may_leave:
            report = replace(report, tunes=False)  # or the aggregator would wait for it to leave
        self._send_status(self._status(report, held, update), request)
        if action == "done" and report.may_leave:
            log.info("The run is finished")
            self.stop()

    @property
    def _follows_the_rounds(self) -> bool:
        """Whether the aggregator's rounds are of a kind that this device takes part in."""
        return bool(self._directive and self._directive.secure) or not self._masking.refuses_plain

    def _masked(self, start: Prompts, update: Transfer | None) -> Transfer | None:
        """Take the secure round's next step. The update itself never gets past this."""
        if answer := self._masking.answer(start, update):
            self.link.publish(self._topics.update(self._device), framed(answer))
        return self._masking.masked(start) if update else None

    def _report_of(self, member: Member) -> Report:
        report = member.report()
        if not report.tunes:
            return report
        problem = self._masking.problem
        if not self._follows_the_rounds:
            report = replace(report, tunes=False)
            if self._directive:
                problem = _NOT_SECURE
                self._reminders.warn("plain", problem)
        return replace(report, problem=" ".join(filter(None, (report.problem, problem))) or None)

    def _receive(self, member: Member, event: Event) -> Directive | None:
        if isinstance(event, Connected) or event.topic == self._topics.hello:
            # Whatever was on its way may be lost, so all of it is due again.
            self._heartbeat.start_over(self._clock())
            self._download_at = _NEVER
            return None
        try:
            if event.topic == self._topics.directive(self._device):
                return self._on_directive(event.payload)
            if event.payload.startswith(MAGIC):
                self._masking.hear(event.payload)
            elif event.topic in (self._topics.prompts, self._topics.prompts_for(self._device)):
                self._on_chunk(member, Chunk.read(event.payload, self._max_size))
        except FedPromptError as error:
            self._download_at = self._clock()  # asking again at once would only repeat it
            self._reminders.warn(event.topic, f"Ignored a message on {event.topic!r}. {error}")
        return None

    def _report_break(self, member: Member) -> None:
        """Say that the chunks under way were lost, since the broker's will may be late."""
        directive, held = self._directive, member.held
        was_sending = self._sent_status is not None and self._sent_status.offer is not None
        was_receiving = directive is not None and (not held or held.digest != directive.prompts)
        if was_sending or was_receiving:
            will = self._offline_status("lost")
            self.link.publish(will.topic, will.payload)

    def _on_directive(self, payload: bytes) -> Directive:
        directive = decode_message(Directive, payload)
        before = self._directive
        self._directive = directive
        self._heartbeat.answered(directive, payload, self._clock())
        is_news = before is None or before.prompts != directive.prompts
        if is_news:
            self._download_at = _NEVER  # they were broadcast ahead of this, so the rest is lost
        if directive.stored and (is_news or (before and not before.stored)):
            log.info("Round %d: the aggregator has stored the update", directive.round + 1)
        if directive.refusal:
            self._reminders.warn("refusal", f"The aggregator says: {directive.refusal!r}")
        return directive

    def _on_chunk(self, member: Member, chunk: Chunk) -> None:
        if chunk.transfer in (own.digest for own in (member.held, self._received) if own):
            return
        was_last = self._awaited_chunks == {chunk.index}
        self._awaited_chunks.discard(chunk.index)
        self._download_at = self._clock()
        if content := self._download.add(chunk):
            self._received = Prompts.decode(content, "It", self._bundle)
        elif was_last:  # of a request for part of large prompts
            self._heartbeat.hurry()
            self._download_at = _NEVER

    def _sync_prompts(self, member: Member, *, may_ask: bool) -> Request | None:
        """Take the prompts that the aggregator names, or return what to ask for."""
        directive = self._directive
        if directive is None or self.mismatch:
            return None
        if self._received and self._received.digest == directive.prompts:
            member.take(self._received)
            self._received = None
        if member.held and member.held.digest == directive.prompts:
            return None
        # A directive travels behind the chunks, so a slow link is not mistaken for a lossy one.
        if not may_ask or self._clock() - self._download_at < _DOWNLOAD_TIMEOUT_S:
            return None
        missing = self._download.missing(directive.prompts, min(directive.size, self._max_size))
        chunks = missing[:MAX_REQUESTED_CHUNKS]
        self._download_at = self._clock()
        self._awaited_chunks = set(chunks)
        return Request(transfer=directive.prompts, chunks=chunks) if chunks else None

    def _upload(self, update: Transfer, request: Request, number: int) -> None:
        if request.transfer != update.name or self.link.backlog >= MAX_REQUESTED_CHUNKS:
            return
        if 0 in request.chunks:
            log.info("Round %d: sending the update", number)
        for index in request.chunks:
            if index in update.indices:
                self.link.publish(self._topics.update(self._device), update.chunk(index))

    def _send_status(self, status: Status, request: Request | None) -> None:
        now = self._clock()
        if not self.link.connected:
            return
        # A status may be answered, so one for every change of a gauge would never end.
        news = status.without_gauges()
        is_news = news != self._sent_status
        if request or is_news or self._heartbeat.is_due(now):
            self._sent_status = news
            # It is an answer that lets it ask for missing chunks.
            lacks_prompts = self._directive is None or self._directive.prompts != status.holds
            heard = self._heartbeat.beat(
                now,
                is_news=is_news,
                is_offering=status.offer is not None,
                wants_answer=lacks_prompts,
            )
            sent = status.model_copy(update={"request": request, "heard": heard}).within_limit()
            self.link.publish(self._topics.status(self._device), sent.encode())
        if self._heartbeat.is_unanswered(now):
            self._reminders.say(
                "aggregator", "Waiting for `fedprompt serve`, on this broker and with this --fleet"
            )

    def _status(self, report: Report, held: Prompts | None, update: Transfer | None) -> Status:
        offer = None
        if held and update:
            offer = Offer(tuned_from=held.digest, transfer=update.name, size=len(update.content))
        return Status(
            presence="online",
            instance=self._instance,
            fingerprint=self._bundle.manifest.fingerprint,
            tunes=report.tunes,
            masks=self._masking.is_possible,
            holds=held.digest if held else None,
            serves=report.serves,
            check=report.check,
            vote=report.vote,
            gain=report.gain,
            version=__version__,
            engine=report.engine and report.engine[:MAX_LABEL],
            epsilon=report.epsilon,
            problem=report.problem and report.problem[:MAX_TEXT],
            health=report.health,
            offer=offer,
        )

    def _offline_status(self, presence: Presence) -> Message:
        fingerprint = self._bundle.manifest.fingerprint
        status = Status(
            presence=presence, instance=self._instance, fingerprint=fingerprint, tunes=False
        )
        return Message(self._topics.status(self._device), status.encode())


class Heartbeat:
    """When a device sends its status, and whether it wants an answer."""

    def __init__(self) -> None:
        self._heard: str | None = None
        self._heard_at = _NEVER
        self._allowed_s = HEARTBEAT_S  # the longest pause, by the last directive
        self._sent_at = _NEVER
        self._pause_s = HEARTBEAT_S
        self._answer_due_at = float("inf")

    def start_over(self, now: float) -> None:
        """Make the next status due at once, as after connecting or a hello."""
        self._heard = None
        self._answer_due_at = now + _FIRST_ANSWER_S
        self.hurry()

    def hurry(self) -> None:
        self._sent_at = _NEVER

    def answered(self, directive: Directive, payload: bytes, now: float) -> None:
        self._heard = digest_of(payload)
        self._heard_at = now
        self._allowed_s = directive.heartbeat_s
        self._pause_s = min(self._pause_s, self._allowed_s)
        self._answer_due_at = float("inf")

    def is_due(self, now: float) -> bool:
        return now - self._sent_at >= self._pause_s

    def is_unanswered(self, now: float) -> bool:
        return now > self._answer_due_at

    def beat(
        self, now: float, *, is_news: bool, is_offering: bool, wants_answer: bool
    ) -> str | None:
        """Note that a status goes out, and return its `heard`."""
        self._sent_at = now
        is_stale = now - self._heard_at >= _UNANSWERED_BEATS * self._allowed_s
        if wants_answer or is_stale or self._heard is None:
            self._pause_s = HEARTBEAT_S
            self._answer_due_at = min(self._answer_due_at, now + SILENCE_S)
            return None
        if is_offering:  # it is the next offer that shows a chunk to be lost
            self._pause_s = HEARTBEAT_S
        elif is_news:  # as new prompts are on every device at once, which must not keep in step
            self._pause_s = random.uniform(HEARTBEAT_S, self._allowed_s)
        else:
            self._pause_s = self._allowed_s
        return self._heard
