"""The identity service: the only way into a gallery, and the only writer of its file.

It takes tracks with their vectors, and answers with assignments, revisions and erasures. It has no
engine, and stores crops without decoding them. One process at a time has a gallery's service;
`access.py` finds it.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from fedprompt.analytics.building import build_report
from fedprompt.analytics.period import Period
from fedprompt.analytics.types import Report
from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.reminders import Reminders
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.identity import replica, roster, upkeep
from fedprompt.identity.erasures import Erased
from fedprompt.identity.found import Found
from fedprompt.identity.hosting import Host
from fedprompt.identity.linking.association import Association
from fedprompt.identity.linking.index import CurrentIndex
from fedprompt.identity.linking.prompts import MatchingPrompts
from fedprompt.identity.linking.reviser import Listener, Reviser
from fedprompt.identity.linking.searching import search
from fedprompt.identity.linking.tracks import Intake
from fedprompt.identity.people import corrections, doubts, enrolment, forgetting, labels, profiles
from fedprompt.identity.people.labels import LabelledPerson
from fedprompt.identity.replica import Replica
from fedprompt.identity.results import Changes, NoSuchPersonError, OtherPromptsError, Summary
from fedprompt.identity.roster import DeviceState
from fedprompt.identity.store import (
    audit,
    directory,
    erasing,
    footage,
    history,
    members,
    namings,
    occupancy,
    outputs,
    passages,
)
from fedprompt.identity.store.backups import back_up, check_backup, check_target, restore
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.outbox import LASTING, Outbox, Queued
from fedprompt.identity.store.tallies import read_records
from fedprompt.protocol.tracks import (
    Answer,
    Embedding,
    Erasure,
    MatchWith,
    Passage,
    Person,
    Reembedded,
    Renamed,
    Sighting,
    SimilarityScale,
    TrackUpdate,
    Vectors,
)

__all__ = [
    "LASTING",
    "IdentityService",
    "LabelledPerson",
    "Outbox",
    "Queued",
    "back_up",
    "check_backup",
    "check_target",
    "restore",
]

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

_CHECK_STORAGE_EVERY_S = 1.0


def _operation(
    function: Callable[Concatenate[Database, P], T],
) -> Callable[Concatenate["IdentityService", P], T]:
    """Make a method of a function that takes the database first."""

    @wraps(function)
    def method(self: "IdentityService", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(self._database, *args, **kwargs)

    return method


def _correction(
    function: Callable[Concatenate[Database, P], T],
) -> Callable[Concatenate["IdentityService", P], T]:
    """The same for one that may move sightings, which listeners then hear of."""

    @wraps(function)
    def method(self: "IdentityService", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._database.lock:
            _refuse_if_joined(self._database)
            result = function(self._database, *args, **kwargs)
            self._reviser.announce_corrections()
            return result

    return method


def _refuse_if_joined(database: Database) -> None:
    if site := database.site:
        raise FedPromptError(f"{database.path} belongs to the site {site!r}. Do that there.")


class IdentityService:
    """Everything that can be done to a gallery. Every method is safe to call from any thread.

    One that takes an `Embedding` raises `OtherPromptsError` unless that is from the prompts that
    `matching` names, and `prepare` has been called for those.
    """

    def __init__(self, path: Path) -> None:
        self._repair = upkeep.Repair(path)
        self._database = database = self._repair.database
        self._index = CurrentIndex(database)
        self._prompts = MatchingPrompts(database, self._index)
        self._association = Association(database, self._index)
        self._reviser = Reviser(database, self._index, self._association)
        self._intake = Intake(database, self._index, self._association, self._reviser)
        self._reminders = Reminders(log)
        self._host: Host | None = None
        database.on_loss = self._start_afresh

    # Tracks

    def identify(self, track: TrackUpdate) -> Sighting:
        """Give a new track a person, who may be new, and may be revised."""
        _refuse_if_joined(self._database)
        with self._database.lock:
            self._reviser.announce([sighting := self._intake.identify(track)])
            return sighting

    def update(self, tracks: Sequence[TrackUpdate]) -> None:
        """Take what has become of tracks since they were identified."""
        with self._database.lock:
            self._intake.update(tracks)

    store_passages = _operation(passages.store_passages)
    begin_footage = _operation(footage.begin)

    def note_progress(self, number: int, seconds: float, unmatched: Sequence[Passage]) -> None:
        """Say how far a file has been counted, with the passages of its tracks without a person."""
        with self._database.lock:
            self._expired(footage.note_progress(self._database, number, seconds, unmatched))

    def review(self, *, settles: bool = False) -> None:
        """Finish the pending reviews. If it `settles`, a young gallery looks at everyone again."""
        _refuse_if_joined(self._database)
        self._reviser.review_all(settles=settles)

    def review_only_on_request(self, is_on_request: bool) -> None:
        """Keep the background from reviewing, so that a recording gives the same ids each time."""
        self._reviser.is_on_request = is_on_request

    def scale(self) -> SimilarityScale:
        with self._database.lock:
            return self._association.scale()

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Tell it each answer once that is stored: in order, on any thread, and under the lock."""
        with self._database.lock:
            self._reviser.listeners.append(listener)
            self._reviser.announce_corrections()
        try:
            yield
        finally:
            with self._database.lock:
                self._reviser.listeners.remove(listener)

    # Looking at people

    numbered = _operation(Database.numbered)
    named = _operation(Database.named)
    everyone = _operation(Database.everyone)
    people = _operation(Database.people)
    page_of_people = _operation(directory.page_of)
    profile = _operation(profiles.profile_of)
    links = _operation(profiles.links_of)
    camera_map = _operation(profiles.map_of)
    checked_camera = _operation(profiles.checked_camera)
    most_doubtful = _operation(doubts.most_doubtful)
    audit_log = _operation(audit.entries)
    occupancy = _operation(occupancy.occupancy)

    def crops(self, key: int) -> list[bytes]:
        """Give a sighting's JPEGs. A site fetches them from the device that holds them."""
        if members.holder_of(self._database, key) is None or not self._database.crop_count(key):
            return self._database.crops(key)
        if not self._host:
            raise FedPromptError("The crops are on the site's devices. Start the site first.")
        return self._host.fetch_crops(key)

    def person(self, number: int) -> Person | None:
        """Give whom a number leads to, through any merges, or None once they are forgotten."""
        with suppress(NoSuchPersonError):
            return self._database.numbered(number)
        return None

    sighting = _operation(namings.current)

    def person_of(self, key: int) -> Person | None:
        """Give whose a sighting is now, with their name if that is sure. None once it is gone."""
        seen = self.sighting(key)
        return seen.person if seen else None

    def search(self, people: Sequence[Embedding], camera: str | None, limit: int) -> list[Found]:
        """Say who each is. They are different people, as in one photo."""
        with self._database.lock:
            vectors = [self._index(own.prompts).standardise(own.vector, camera) for own in people]
            index = self._index()
            appearance = self._association.model(index).appearance
            found = search(self._database, index, appearance, vectors, limit)
        try:
            for number in [own.match.person.number for own in found if own.match] or [0]:
                audit.record(self._database, "search", number or None)
        except StorageError as error:
            self._reminders.warn("audit", f"{error} Searches are missing from the audit log.")
        return found

    def lookalikes(self, number: int, limit: int) -> list[Summary]:
        """List who else looks most like them. That is no search, as no picture is brought."""
        with self._database.lock:
            return profiles.lookalikes(self._database, self._index(), number, limit)

    def report(
        self,
        since: str | None = None,
        until: str | None = None,
        *,
        staff: bool = True,
        timezone: str | None = None,
        visit_gap: str | None = None,
    ) -> Report:
        """Count a period. The arguments are as a user typed them; the last two have defaults."""
        rules = history.rules_of(self._database, timezone, visit_gap)
        period = Period.parse(since, until, rules.local)
        away = roster.out_of_reach(self._database, self.devices())
        records = read_records(self._database, period, rules, staff=staff)
        return build_report(records, rules, away, staff=staff)

    # Correcting people

    merge = _correction(corrections.merge)
    split = _correction(corrections.split)
    settle_doubt = _correction(corrections.answer)

    def enrol(
        self,
        name: str,
        embedding: Embedding,
        crops: Sequence[bytes],
        person: int | None,
        version: str | None = None,
    ) -> Person:
        """Keep pictures under a name, beyond the retention period."""
        _refuse_if_joined(database := self._database)
        with database.lock:
            index = self._index(embedding.prompts)
            with database.transaction():
                seen = enrolment.enrol(database, name, crops, embedding.crops_seen, person, version)
                database.put_vector(seen.key, index.version, embedding.vector)
            index.add([(seen, embedding.vector)])
            self._reviser.announce([Renamed(seen.person)])
            return seen.person

    def change(self, number: int, changes: Changes, version: str | None = None) -> Summary:
        """Name a person, mark them as staff, or both."""
        with self._database.lock:
            _refuse_if_joined(self._database)
            person = corrections.change(self._database, number, changes, version)
            self._reviser.announce([Renamed(person)])
            return directory.summary_of(self._database, person)

    def forget(self, number: int, version: str | None = None) -> Erased:
        """Erase a person, here and in the files that were written, and say what that reached."""
        with self._database.lock:
            _refuse_if_joined(self._database)
            directory.unchanged(self._database, number, version)
            erasure, erased = forgetting.forget(self._database, number)
            self._erased(erasure)
            awaited = {member.name for member in members.everyone(self._database)}
            theirs = ["what the devices have sent on or filmed, which each lists in its log"]
            beyond_reach = erased.beyond_reach + (theirs if awaited else [])
            return replace(erased, beyond_reach=beyond_reach, awaited=sorted(awaited))

    note_output = _operation(forgetting.note_output)
    note_saved_crops = _operation(forgetting.note_saved_crops)
    is_forgotten = _operation(erasing.is_forgotten)
    is_erased = _operation(erasing.is_erased)
    unannounced_erasures = _operation(erasing.unannounced)
    mark_announced = _operation(erasing.mark_announced)

    # Sites

    join = _operation(replica.join)
    gallery_id = _operation(outputs.gallery_id)

    def site(self) -> str | None:
        """Name the site that this device's gallery has joined."""
        return self._database.site

    def replica(self, announce: Listener) -> Replica:
        """Give the device's side, once it has joined. Erasures also leave the index."""

        def unindex_and_announce(answer: Answer) -> None:
            if isinstance(answer, Erasure):
                self._unindex(answer.keys)
            announce(answer)

        return Replica(self._database, self._index, unindex_and_announce)

    def host(self, site: str) -> Host:
        """Give the site's side."""
        parts = self._database, self._index, self._intake, self._reviser
        self._host = Host(*parts, self._unindex, site)
        return self._host

    def devices(self) -> list[DeviceState]:
        """List a site's devices, with the erasures that each has yet to confirm."""
        return self._host.live_states() if self._host else roster.stored_states(self._database)

    def retire(self, device: str) -> None:
        """Stop waiting for a device that is gone for good. Its sightings stay, without crops."""
        roster.retire(self._database, device, self.devices())
        if self._host:
            self._host.on_retired()

    # Prompts

    def matching(self) -> MatchWith | None:
        """Say which bundle and prompts it matches with. A new gallery has none."""
        return self._prompts.stored()

    def match_with(self, prompts: MatchWith, strangers: Vectors) -> None:
        """Move to other prompts or another bundle. `strangers` is as for `prepare`."""
        self._prompts.move_to(prompts, strangers)

    def prepare(self, prompts: str, strangers: Vectors) -> None:
        """Build the index, given vectors of a few drawn strangers from the matching prompts."""
        with self._database.lock:
            if prompts == self._index.version and self._index.built is None:
                self._database.drop_damaged_vectors(strangers.shape[1])
                self._index.prepare(strangers)
                self._index()

    def may_lack_vectors(self) -> bool:
        return self._prompts.may_lack_vectors

    without_vectors = _operation(Database.without_vectors)

    def put_vectors(self, prompts: str, made: Sequence[Reembedded]) -> None:
        self._prompts.put_vectors(prompts, made)

    def finish_embedding(self, next_prompts: str) -> None:
        """Do a step of tidying, once no sighting lacks a vector. It spares the next prompts'."""
        self._prompts.finish(next_prompts)

    # Learning and delivery

    newest_own_tracks = _operation(labels.newest_own_tracks)
    setting = _operation(Database.setting)
    store_setting = _operation(Database.set)

    def labelled_people(self, tracks: int) -> list[LabelledPerson]:
        return labels.labelled_people(self._database, self._index, self._association, tracks)

    def outbox(self, receivers: Collection[str]) -> Outbox:
        return Outbox(self._database, receivers)

    # Upkeep

    note_cameras = _operation(directory.note_cameras)
    note_shapes = _operation(directory.note_shapes)
    store_rules = _operation(history.store_rules)

    def now(self) -> float:
        """Read the clock that retention counts by. That takes no lock."""
        return self._database.clock.now()

    def retention_s(self) -> float:
        """It takes no lock."""
        return self._database.retention_s

    def problem(self) -> str | None:
        """Say why sightings cannot be stored, or else what is wrong with the file or the clock."""
        database = self._database
        return (
            self._intake.problem
            or self._repair.problem
            or database.clock.problem
            or database.shortfall
        )

    def is_failing(self) -> bool:
        """Say whether its file is damaged, or could not be written when that was last tried."""
        return self._database.has_failed or self._database.is_damaged

    def check(self) -> None:
        """Look for damage, and rescue the file if there is room. Otherwise it is tried later."""
        self._repair.check()
        with suppress(StorageError):
            self.repair()

    def repair(self) -> None:
        """Rescue the file, if it has proved to be damaged."""
        with self._database.lock:
            if self._database.is_damaged:
                self._repair.rescue()
                self._start_afresh()

    def catch_up(self) -> None:
        """Read the file anew, if another process has had it since."""
        with self._database.lock:
            if self._database.was_changed_elsewhere():
                self._database.reopen()
                self._start_afresh()

    def expire(self) -> None:
        """Delete what has outlived the retention period."""
        try:
            upkeep.enforce_retention(self._database, self._expired)
        except StorageError as error:  # a device tries again
            log.warning("%s", error)

    @contextmanager
    def maintained(self, supervisor: Supervisor, budget_bytes: int | None) -> Iterator[None]:
        """Revise ids, delete what has expired, and mend damage, on threads of its own."""
        log.info("Gallery: sightings are kept for %.4g hours", self.retention_s() / 3600)
        with ExitStack() as stack:
            stack.callback(self._stop_deferring)
            self._database.may_defer = True
            jobs = [
                ("gallery storage", self._check_storage, 2 * _CHECK_STORAGE_EVERY_S),
                ("gallery retention", self._enforce_retention, None),
            ]
            if not self._database.site:
                jobs.append(("gallery revision", self._revise, None))
            if budget_bytes:
                budget = upkeep.DiskBudget(self._database, self._unindex, budget_bytes)
                jobs.append(("disk budget", budget.step, upkeep.BUDGET_EVERY_S))
            for name, step, max_backoff_s in jobs:
                stack.enter_context(supervisor.running(name, step, max_backoff_s=max_backoff_s))
            yield

    def _erased(self, erasure: Erasure) -> None:
        if erasure.keys or erasure.people:
            with self._database.lock:
                self._unindex(erasure.keys)
                self._reviser.announce([erasure])

    def _expired(self, keys: Iterable[int]) -> None:
        self._erased(Erasure(frozenset(keys), has_expired=True))

    def _unindex(self, keys: Iterable[int]) -> None:
        with self._database.lock:
            if (index := self._index.built) is not None:
                index.remove(keys)

    def _start_afresh(self) -> None:
        self._index.discard()
        self._prompts.may_lack_vectors = True

    def _stop_deferring(self) -> None:
        self._database.may_defer = False
        try:
            self._database.commit()
        except FedPromptError as error:
            log.warning("%s The last few seconds of its tracks are lost.", error)

    def _revise(self, worker: Worker) -> None:
        try:
            self._reviser.step(worker)
        except OtherPromptsError:  # a new site has none until a device has come
            worker.rest(_CHECK_STORAGE_EVERY_S)

    def _enforce_retention(self, worker: Worker) -> None:
        upkeep.enforce_retention(self._database, self._expired, worker)

    def _check_storage(self, worker: Worker) -> None:
        """Commit what has waited, and let health recover with the disk though nobody comes by."""
        self.repair()
        self._database.commit_if_due()
        if self._intake.problem or self._database.has_failed:
            with self._database.lock:
                self._database.try_writing()
                self._intake.problem = None
        worker.recovered()
        worker.rest(_CHECK_STORAGE_EVERY_S)
