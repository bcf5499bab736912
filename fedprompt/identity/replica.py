"""A device's side of a site: it stores its tracks, and takes the site's word on who they are."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from fedprompt.core.errors import FedPromptError
from fedprompt.identity.actors import acting
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.people import forgetting
from fedprompt.identity.store import erasing, footage, namings, spool
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.outputs import gallery_id
from fedprompt.protocol.sync import Batch, ErasureOrder, Reply, Told
from fedprompt.protocol.tracks import (
    Answer,
    Assigned,
    Erasure,
    Renamed,
    Revision,
    Sighting,
    TrackUpdate,
)

log = logging.getLogger(__name__)

# Settings.
_SITE_ID = "site_id"
_HEARD_THROUGH = "site_heard_through"
_ERASED_THROUGH = "site_erased_through"
_WANTED = "site_wants"  # the bundle and prompts whose vectors have been spooled


def join(database: Database, site: str) -> None:
    """Make a gallery one of a site's, for good."""
    if database.setting("hosts"):
        raise FedPromptError(f"{database.path} is a site's. Give the device a --state of its own.")
    if database.site is None:
        with database.transaction():
            database.set("site", site)
            spool.start_over(database)
        log.info("Joining the site %s, with %d sightings", site, database.count("sightings"))
    elif database.site != site:
        raise FedPromptError(
            f"{database.path} holds the visitors of the site {database.site!r}. "
            "To join another, give a new --state."
        )


class Replica:
    """A gallery that has joined a site. Safe from any thread.

    `announce` is given each answer once it is stored, in order.
    """

    def __init__(
        self,
        database: Database,
        index: CurrentIndex,
        announce: Callable[[Answer], None],
    ) -> None:
        self._database = database
        self._index = index
        self._announce = announce
        self.gallery = gallery_id(database)

    @property
    def acknowledged(self) -> tuple[str | None, int]:
        """The id of the site's file, and the last turn of the spool that it has taken."""
        site = self._database.setting(_SITE_ID)
        return str(site) if site else None, int(self._database.setting(_HEARD_THROUGH) or 0)

    @property
    def erased_through(self) -> int | None:
        """The turn of the site's last erasure that this file has had."""
        turn = self._database.setting(_ERASED_THROUGH)
        return None if turn is None else int(turn)

    def waiting(self) -> int:
        return spool.waiting(self._database)

    def store(self, track: TrackUpdate) -> Sighting | None:
        """Store a new track. One that an earlier run has had a person for is given that again."""
        assert track.embedding, "A new track needs an embedding."
        database = self._database
        with database.lock, database.transaction():
            self._index(track.embedding.prompts)
            if database.sightings([track.key]):
                database.set_times(track.key, track.start, track.end, track.recording)
                footage.note_track(database, track)
                if (state := spool.state_of(database, track.key)) is None:
                    spool.set_state(database, track.key, spool.BROUGHT_AND_AWAITING)
                known = namings.current(database, track.key) if state == spool.ASSIGNED else None
                return replace(known, similarity=1.0) if known else None
            seen = SightingRecord(
                track.key,
                spool.unconfirmed_person(database),
                None,
                track.camera,
                database.clock.now(),
                track.start,
                track.end,
                track.recording,
            )
            database.add(seen)
            spool.set_state(database, seen.key, spool.AWAITING)
            footage.note_track(database, track)
            self.update([track])
        return None

    def update(self, tracks: Sequence[TrackUpdate]) -> None:
        """Store what has become of tracks. It reaches the disk before it is sent."""
        database = self._database
        with database.transaction(may_wait=True):
            for track in tracks:
                database.set_end(track.key, track.end, database.clock.now())
                database.set_scrap(track.key, track.is_scrap)
                if (embedding := track.embedding) and database.kept([track.key]):
                    index = self._index(embedding.prompts)
                    database.replace_crops(track.key, track.crops)
                    database.set_crops_seen(track.key, embedding.crops_seen)
                    database.put_vector(track.key, index.version, embedding.vector)
                    index.load([track.key])

    def next_batch(self, shift_s: float) -> Batch:
        with self._database.lock:
            spool.pack(self._database, shift_s)
            if (batch := spool.next_batch(self._database, shift_s)).through:
                self._database.commit()  # or a kill would have these turns given out again
            return batch

    def hear(self, reply: Reply, batch: Batch) -> None:
        """Take the site's reply to a batch. It works on a full disk, which it may help to empty."""
        database = self._database
        with database.lock:
            if reply.has_lost:
                log.warning("The site lacks some of what it was sent. Sending everything again.")
                with database.transaction():
                    spool.start_over(database)
                    database.set(_HEARD_THROUGH, 0)
                    if database.setting(_SITE_ID) != reply.site:
                        database.set(_ERASED_THROUGH, None)
                    database.set(_SITE_ID, reply.site)
                return
            database.set(_SITE_ID, reply.site)
            self._tell(map(self._erase, filter(self._is_undone, reply.erasures)))
            database.set(
                _ERASED_THROUGH, max([reply.erased_through, *(own.turn for own in reply.erasures)])
            )
            spool.count_on_from(database, reply.heard_through)
            answers: list[Answer] = []
            if reply.told or (reply.has_taken and batch.through):
                # If a kill loses a mere receipt, the batch is sent again.
                with database.transaction(is_urgent=True, may_wait=not reply.told):
                    if reply.has_taken and batch.through:
                        spool.acknowledge(database, batch.through)
                        database.set(_HEARD_THROUGH, batch.through)
                    for told in reply.told:
                        answers += self._take(told)
            self._tell(answers)
            if reply.has_taken:
                self._send_wanted_vectors(reply)
            # Only once all is sent, or a shorter one would cost what this device brings.
            if reply.retention_s != database.retention_s and reply.has_taken and not self.waiting():
                log.info(
                    "Sightings are now kept for the site's %.4g hours", reply.retention_s / 3600
                )
                database.set("retention_s", reply.retention_s)

    def _take(self, told: Told) -> Iterator[Answer]:
        database, now = self._database, told.sighting
        if not (before := namings.current(database, told.key)):
            return
        if now is None:
            spool.drop(database, [told.key])
            yield Erasure(frozenset([told.key]), has_expired=True)
            return
        state = spool.state_of(database, told.key)
        person = replace(now.person, name=now.person.name or now.possibly)
        if spool.adopt(database, person, told.is_staff):
            yield Renamed(person)
            if before.person.number == person.number:
                before = before.after(Renamed(person))
        seen = database.sightings([told.key])[told.key]
        was_sure = bool(before.person.name)
        spool.assign(database, seen, person, told.is_confirmed)
        if now.probability is not None:
            namings.store(database, person, {told.key: now.probability})
        if seen.camera is None or state is None:  # nobody was told of it under the site's numbers
            return
        if state != spool.ASSIGNED:
            yield Assigned(now, seen.camera, seen.end)
        elif before.person.number != person.number or was_sure != bool(now.person.name):
            yield Revision(
                key=seen.key,
                camera=seen.camera,
                end=seen.end,
                person=now.person,
                previous=before.person,
                probability=now.probability,
                possibly=now.possibly,
            )

    def _is_undone(self, order: ErasureOrder) -> bool:
        """An order is repeated if its receipt was lost."""
        is_known = erasing.is_forgotten(self._database, order.notice.fleet_id)
        return not is_known or bool(self._database.sightings(order.keys))

    def _erase(self, order: ErasureOrder) -> Erasure:
        name = spool.name_of(self._database, order.notice.fleet_id)
        # The site cannot list those of theirs that have yet to be brought to it.
        keys = [
            *order.keys,
            *spool.unsent(self._database, erasing.keys_of(self._database, order.notice)),
        ]
        with acting("fleet"):
            erasure, erased = forgetting.carry_out(self._database, order.notice, keys, name)
        beyond = "; ".join(erased.beyond_reach) or "nothing"
        log.info(
            "Person %d is forgotten, on the site's word. Beyond reach: %s", erased.person, beyond
        )
        return erasure

    def _tell(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self._announce(answer)

    def _send_wanted_vectors(self, reply: Reply) -> None:
        database = self._database
        wanted = {own: f"{reply.fingerprint}:{own}" for own in (reply.matching, reply.next) if own}
        before = str(database.setting(_WANTED) or "").split()
        for prompts, entry in wanted.items():
            if entry not in before:
                spool.send_vectors_again(database, prompts)
        database.set(_WANTED, " ".join(wanted.values()))
