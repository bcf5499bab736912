"""A full disk, a file that shrinks, and a budget."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.identity.limits import parse_budget
from fedprompt.identity.store import expiry, reserve
from fedprompt.identity.store.database import Database
from fedprompt.identity.store.expiry import expire
from fedprompt.identity.upkeep import DiskBudget
from tests.storage.conftest import DAY_S, add_tracks, bytes_in, query, restless
from tests.support.insides import database_of, index_of, pipeline_of, service_of
from tests.support.scenes import PEOPLE, Walk
from tests.support.stages import ScriptedSource, frames_of, true_boxes
from tests.support.waiting import wait_until

RELEASE = Path(__file__).parents[1] / "released/v1/fedbprompt"


@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_full_disk_allows_a_restart_an_erasure_and_expiry(disk, embedder, has_reserve):
    path = disk.path / "gallery.sqlite"
    gallery = Gallery(embedder, path)
    ana, ben = gallery.enrol("Anastasia", PEOPLE[0]), gallery.enrol("Ben", PEOPLE[1])
    add_tracks(gallery, 400, age_s=DAY_S)
    if not has_reserve:
        database_of(gallery).reserve.release()
    disk.fill()

    gallery = Gallery(embedder, path, retention="2d")
    assert gallery.identify(PEOPLE[1], "door").person == ben
    assert "free space" in gallery.problem
    gallery.forget(ana.number)
    assert b"Anastasia" not in bytes_in(disk.path)
    disk.fill()
    assert Gallery(embedder, path, retention="1h").people() == [ben]

    assert gallery.identify(PEOPLE[2], "door").is_stored  # in the room that expiry made
    assert gallery.problem is None
    assert query(path, "PRAGMA integrity_check") == [("ok",)]


def test_health_recovers_with_the_disk_though_nobody_comes(disk, embedder, monkeypatch):
    monkeypatch.setattr("fedprompt.identity.service._CHECK_STORAGE_EVERY_S", 0.02)
    gallery, supervisor = Gallery(embedder, disk.path / "gallery.sqlite"), Supervisor()
    source = ScriptedSource("door", [*frames_of(Walk(0, 1)), *[None] * 9999], is_live=True)
    pipeline = pipeline_of([Camera(source)], true_boxes, gallery, [], supervisor)
    disk.fill()
    with gallery.maintained(supervisor):
        for _ in range(20):
            pipeline.step()
        assert "association: Cannot use" in str(supervisor.problems())
        disk.free()
        wait_until(lambda: not (pipeline.step() or supervisor.problems() or gallery.problem))


def test_sightings_never_eat_the_reserve(disk, embedder):
    gallery = Gallery(embedder, disk.path / "gallery.sqlite")
    add_tracks(gallery, 100)
    file = disk.path / ".gallery.sqlite.reserve"
    held = file.stat().st_blocks * 512
    assert held >= (disk.path / "gallery.sqlite").stat().st_size
    disk.fill()
    gallery.forget(1)
    with pytest.raises(FedPromptError, match="free space"):
        add_tracks(gallery, 100)
    assert file.stat().st_blocks * 512 >= held


def test_the_command_forgets_on_a_full_disk(disk, embedder, command):
    Gallery(embedder, disk.path / "gallery.sqlite").enrol("Ana", PEOPLE[0])
    disk.fill()
    assert "forgotten" in command(f"edge_runtime gallery forget --state {disk.path} --name Ana")


@pytest.mark.parametrize("at_once", [False, True])
def test_expiry_is_in_small_transactions_and_the_file_shrinks(gallery, path, monkeypatch, at_once):
    monkeypatch.setattr(expiry, "_TALLIED_AT_ONCE", 300)
    add_tracks(gallery, 700, crop_bytes=10_000, age_s=8 * DAY_S)
    if at_once:
        database_of(gallery).run("UPDATE sightings SET stored_at = 1e9")
    kept = add_tracks(gallery, 50)
    before, journals, run = path.stat().st_size, [], Database.run

    def watched(database, statement, *values):
        if statement == "COMMIT" and (journal := Path(f"{path}-journal")).exists():
            journals.append(journal.stat().st_size)
        return run(database, statement, *values)

    monkeypatch.setattr(Database, "run", watched)
    service_of(gallery)._enforce_retention(restless())
    assert set(index_of(gallery).table.keys()) == set(kept)
    assert len(gallery.people()) == 50
    assert len(journals) > 7 and max(journals[:7]) < before / 4
    assert path.stat().st_size < before / 5


def test_a_file_of_the_first_release_shrinks_too(tmp_path):
    path = Path(shutil.copy(RELEASE / "device/gallery.sqlite", tmp_path))
    embedder = Embedder(RELEASE / "bundle", RELEASE / "device/serving.safetensors")
    gallery = Gallery(embedder, path, retention="7d")
    people = gallery.people()
    add_tracks(gallery, 500, age_s=8 * DAY_S)
    before = path.stat().st_size
    assert Gallery(embedder, path).people() == people
    assert path.stat().st_size < before / 4


def test_opening_and_an_idle_expiry_write_nothing(gallery, embedder, path):
    gallery.identify(PEOPLE[0], "door")
    with closing(sqlite3.connect(path)) as other:
        version = other.execute("PRAGMA data_version").fetchone()
        expire(database_of(Gallery(embedder, path)))
        assert other.execute("PRAGMA data_version").fetchone() == version


def test_the_budget_costs_the_oldest_crops_and_no_name_or_history(gallery, path, monkeypatch):
    monkeypatch.setattr(reserve, "MAX_RESERVE", 3 << 20)  # a third, as of the least budget
    ana = gallery.enrol("Ana", PEOPLE[0])
    keys = add_tracks(gallery, 300, crop_bytes=20_000)
    budget = DiskBudget(database_of(gallery), index_of(gallery).remove, 9_000_000)
    for _ in range(2):
        budget.step(restless())
    assert sum(file.stat().st_size for file in path.parent.iterdir()) <= 9_000_000
    has_crops = [bool(gallery.crops(key)) for key in keys]
    assert has_crops == sorted(has_crops) and 50 < sum(has_crops) < 300
    assert len(gallery.people()) == 301 and gallery.search(PEOPLE[0]).match.person == ana

    (path.parent / "holiday.mp4").write_bytes(bytes(9_000_000))
    with pytest.raises(FedPromptError, match="disk-budget is 9 MB"):
        budget.step(restless())
    assert gallery.crops(keys[-1])


def test_a_budget_needs_a_unit():
    assert [parse_budget(text) for text in ("4GB", " 1.5 g", "512MiB")] == [4e9, 1.5e9, 2**29]
    for text in ("4", "4 bananas", "1MB", "-4GB"):
        with pytest.raises(FedPromptError, match="--disk-budget"):
            DeviceConfig(api="0", disk_budget=text)


def test_an_update_writes_only_the_crops_that_are_new(embedder, tmp_path):
    gallery = Gallery(embedder, tmp_path / "gallery.sqlite")
    seen, database = gallery.identify(PEOPLE[0], "door"), database_of(gallery)
    rows = []
    for jpegs in ([b"a", b"b", b"c"], [b"a", b"c", b"d"], [b"d", b"a"]):
        database.replace_crops(seen.key, jpegs)
        assert gallery.crops(seen) == jpegs
        rows.append(dict(database.run("SELECT jpeg, rowid FROM crops")))
    assert (rows[1][b"a"], rows[1][b"c"]) == (rows[0][b"a"], rows[0][b"c"])
