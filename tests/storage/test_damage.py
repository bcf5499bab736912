"""A damaged gallery is set aside and rescued, and a backup brings one back."""

import shutil
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.core.errors import DamagedError
from fedprompt.core.files import exclusive_folder
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import as_jpegs
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.geometry.layout import Layout
from fedprompt.identity.store import backups
from fedprompt.identity.store.expiry import expire
from fedprompt.identity.store.outbox import Outbox
from tests.storage.conftest import DAY_S, add_tracks, bytes_in, query
from tests.support.insides import database_of, update
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.waiting import wait_until

PAGE = 4096
RELEASE = Path(__file__).parents[1] / "released/v1/fedbprompt"
SIGHTINGS = "SELECT key, person, camera, start_at FROM sightings ORDER BY key"


def zero(path, page):
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))
        file.seek(24)  # as another writer would, so that an open gallery drops its cache
        file.write(b"" if page == 1 else b"\x7f\0\0\0")


def root_of(path, name):
    return query(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")[0][0]


def aside(path):
    return path.with_name(f"{path.name}.damaged")


@pytest.fixture(scope="module")
def whole(bundle, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "gallery.sqlite"
    gallery = Gallery(Embedder(bundle, engine="cpu", threads=1), path, retention="30d")
    gallery.forget(gallery.enrol("Cy", PEOPLE[2]).number)
    gallery.enrol("Ana", PEOPLE[0])
    add_tracks(gallery, 150, age_s=20 * DAY_S, jpeg=as_jpegs(PEOPLE[9], (16, 8))[0])
    return path


@pytest.fixture
def copy(whole, path):
    path.parent.mkdir()
    return Path(shutil.copy(whole, path))


def assert_rescued(gallery, path, whole):
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    assert query(path, SIGHTINGS) == query(whole, SIGHTINGS)
    for same in ("SELECT * FROM people", "SELECT fleet_id FROM forgotten"):
        assert query(path, same) == query(whole, same)
    assert database_of(gallery).get_or_create_person().number > 152
    assert gallery.enrol("Ben", PEOPLE[1]).name == "Ben"


@pytest.mark.parametrize(
    "name", ["people", "sightings", "by_person", "crops", "vectors", "settings", "forgotten"]
)
def test_a_zeroed_root_page_costs_no_person_name_sighting_or_erasure(copy, whole, embedder, name):
    zero(copy, root_of(copy, name))
    damaged = copy.read_bytes()
    gallery = Gallery(embedder, copy)
    assert aside(copy).read_bytes() == damaged and "rescued" in gallery.problem
    assert_rescued(gallery, copy, whole)


def test_a_file_that_has_lost_its_list_of_tables_is_set_aside_and_begun_anew(copy, embedder):
    zero(copy, 1)
    damaged = copy.read_bytes()
    gallery = Gallery(embedder, copy)
    assert aside(copy).read_bytes() == damaged and "restore" in gallery.problem
    assert gallery.identify(PEOPLE[1], "door").is_stored


@pytest.mark.real
def test_no_page_but_the_list_of_tables_costs_a_person_or_a_sighting(whole, embedder, tmp_path):
    crops = len(query(whole, "SELECT 1 FROM crops"))
    content = whole.read_bytes()
    for page in range(2, len(content) // PAGE + 1):
        if b"CREATE " in content[(page - 1) * PAGE : page * PAGE]:
            continue
        (folder := tmp_path / str(page)).mkdir()
        zero(copy := Path(shutil.copy(whole, folder)), page)
        gallery = Gallery(embedder, copy)
        if page != root_of(whole, "crops"):
            assert len(query(copy, "SELECT 1 FROM crops")) >= crops - 15, page
        assert_rescued(gallery, copy, whole)


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_gallery_of_the_first_release_is_rescued(tmp_path, is_upgraded):
    path = Path(shutil.copy(RELEASE / "device/gallery.sqlite", tmp_path))
    embedder = Embedder(RELEASE / "bundle", RELEASE / "device/serving.safetensors")
    people = query(path, "SELECT * FROM people")
    if is_upgraded:
        Gallery(embedder, path)
    zero(path, root_of(path, "people"))
    assert [(p.number, p.fleet_id, p.name) for p in Gallery(embedder, path).people()] == people


@pytest.mark.parametrize(("share", "least"), [(0.9, 75), (0.001, 0)])
def test_a_file_that_is_cut_short_opens(copy, embedder, share, least):
    copy.write_bytes(copy.read_bytes()[: int(share * copy.stat().st_size)])
    gallery = Gallery(embedder, copy)
    assert aside(copy).exists() and gallery.identify(PEOPLE[1], "door").is_stored
    assert len(gallery.people()) > least


def test_damage_under_a_running_gallery_is_mended_for_all_who_have_it_open(copy, whole, embedder):
    other = Gallery(embedder, copy)
    with Gallery(embedder, copy) as gallery:
        with database_of(gallery).lock:
            database_of(gallery).commit()  # or it would go on reading its cache
            zero(copy, root_of(copy, "people"))
            with pytest.raises(DamagedError):
                gallery.people()
        wait_until(lambda: "rescued" in str(gallery.problem))
        assert other.people() == gallery.people()
        assert_rescued(gallery, copy, whole)
        assert gallery.search(PEOPLE[1]).match.person.name == "Ben"


def test_a_run_goes_on_from_a_damaged_gallery(copy, command):
    zero(copy, root_of(copy, "sightings"))
    film(Path("a.mkv"), Walk(0, 1))
    line = f"edge_runtime run --source a.mkv --detections a.txt --state {copy.parent}"
    assert '"Ana"' in command(line)


def test_a_rescue_waits_for_room(disk, whole, embedder, quick_retries):
    path = Path(shutil.copy(whole, disk.path))
    Gallery(embedder, path)
    zero(path, root_of(path, "crops"))
    disk.fill()
    with Gallery(embedder, path) as gallery:
        assert len(gallery.people()) == 151 and not aside(path).exists()
        disk.free()
        wait_until(aside(path).exists)


def test_the_file_set_aside_obeys_forget(copy, embedder):
    zero(copy, root_of(copy, "vectors"))
    gallery = Gallery(embedder, copy)
    gallery.forget(2)
    assert not aside(copy).exists()


def test_the_file_set_aside_obeys_retention(machine, gallery, embedder, path):
    gallery.identify(PEOPLE[0], "door")
    machine.wait(3 * DAY_S)
    zero(path, root_of(path, "vectors"))
    gallery = Gallery(embedder, path)
    for is_kept in (True, False):
        machine.wait(2.1 * DAY_S)
        expire(database_of(gallery))
        assert aside(path).exists() == is_kept


def test_a_backup_is_whole_whatever_changes_meanwhile(gallery, path, tmp_path, monkeypatch):
    ana = gallery.enrol("Anastasia", PEOPLE[0])
    improved = gallery.identify(PEOPLE[1], "door")
    add_tracks(gallery, 120, crop_bytes=300)
    copy_all = backups._copy_all_crops

    def with_changes(copy):
        copied = copy_all(copy)
        gallery.forget(ana.number)
        update(gallery, improved, crops=gallery.crop_embedder([PEOPLE[2]]))
        gallery.enrol("Ben", PEOPLE[3])
        return copied

    monkeypatch.setattr(backups, "_copy_all_crops", with_changes)
    backups.back_up(path, backup := tmp_path / "out/backup")
    for (table,) in query(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        everything = f"SELECT * FROM {table}" + (" WHERE seq" if "sequence" in table else "")
        assert set(query(backup, everything)) == set(query(path, everything)), table
    assert list(backup.parent.iterdir()) == [backup] and b"Anastasia" not in bytes_in(backup.parent)
    assert backup.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_restore_brings_back_nobody_forgotten_and_reuses_no_number(
    gallery, embedder, path, command, is_damaged
):
    ana, ben = gallery.enrol("Anastasia", PEOPLE[0]), gallery.enrol("Ben", PEOPLE[1])
    with exclusive_folder(path.parent):
        assert "2 people" in command(f"edge_runtime gallery backup --state {path.parent} b")
        line = f"edge_runtime gallery restore --state {path.parent} b"
        assert "Stop it" in command(line, status=1)
    Path("b").rename("away")  # so that forgetting does not reach it
    gallery.forget(ana.number)
    Path("away").rename("b")
    later = gallery.enrol("Cy", PEOPLE[2])
    (outbox := Outbox(database_of(gallery), ["hook"])).add("{}", None, None)
    outbox.store()
    if is_damaged:
        zero(path, root_of(path, "forgotten"))
    command(line)
    gallery = Gallery(embedder, path)
    assert gallery.people() == [ben] and gallery.search(PEOPLE[1]).match.person == ben
    assert b"Anastasia" not in bytes_in(path.parent)
    assert Outbox(database_of(gallery), ["hook"]).count_for("hook") == 1
    assert gallery.enrol("Di", PEOPLE[3]).number > later.number

    command("edge_runtime gallery restore --state elsewhere b")
    assert len(Gallery(embedder, "elsewhere/gallery.sqlite").people()) == 2


def test_drawn_zones_come_back_unless_later_ones_are_there(
    gallery, path, tmp_path, command, caplog, monkeypatch
):
    def layouts(folder):
        return Layouts({"door": Layout()}, folder)

    first, later = (Layout(lines={"gate": [[x, 0], [x, 1]]}) for x in (0.2, 0.8))
    command(f"edge_runtime gallery backup --state {path.parent} undrawn")
    layouts(path.parent).draw("door", first)
    command(f"edge_runtime gallery backup --state {path.parent} drawn")

    command("edge_runtime gallery restore --state new undrawn")
    assert not (tmp_path / "new/zones.json").exists()
    command("edge_runtime gallery restore --state new drawn")
    assert layouts(tmp_path / "new").of("door") == first

    layouts(tmp_path / "new").draw("door", later)
    monkeypatch.setattr(backups.log, "handlers", [caplog.handler])
    command("edge_runtime gallery restore --state new drawn")
    assert layouts(tmp_path / "new").of("door") == later
    assert "Kept new/zones.json" in caplog.text


def test_wrong_files_are_refused_and_nothing_changes(gallery, path, tmp_path, whole):
    gallery.enrol("Ana", PEOPLE[0])
    (notes := tmp_path / "notes").write_text("precious")
    zero(broken := Path(shutil.copy(whole, tmp_path / "broken")), root_of(whole, "people"))
    before = bytes_in(tmp_path), path.read_bytes()
    for target in (notes, path, tmp_path, notes / "below"):
        with pytest.raises(FedPromptError):
            backups.back_up(path, target)
    for source in (notes, path, tmp_path, broken, tmp_path / "absent"):
        with pytest.raises(FedPromptError, match=source.name):
            backups.restore(source, path)
    assert (bytes_in(tmp_path), path.read_bytes()) == before


def test_a_restore_keeps_the_retention_that_was_given_since(embedder, path, command):
    add_tracks(Gallery(embedder, path, retention="30d"), 3, age_s=2 * DAY_S)
    command(f"edge_runtime gallery backup --state {path.parent} b")
    Gallery(embedder, path, retention="1h")
    assert "0 people" in command(f"edge_runtime gallery restore --state {path.parent} b")
    assert Gallery(embedder, path).service.retention_s() == 3600


@pytest.mark.parametrize("purpose", ["rescued", "restored"])
def test_what_a_killed_rescue_or_restore_left_goes_when_the_gallery_opens(
    gallery, path, command, purpose
):
    gallery.enrol("Anastasia", PEOPLE[0])
    shutil.copy(path, path.with_name(f".{path.name}.{purpose}"))
    command(f"edge_runtime gallery forget --state {path.parent} 1")
    assert b"Anastasia" not in bytes_in(path.parent)
