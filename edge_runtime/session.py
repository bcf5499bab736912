"""A device's side of the protocol: follow the global prompts, and answer when asked."""

import logging
import time
from collections.abc import Callable
from typing import Literal

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.chunks import Assembler
from fedprompt.core.mqtt.link import Connected, Link, Message
from fedprompt.core.mqtt.messages import (
    HEARTBEAT_S,
    SILENCE_S,
    Directive,
    Status,
    decode_message,
)
from fedprompt.core.mqtt.topics import Topics
from fedprompt.core.prompts import Prompts, Update, max_transfer_bytes, mismatch_error
from fedprompt.core.reminders import Reminders
from fedprompt.edge_runtime.contributor import Contributor

log = logging.getLogger(__name__)

_Adopt = Callable[[Prompts, Prompts | None], None]  # the new prompts, and those they replace

_TICK_S = 0.2
_NEVER = float("-inf")
_ANSWER_PATIENCE_S = 2.0
_RESEND_S = 2 * HEARTBEAT_S


class Session:
    def __init__(
        self, bundle: Bundle, address: Address, topics: Topics, device: str, *, tunes: bool
    ) -> None:
        self._bundle, self._topics, self._device, self._tunes = bundle, topics, device, tunes
        self._downloads = {
            topic: Assembler(max_transfer_bytes(bundle))
            for topic in (topics.prompts, topics.prompts_for(device))
        }
        self._held: Prompts | None = None  # what the device serves
        self._received: Prompts | None = None  # served once a directive names it
        self._directive: Directive | None = None
        self._link = Link(
            address,
            topics.read_by(device),
            will=Message(topics.status(device), self._status("lost")),
        )
        self._reminders = Reminders(log)
        self._status_at = self._download_at = self._upload_at = _NEVER
        self._answer_due_at = float("inf")
        self._in_touch = False  # whether the directive is known to hold still
        self._uploaded: Update | None = None
        self._stopping = False

    def run(
        self,
        held: Prompts | None,
        adopt: _Adopt,
        contributor: Contributor | None,
    ) -> None:
        """Return when stopped or, with a contributor, when the aggregator's last round is done."""
        self._held = held
        with self._link:
            try:
                while not self._stopping:
                    self._handle(self._link.next_event(_TICK_S))
                    self._follow(adopt)
                    if contributor:
                        self._contribute(contributor)
                    self._report()
            finally:
                self._link.publish(self._topics.status(self._device), self._status("left"))

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def wake(self) -> None:
        self._link.wake()

    def _handle(self, event: Connected | Message | None) -> None:
        if event is None:
            return
        if isinstance(event, Connected) or event.topic == self._topics.hello:
            # Whatever was on its way may be lost, so all of it is due again.
            self._status_at = self._download_at = _NEVER
            self._answer_due_at = time.monotonic() + _ANSWER_PATIENCE_S
            self._uploaded, self._in_touch = None, False
            return
        try:
            if event.topic == self._topics.directive(self._device):
                self._on_directive(decode_message(Directive, event.payload))
            elif event.topic in self._downloads:
                content = self._downloads[event.topic].add(event.payload)
                self._download_at = _NEVER if content else time.monotonic()
                if content:
                    self._received = Prompts.decode(content, "It", self._bundle)
        except FedPromptError as error:
            self._download_at = time.monotonic()  # asking again at once would only repeat it
            self._reminders.warn(event.topic, f"Ignored a message on {event.topic!r}. {error}")

    def _on_directive(self, directive: Directive) -> None:
        self._directive, self._answer_due_at = directive, time.monotonic() + SILENCE_S
        self._in_touch = True
        if directive.refusal:
            self._reminders.warn("refusal", f"The aggregator says: {directive.refusal!r}")

    def _follow(self, adopt: _Adopt) -> None:
        directive = self._directive
        if directive is None:
            return
        if directive.fingerprint != self._bundle.manifest.fingerprint:
            source = "The aggregator's run"
            raise mismatch_error(source, directive.made_for, directive.fingerprint, self._bundle)
        if self._is_current():
            return
        if self._received and self._received.digest == directive.prompts:
            adopt(self._received, self._held)
            self._held, self._received, self._status_at = self._received, None, _NEVER
        elif time.monotonic() - self._download_at >= _RESEND_S and self._can_send():
            self._download_at = time.monotonic()
            self._send_status(wants_prompts=True)

    def _contribute(self, contributor: Contributor) -> None:
        action = self._directive.action if self._directive and self._is_current() else "wait"
        if action == "done":
            log.info("The run is finished")
            self.stop()
        update = contributor.update_for(self._held if action == "tune" else None)
        if update is None or not self._can_send():
            return
        now = time.monotonic()
        if update is self._uploaded and self._link.sending:
            self._upload_at = now  # on a slow link, patience starts once the upload is out
        elif update is not self._uploaded or now - self._upload_at >= _RESEND_S:
            self._link.publish_in_chunks(self._topics.update(self._device), update.encode())
            self._uploaded, self._upload_at = update, now

    def _report(self) -> None:
        now = time.monotonic()
        if not self._link.connected or self._stopping:
            return
        if now - self._status_at >= HEARTBEAT_S:
            self._send_status()
        if now > self._answer_due_at:
            self._in_touch = False
            self._reminders.say(
                "aggregator", "Waiting for `fedprompt serve`, on this broker and with this --fleet"
            )

    def _can_send(self) -> bool:
        return self._in_touch and self._link.connected

    def _is_current(self) -> bool:
        return bool(self._directive and self._held and self._held.digest == self._directive.prompts)

    def _send_status(self, *, wants_prompts: bool = False) -> None:
        self._status_at = time.monotonic()
        self._link.publish(self._topics.status(self._device), self._status("online", wants_prompts))

    def _status(
        self, presence: Literal["online", "left", "lost"], wants_prompts: bool = False
    ) -> bytes:
        return Status(
            presence=presence,
            fingerprint=self._bundle.manifest.fingerprint,
            tunes=self._tunes,
            holds=self._held.digest if self._held else None,
            wants_prompts=wants_prompts,
        ).encode()
