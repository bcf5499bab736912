"""Picking the one set of prompts that a site matches with, and moving to it.

Each device votes with the prompts that have passed its own check. The site names its pick as
`next`, and goes on with the old ones until every device that is present has sent new vectors.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.core.workers import Worker
from fedprompt.identity.hosting import Host
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.sync import DeviceStatus
from fedprompt.protocol.tracks import MatchWith, Reembedded
from fedprompt.site.calls import Device, Offer
from fedprompt.site.devices import Presence

log = logging.getLogger(__name__)

_EVERY_S = 0.25
_VOTES_FOR_S = 86_400.0  # after a device was last heard
_ENROLMENTS_AT_ONCE = 8
_STRANGERS, _STRANGERS_OF = "strangers", "strangers_of"  # settings


def choose(voters: Sequence[DeviceStatus], current: MatchWith | None) -> tuple[str, list[str]]:
    """Give the bundle that most have, and the digests that will do, the best first.

    Those are of the newest round that at least half have reached. The current ones stay while
    anyone serves them in that round, as each move has every crop embedded again.
    """
    counts = Counter(own.fingerprint for own in voters)
    now = current.fingerprint if current else None
    fingerprint = max(counts, key=lambda own: (counts[own], own == now))
    voters = [own for own in voters if own.fingerprint == fingerprint]
    agreed = sorted(own.round for own in voters)[len(voters) // 2]
    best = sorted(
        (own for own in voters if own.round == agreed),
        key=lambda own: (own.gain is not None, own.gain or 0),
        reverse=True,
    )
    digests = [own.serves for own in best]
    if current and fingerprint == now and current.prompts in digests:
        return fingerprint, [current.prompts]
    return fingerprint, digests


class SitePrompts:
    """The worker that keeps a site on its devices' prompts. `reach` gives a device's calls."""

    def __init__(
        self, service: IdentityService, host: Host, reach: Callable[[Presence], Device]
    ) -> None:
        self.width: int | None = None  # of the vectors, once it can match
        self._service = service
        self._host = host
        self._reach = reach
        self._next: Offer | None = None
        stored, current = service.setting(_STRANGERS), service.matching()
        name, _, width = str(service.setting(_STRANGERS_OF)).rpartition(" ")
        if current and isinstance(stored, bytes) and name == _name_of(current):
            strangers = np.frombuffer(stored, "<f4").reshape(-1, int(width))
            service.prepare(current.prompts, strangers)
            self.width = int(width)

    def content_of(self, digest: str) -> MatchWith:
        for own in (self._service.matching(), self._next.prompts if self._next else None):
            if own and own.prompts == digest:
                return own
        raise FedPromptError("The site has moved on to other prompts.")

    def step(self, devices: Sequence[Presence], worker: Worker) -> None:
        present = [(own, own.status) for own in devices if own.is_connected and own.status]
        if present:
            self._fetch_enrolments({own.member.number: own for own, _ in present})
            recent = time.time() - _VOTES_FOR_S
            away = [o.status for o in devices if not o.is_connected and o.member.heard_at > recent]
            self._follow_votes(
                present, [status for _, status in present] + list(filter(None, away))
            )
        worker.recovered()
        worker.rest(_EVERY_S)

    def _fetch_enrolments(self, present: dict[int, Presence]) -> None:
        for key, holder in self._host.brought_enrolments().items():
            if holder in present:
                self._host.take_over(key, self._reach(present[holder]).crops(key))

    def _follow_votes(
        self, present: list[tuple[Presence, DeviceStatus]], voters: list[DeviceStatus]
    ) -> None:
        current = self._service.matching()
        fingerprint, digests = choose(voters, current)
        able = [(own, status) for own, status in present if status.fingerprint == fingerprint]
        if not able:
            return
        if not (self.width and current and current.fingerprint == fingerprint):
            # There is nothing to go on with, so it takes what a device's vectors are from now.
            device, status = able[0]
            return self._move_to(self._offer_of(device, status, status.matching))
        if digests == [current.prompts]:
            self._aim_at(None)
        elif not self._next or self._is_undone(self._next, [status for _, status in able]):
            offers = ((own, s, one) for one in digests for own, s in able if s.serves == one)
            self._aim_at(self._offer_of(*best) if (best := next(offers, None)) else None)
        has_embedded = self._embed_enrolments(able[0][0], current.prompts)
        if not has_embedded and self._service.may_lack_vectors():
            self._service.finish_embedding(self._host.next_prompts or current.prompts)
        if offer := self._next:
            digest = offer.prompts.prompts
            ready = [own for own, status in able if status.ready_for == digest]
            if len(ready) == len(able) and not self._embed_enrolments(ready[0], digest):
                self._move_to(offer)

    def _is_undone(self, offer: Offer, statuses: list[DeviceStatus]) -> bool:
        """A move is finished even if newer prompts pass, or a large site would never move."""
        return all(own.round < offer.round for own in statuses)

    def _offer_of(self, device: Presence, status: DeviceStatus, digest: str) -> Offer:
        offer = self._reach(device).offer(digest)
        is_asked = (offer.prompts.fingerprint, offer.prompts.prompts) == (
            status.fingerprint,
            digest,
        )
        if not (is_asked and offer.strangers.ndim == 2 and np.isfinite(offer.strangers).all()):
            raise FedPromptError(f"{device.name} offers other prompts than it says. Restart it.")
        return offer

    def _aim_at(self, offer: Offer | None) -> None:
        if offer:
            log.info("The devices embed their crops with the prompts of round %d", offer.round)
        self._next = offer
        self._host.next_prompts = offer.prompts.prompts if offer else None

    def _move_to(self, offer: Offer) -> None:
        service, width = self._service, offer.strangers.shape[1]
        with self._host.together(is_urgent=True):
            service.match_with(offer.prompts, offer.strangers)
            service.store_setting(_STRANGERS, offer.strangers.astype("<f4").tobytes())
            service.store_setting(_STRANGERS_OF, f"{_name_of(offer.prompts)} {width}")
            self.width = width
            self._aim_at(None)
        log.info("Matching with the prompts of round %d", offer.round)

    def _embed_enrolments(self, device: Presence, digest: str) -> bool:
        """Have a few embedded that lack this vector, and return whether there were any."""
        made = []
        for key in self._host.enrolments_without(digest)[:_ENROLMENTS_AT_ONCE]:
            jpegs = self._service.crops(key)
            vector = self._reach(device).embed(digest, jpegs)
            if vector.shape != (self.width,) or not np.isfinite(vector).all():
                raise FedPromptError(f"{device.name} gave a vector that does not fit. Restart it.")
            made.append(Reembedded(key, unit(vector), jpegs, []))
        if made:
            self._service.put_vectors(digest, made)
        return bool(made)


def _name_of(prompts: MatchWith) -> str:
    return f"{prompts.fingerprint} {prompts.prompts}"
