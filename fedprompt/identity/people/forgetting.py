"""Forgetting someone: in the gallery, and in every file that was written from it.

The files come first. If that is cut short, the person is still there to be forgotten again.
"""

import logging
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import writing
from fedprompt.core.rotation import parts_of
from fedprompt.identity.erasures import Erased, OutputKind
from fedprompt.identity.store import audit, erasing, outputs
from fedprompt.identity.store.copies import drop_abandoned_backup, is_used_as_a_gallery
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.erasing import Traces
from fedprompt.identity.store.schema import has_gallery_header
from fedprompt.protocol.event_records import erase_names
from fedprompt.protocol.events import Forgotten
from fedprompt.protocol.tracks import Erasure

log = logging.getLogger(__name__)

_SAVED_CROP = re.compile(r"(\d{1,19})-.*\.jpg")  # a sighting's key, and a position
_SAVED_AS = "saved_crops/"  # and a fleet id: the setting that lists their keys


@dataclass
class _Account:
    """What was reached, and what was not."""

    erased: list[str] = field(default_factory=list)
    beyond_reach: list[str] = field(default_factory=list)


def forget(database: Database, number: int) -> tuple[Erasure, Erased]:
    person = database.numbered(number)
    notice = erasing.notice_for(database, person)
    keys = erasing.keys_of(database, notice)
    return carry_out(database, notice, keys, person.name)


def carry_out(
    database: Database, notice: Forgotten, keys: Iterable[int], name: str | None
) -> tuple[Erasure, Erased]:
    """Erase these sightings and this name, on this gallery's word or its site's."""
    traces = Traces(frozenset(keys), {notice.fleet_id, *notice.former_fleet_ids}, name)
    account = _Account()
    for kind, place in outputs.noted(database):
        _reach(database, kind, place, traces, account)
    with database.transaction(is_urgent=True):
        events = erasing.forget(database, notice, traces)
        audit.record(database, "forget", notice.person)
    gone = [f"{_counted(len(traces.keys), 'sighting')}, with their crops and vectors"]
    gone += ["their name"] if name else []
    gone += [f"{_counted(events, 'event')} that had yet to be sent"] if events else []
    return (
        Erasure(frozenset(traces.keys), frozenset([notice.person])),
        Erased(notice.person, len(traces.keys), gone + account.erased, account.beyond_reach, []),
    )


def note_output(database: Database, kind: OutputKind, place: str) -> None:
    """List a place, so that erasures reach it. It also catches up on those that it has missed."""
    with database.lock:
        outputs.note(database, kind, place)
        if kind in ("events", "backup") and (traces := erasing.past_traces(database)).fleet_ids:
            _reach(database, kind, place, traces, _Account())


def note_saved_crops(database: Database, folder: str, fleet_id: str, keys: list[int]) -> None:
    """List whose sightings these are, as the saved crops outlive them."""
    with database.lock:
        note_output(database, "crops", folder)
        saved = sorted({*_saved_as(database, fleet_id), *keys})
        database.set(_SAVED_AS + fleet_id, " ".join(map(str, saved)))


def _saved_as(database: Database, fleet_id: str) -> list[int]:
    return [int(key) for key in str(database.setting(_SAVED_AS + fleet_id) or "").split()]


def _reach(
    database: Database, kind: OutputKind, place: str, traces: Traces, account: _Account
) -> None:
    path = Path(place)
    try:
        with writing(path):
            if kind == "receiver":
                account.beyond_reach.append(f"events already sent to {place}")
            elif kind == "video":
                if parts_of(path):
                    account.beyond_reach.append(f"their picture, with no name, in {place}")
            else:
                _ERASERS[kind](database, path, traces, account)
    except FedPromptError as error:
        log.warning("Someone who is forgotten may still be in %s. %s", place, error)
        account.beyond_reach.append(f"whatever is in {place}. {error}")


def _erase_in_events(_: Database, path: Path, traces: Traces, account: _Account) -> None:
    fleet_ids = set(traces.fleet_ids)
    if count := sum(erase_names(part, fleet_ids, traces.name) for part in parts_of(path)):
        account.erased.append(f"their name in {_counted(count, 'line')} of {path}")


def _erase_crops(database: Database, folder: Path, traces: Traces, account: _Account) -> None:
    """Delete their files. One whose sighting has expired is theirs if it was saved as theirs."""
    names = {file: _SAVED_CROP.fullmatch(file.name) for file in folder.glob("*.jpg")}
    keys = {file: int(name[1]) for file, name in names.items() if name}
    kept = set(database.sightings(keys.values()))
    saved_as_theirs = {key for own in traces.fleet_ids for key in _saved_as(database, own)}
    their_keys = {*traces.keys, *(saved_as_theirs - kept)}
    theirs = [file for file, key in keys.items() if key in their_keys]
    for file in theirs:
        file.unlink()
    if theirs:
        account.erased.append(f"{_counted(len(theirs), 'saved crop')} in {folder}")
    known = their_keys | kept
    if count := sum(key not in known for key in keys.values()):
        account.beyond_reach.append(
            f"{_counted(count, 'saved crop')} of expired sightings in {folder}, which may show them"
        )


def _erase_in_backup(database: Database, path: Path, traces: Traces, account: _Account) -> None:
    drop_abandoned_backup(path)
    if not is_used_as_a_gallery(path) and has_gallery_header(path):
        with closing(Database(path, is_backup=True)) as backup:
            if backup.setting(outputs.GALLERY_ID) == outputs.gallery_id(database):
                if count := erasing.erase_in_copy(backup, database, traces):
                    account.erased.append(f"{_counted(count, 'sighting')} in the backup {path}")
                return
    account.beyond_reach.append(f"the backup that was at {path}, if you have kept it")


_ERASERS: dict[str, Callable[[Database, Path, Traces, _Account], None]] = {
    "events": _erase_in_events,
    "crops": _erase_crops,
    "backup": _erase_in_backup,
}


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
