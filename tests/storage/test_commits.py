"""Few commits, and none too late. Another connection sees what a kill would leave."""

import sqlite3
import subprocess
from dataclasses import replace

import pytest

from fedprompt.core.errors import StorageError
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Gallery
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.identity.store import connection
from fedprompt.protocol.events import Identified, Left
from fedprompt.protocol.tracks import Revision, Sighting, TrackUpdate
from tests.storage.conftest import bytes_in, query
from tests.support.insides import database_of, pipeline_of, update, with_crops
from tests.support.scenes import PEOPLE, Walk
from tests.support.stages import Recorder, ScriptedSource, frames_of, run_to_end, true_boxes
from tests.support.waiting import wait_until

WALKS = [Walk(person, 1 + 10 * person, lane=person % 4) for person in range(8)]


class FailingCommit:
    """A connection whose next commit meets an I/O error."""

    def __init__(self, database):
        self._database, self._real = database, database._sqlite
        database._sqlite = self

    def __getattr__(self, name):
        return getattr(self._real, name)

    def execute(self, statement, values):
        if statement == "COMMIT":
            self._database._sqlite = self._real
            raise sqlite3.OperationalError("disk I/O error")
        return self._real.execute(statement, values)


def commits_of(path):
    ((content,),) = query(path, "PRAGMA integrity_check")
    assert content == "ok"
    return int.from_bytes(path.read_bytes()[24:28], "big")


def end_on_disk(path, seen):
    return query(path, f"SELECT end_at FROM sightings WHERE key = {seen.key}")[0][0]


@pytest.fixture
def running(gallery, monkeypatch):
    """A gallery in which no commit comes of the time alone."""
    monkeypatch.setattr(connection, "DEFERRED_FOR_S", 3600)
    monkeypatch.setattr("fedprompt.identity.service._CHECK_STORAGE_EVERY_S", 0.02)
    with gallery:
        yield gallery


def test_a_tracks_updates_reach_the_disk_with_the_next_id_or_in_time(running, path, monkeypatch):
    seen = running.identify(PEOPLE[0], "door", start=1, end=2)
    update(running, seen, end=3)
    assert running.show(seen.person.number).last_seen == 3
    assert end_on_disk(path, seen) == 2
    running.identify(PEOPLE[1], "yard")
    assert end_on_disk(path, seen) == 3

    update(running, seen, end=4)
    monkeypatch.setattr(connection, "DEFERRED_FOR_S", 0)
    wait_until(lambda: end_on_disk(path, seen) == 4)


def test_nothing_waits_in_a_gallery_that_has_stopped(gallery, path):
    with gallery:
        update(gallery, seen := gallery.identify(PEOPLE[0], "door", start=1, end=2), end=3)
    assert end_on_disk(path, seen) == 3
    update(gallery, seen, end=4)
    assert end_on_disk(path, seen) == 4


def test_a_refused_change_leaves_what_waits(running, path):
    database = database_of(running)
    update(running, seen := running.identify(PEOPLE[0], "door", start=1, end=2), end=3)
    with pytest.raises(KeyError), database.transaction():
        database.set("undone", 1)
        database.set_end(seen.key, 9, 0)
        raise KeyError
    running.rename(seen.person.number, "Ana")
    assert query(path, "SELECT name FROM people") == [("Ana",)]
    assert (end_on_disk(path, seen), database.setting("undone")) == (3, None)


def test_forgetting_leaves_no_crop_that_was_waiting_or_replaced(running, path):
    seen = running.identify(PEOPLE[0], "door")
    jpegs = running.crops(seen)
    update(running, seen, crops=running.crop_embedder([PEOPLE[1]]))
    jpegs += running.crops(seen)
    running.forget(seen.person.number)
    assert not any(jpeg[-64:] in bytes_in(path.parent) for jpeg in jpegs)


def test_a_kill_undoes_what_waited_and_leaves_nothing_that_forgetting_misses(
    running, path, embedder, tmp_path
):
    seen = running.identify(PEOPLE[0], "door", start=1, end=2)
    jpegs = running.crops(seen)
    update(running, seen, end=3, crops=running.crop_embedder([PEOPLE[1]]))
    (left := tmp_path / "left").mkdir()
    # By another process, as closing the file here would drop this one's lock on it.
    subprocess.run(["cp", path, f"{path}-journal", left], check=True)
    assert jpegs[0][-64:] in (left / f"{path.name}-journal").read_bytes()

    after = Gallery(embedder, left / path.name)
    assert (after.show(seen.person.number).last_seen, after.crops(seen)) == (2, jpegs)
    after.forget(seen.person.number)
    assert jpegs[0][-64:] not in bytes_in(left)


def test_a_streams_ids_are_on_the_disk_before_it_hears_of_them(running, path):
    heard = []

    def listener(answer):
        if isinstance(answer, Sighting | Revision):
            stored = query(path, f"SELECT person FROM sightings WHERE key = {answer.key}")
            heard.append((type(answer), stored == [(answer.person.number,)]))

    with running.service.listening(listener):
        first = running.identify(PEOPLE[0], "door", start=0, end=1)
        running.merge(
            running.identify(PEOPLE[1], "door", start=10, end=11).person.number, first.person.number
        )
        update(running, first, end=20)  # so the two are side by side, and are parted
        running.identify(PEOPLE[2], "yard")
    assert heard[-2:] == [(Revision, True), (Sighting, True)]
    assert all(is_stored for _, is_stored in heard)


def test_a_recording_commits_about_once_a_track_and_gives_the_same_events(
    embedder, tmp_path, monkeypatch
):
    monkeypatch.setattr(connection, "DEFERRED_FOR_S", 3600)
    told, commits = [], []
    for room in (0, 2**62):
        monkeypatch.setattr(connection, "_ROOM_TO_DEFER", room)
        with Gallery(embedder, path := tmp_path / str(room)) as gallery:
            before = commits_of(path)
            camera = Camera(ScriptedSource("door", frames_of(*WALKS)))
            run_to_end(pipeline_of([camera], true_boxes, gallery, [sink := Recorder()]))
        commits.append(commits_of(path) - before)
        events = sink.of(Identified | Left)
        told.append([(type(own), own.time, own.track.person.number) for own in events])
    assert told[0] == told[1] and len(told[0]) == 2 * len(WALKS)
    assert commits[0] <= len(WALKS) + 3  # upkeep has its own, at the start and at the end
    assert commits[1] > 3 * len(WALKS)


def test_a_failed_commit_costs_only_what_waited(running, path):
    seen = running.identify(PEOPLE[0], "door", start=1, end=2)
    update(running, seen, end=3, crops=running.crop_embedder([PEOPLE[1]]))
    with database_of(running).lock, pytest.raises(StorageError):
        FailingCommit(database_of(running))
        running.rename(seen.person.number, "Ana")
    shown = running.show(seen.person.number)
    assert (shown.name, shown.last_seen) == (None, 2)
    assert running.search(PEOPLE[0]).candidates[0].similarity > 0.99  # the index went back too
    update(running, seen, end=4)
    running.rename(seen.person.number, "Ana")
    assert end_on_disk(path, seen) == 4


def test_a_backup_holds_what_was_waiting(running, path, tmp_path, command):
    update(running, seen := running.identify(PEOPLE[0], "door", start=1, end=2), end=3)
    command("edge_runtime gallery backup --state", path.parent, backup := tmp_path / "backup")
    assert end_on_disk(backup, seen) == 3


def test_a_device_sends_its_site_nothing_that_a_kill_could_undo(embedder, path, monkeypatch):
    monkeypatch.setattr(connection, "DEFERRED_FOR_S", 3600)
    gallery = Gallery(embedder, path)
    gallery.service.join("shop")
    crops = with_crops(gallery, gallery.crop_embedder([PEOPLE[0]]))
    track = TrackUpdate(key=7, camera="door", start=1, end=2, **crops)
    with gallery:
        replica = gallery.service.replica(lambda _: None)
        gallery.crop_embedder.in_step(lambda: replica.store(track))
        replica.update([replace(track, end=3)])
        assert end_on_disk(path, track) == 2
        batch = replica.next_batch(0)
        assert query(path, "SELECT turn FROM spool") == [(batch.through,)]
        assert end_on_disk(path, track) == 3


def test_nothing_waits_on_a_disk_that_is_nearly_full(disk, embedder):
    gallery = Gallery(embedder, path := disk.path / "gallery.sqlite")
    with gallery.maintained(Supervisor()):
        update(gallery, seen := gallery.identify(PEOPLE[0], "door", start=1, end=2), end=3)
        assert end_on_disk(path, seen) == 3
