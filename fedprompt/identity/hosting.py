"""A site's side: it links the tracks of all its devices, and tells each what became of its own."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.vectors import unit
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.linking.reviser import Reviser
from fedprompt.identity.linking.tracks import Intake
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.roster import DeviceState
from fedprompt.identity.store import erasing, members
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.members import Member
from fedprompt.identity.store.outputs import gallery_id
from fedprompt.protocol.sync import Batch, Reply, Report, SentTrack
from fedprompt.protocol.tracks import Embedding, Person, TrackUpdate, Vectors

__all__ = ["Elsewhere", "Host", "Member"]

log = logging.getLogger(__name__)

MAX_MEMBERS = 256

_LATE_S = 60.0


@dataclass(frozen=True)
class Elsewhere:
    """How another device's camera saw someone: what a device learns across cameras from."""

    key: int
    person: int
    camera: str
    start: float
    end: float
    vector: Vectors  # less its camera's mean

    def sighting_of(self, person: Person) -> SightingRecord:
        return SightingRecord(self.key, person, None, self.camera, 0.0, self.start, self.end)


class Host:
    """Making one turns a gallery into a site's. Safe from any thread."""

    def __init__(
        self,
        database: Database,
        index: CurrentIndex,
        intake: Intake,
        reviser: Reviser,
        unindex: Callable[[Iterable[int]], None],
        site: str,
    ) -> None:
        self.next_prompts: str | None = None  # whose vectors it takes beside the matching ones
        # The running site sets these.
        self.live_states: Callable[[], list[DeviceState]] = list
        self.fetch_crops: Callable[[int], list[bytes]] = lambda _: []
        self.on_retired: Callable[[], None] = lambda: None
        self._database = database
        self._index = index
        self._intake = intake
        self._reviser = reviser
        self._unindex = unindex
        if database.site or (not database.setting("hosts") and database.newest_tracks(1)):
            raise FedPromptError(
                f"{database.path} is a device's gallery. Give the site a --state of its own. "
                "The device brings its people along when it joins."
            )
        if (hosted := database.setting("hosts")) not in (None, site):
            raise FedPromptError(
                f"{database.path} holds the site {hosted!r}. Give that --name, or a new --state."
            )
        database.set("hosts", site)
        self._id = gallery_id(database)

    def members(self) -> list[Member]:
        return members.everyone(self._database)

    def admit(self, name: str, gallery: str) -> Member:
        with self._database.transaction():
            if len(self.members()) >= MAX_MEMBERS:
                raise FedPromptError(
                    f"A site has {MAX_MEMBERS} devices at most. Retire those that are gone."
                )
            return members.admit(self._database, name, gallery)

    def save(self, member: Member) -> None:
        with self._database.transaction(is_urgent=True):
            members.save(self._database, member)

    def newest_news(self) -> dict[int, int]:
        return members.newest_news(self._database)

    def last_erasure(self) -> int:
        return members.last_erasure(self._database)

    def enrolments_without(self, prompts: str) -> list[int]:
        return members.enrolments_without(self._database, prompts)

    def brought_enrolments(self) -> dict[int, int]:
        return members.brought_enrolments(self._database)

    def take_over(self, key: int, jpegs: Sequence[bytes]) -> None:
        members.take_over(self._database, key, jpegs)

    def holder_of(self, key: int) -> int | None:
        return members.holder_of(self._database, key)

    @contextmanager
    def together(self, *, is_urgent: bool) -> Iterator[None]:
        """Make one transaction of the block, so that many reports share one wait for the disk."""
        with self._database.lock:
            try:
                with self._database.transaction(is_urgent=is_urgent):
                    yield
            except BaseException:
                self._index.discard()  # it has vectors that the file has not
                raise

    def take(self, member: Member, report: Report, width: int | None) -> tuple[Member, Reply]:
        """Store a report, `together` with others, and give its device as it then stands.

        `width` is that of the matching prompts' vectors. Until it is known, no track is taken.
        """
        database, batch = self._database, report.batch
        reply = Reply(site=self._id, time=0.0, retention_s=database.retention_s)
        if report.site not in (None, self._id) or report.heard_through > member.heard_through:
            return member, replace(reply, has_lost=True)
        members.mark_told(database, member, report.told_through)
        now = replace(member)
        if report.erased_through is not None:  # lower than before, if it was restored
            now.erased_through = min(report.erased_through, members.last_erasure(database))
        if report.site is None:  # it joins afresh, so its turns may begin again
            now.heard_through = 0
        elif width:
            fits = report.status.fingerprint == database.setting("fingerprint")
            self._store(member, batch, width if fits else None)
            now.heard_through = max(member.heard_through, batch.through)
            if not batch.has_tallies and (batch.through or not member.in_step_at):
                now.in_step_at = time.time()
            reply = replace(
                reply,
                fingerprint=str(database.setting("fingerprint")),
                matching=self._index.version,
                next=self.next_prompts,
                has_taken=True,
            )
        if now != member:
            members.save(database, now)
        return now, replace(
            reply, heard_through=now.heard_through, erased_through=now.erased_through
        )

    def with_news_for(self, member: Member, reply: Reply) -> Reply:
        """Add what it has yet to be told."""
        if not reply.has_lost:
            with self._database.lock:
                told, through = members.untold(self._database, member)
                erasures = members.erasures_for(self._database, member)
                if told:  # or a kill would have these turns given out again
                    self._database.commit()
            reply = replace(reply, told=told, told_through=through, erasures=erasures)
        return replace(reply, time=time.time())

    def elsewhere(self, member: Member, people: Sequence[int]) -> list[Elsewhere]:
        """Give other devices' views of people whom this one has seen too."""
        with self._database.lock:
            index = self._index()
            keys = members.elsewhere(self._database, member.number, people)
            return [
                Elsewhere(
                    *(seen.key, seen.person.number, str(seen.camera), seen.start, seen.end),
                    index.standardiser.centred(vector[None], [seen.camera])[0],
                )
                for seen, vector in self._database.vectors(keys, index.version)
            ]

    def _store(self, member: Member, batch: Batch, width: int | None) -> None:
        """Known tracks come first, so that a new one meets everyone who is in view with it."""
        database = self._database
        for turn, parcel in batch.parcels.items():
            if turn > member.heard_through:
                self._unindex(members.unpack(database, member, parcel))
        known = database.sightings(track.key for track in batch.tracks)
        for track in sorted(batch.tracks, key=lambda own: (own.key not in known, own.start)):
            vectors = self._vectors_of(track, width)
            shift_s = 0.0
            if seen := known.get(track.key):
                if track.brought and track.brought.is_confirmed:  # the site may have been restored
                    members.take_marks(
                        database, database.numbered(seen.person.number), track.brought
                    )
                if self._is_anothers(member, seen, track):
                    if not track.is_at_site:
                        members.tell(database, member, track.key)
                    continue
                # A clock that was set meanwhile must not move a track.
                shift_s = 0.0 if track.is_recorded else seen.start - track.start
                self._update(seen, track, vectors, shift_s)
            elif self._is_gone(track):
                members.tell(database, member, track.key)
                continue
            else:
                self._add(member, track, vectors)
            if (vector := vectors.get(self.next_prompts)) is not None:
                database.put_vector(track.key, str(self.next_prompts), vector)
            if track.age_s > _LATE_S and track.camera:
                members.backdate(database, track.key, track.age_s)
            members.store_details(database, member, track, shift_s)
            if not track.is_at_site:
                members.tell(database, member, track.key)

    def _is_anothers(self, member: Member, seen: SightingRecord, track: SentTrack) -> bool:
        """The site holds enrolments itself, and a copy of a state folder may have brought it."""
        holder = self.holder_of(seen.key)
        return holder != member.number and (
            track.is_at_site or (holder, seen.camera) == (None, None)
        )

    def _is_gone(self, track: SentTrack) -> bool:
        database = self._database
        is_forgotten = track.brought and erasing.is_forgotten(database, track.brought.fleet_id)
        return bool(track.is_at_site or is_forgotten or erasing.is_erased(database, track.key))

    def _add(self, member: Member, track: SentTrack, vectors: dict[str | None, np.ndarray]) -> None:
        database, brought = self._database, track.brought
        camera = member.camera(track.camera) if track.camera else None
        vector = vectors.get(self._index.version)
        if camera and vector is not None and not brought:
            update = self._update_of(track, camera, vector)
            if not (sighting := self._intake.identify(update)).is_stored:
                raise StorageError(self._intake.problem)  # or the device would drop its own copy
            self._reviser.announce([sighting])
            members.set_similarity(database, track.key, sighting.similarity)
            return
        seen = SightingRecord(
            track.key,
            members.person_for(database, brought) if brought else database.get_or_create_person(),
            None,
            camera,
            database.clock.now() - max(track.age_s, 0),
            track.start,
            track.end,
            track.recording,
            is_confirmed=bool(brought and brought.is_confirmed),
            crops_seen=track.crops_seen,
        )
        database.add(seen)
        database.set_scrap(seen.key, track.is_scrap)
        if brought:
            members.mark_brought(database, seen.key, brought)
        if not track.crops:
            database.make_history([seen.key])
        elif vector is not None:
            self._put_vector(seen, vector)

    def _update(
        self,
        seen: SightingRecord,
        track: SentTrack,
        vectors: dict[str | None, np.ndarray],
        shift_s: float,
    ) -> None:
        database, version = self._database, self._index.version
        if track.is_recorded and seen.recording != track.recording:  # its file is being run again
            database.set_times(seen.key, track.start, track.end, track.recording)
            seen = replace(seen, start=track.start, end=track.end)
        if track.crops_seen != seen.crops_seen:
            database.set_crops_seen(seen.key, track.crops_seen)
            database.keep_vectors(seen.key, [version])
        vector = vectors.get(version)
        stored = members.vector_of(database, seen.key, version)
        if vector is not None and (stored is None or track.crops_seen != seen.crops_seen):
            self._put_vector(seen, vector)
        # A report that is only repeated, or only has new vectors, does not renew its retention.
        if seen.camera and (end := track.end + shift_s) > seen.end:
            self._intake.update([replace(self._update_of(track, seen.camera, None), end=end)])
        database.set_scrap(seen.key, track.is_scrap)

    def _put_vector(self, seen: SightingRecord, vector: np.ndarray) -> None:
        self._database.put_vector(seen.key, self._index.version, vector)
        self._database.queue(seen.person)
        self._index().load([seen.key])

    def _update_of(self, track: SentTrack, camera: str, vector: np.ndarray | None) -> TrackUpdate:
        version = self._index.version
        return TrackUpdate(
            key=track.key,
            camera=camera,
            start=track.start,
            end=track.end,
            recording=track.recording,
            embedding=None if vector is None else Embedding(vector, version, track.crops_seen),
            is_scrap=track.is_scrap,
        )

    def _vectors_of(self, track: SentTrack, width: int | None) -> dict[str | None, np.ndarray]:
        """Give those that can be compared with the site's."""
        vectors: dict[str | None, np.ndarray] = {}
        for prompts, content in track.vectors.items():
            if width and len(content) == 2 * width:
                vector = np.frombuffer(content, "<f2").astype(np.float32)
                if np.isfinite(vector).all() and vector.any():
                    vectors[prompts] = unit(vector)
        return vectors
