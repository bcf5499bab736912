"""New prompts and new bundles, in a gallery too large to embed again at once."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.gallery import backlog, reindexer
from fedprompt.edge_runtime.gallery.crops import BARE
from fedprompt.edge_runtime.local_state import LocalState
from fedprompt.edge_runtime.state_folder import LOCAL, SERVING
from fedprompt.export import export_bundle
from fedprompt.identity.erasing import expire
from tests.storage.conftest import DAY_S, query, restless
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.tiny import TINY, loud_prompts, tiny_backbone

HISTORY = "SELECT key, person, name, camera, start_at FROM sightings JOIN people ON person = number"


@pytest.fixture
def slow_engine(monkeypatch):
    """As in a gallery of any size: the head start reaches one sighting, and each step another."""
    monkeypatch.setattr(reindexer, "HEAD_START_S", 0)
    monkeypatch.setattr(backlog, "_SLICE_S", 0)


@pytest.fixture
def crowd(embedder, path):
    """Ana was enrolled first, and 20 others passed."""
    gallery = Gallery(embedder, path, threshold=0.99)
    gallery._database.run("PRAGMA synchronous = OFF")
    gallery.enrol("Ana", PEOPLE[20])
    return gallery, [gallery.identify(PEOPLE[n], "door", start=10 * n) for n in range(20)]


@pytest.fixture(scope="module")
def wider_bundle(tmp_path_factory):
    backbone = tiny_backbone("wider", 2, width=48, size=(48, 24))
    return export_bundle(backbone, tmp_path_factory.mktemp("wider"))


def as_stored(look):
    return Image.fromarray(PEOPLE[look]).resize(TINY.size[::-1])


def work_until(gallery, condition):
    for _ in range(200):
        if condition():
            return
        gallery._reindexer.step(restless())
    raise AssertionError("It never got there.")


def swap(gallery, embedder, prompts):
    embedder.load_prompts(prompts)
    work_until(gallery, lambda: gallery.matching_round == embedder.round)


def embedded_by(path, prompts):
    rows = query(path, f"SELECT sighting FROM vectors WHERE prompts = '{prompts}' ORDER BY rowid")
    return [key for (key,) in rows]


def test_the_enrolled_and_the_newest_come_first_and_a_restart_repeats_nothing(
    slow_engine, crowd, embedder, bundle, path, monkeypatch
):
    gallery, seen = crowd
    made, prototype = [], backlog.prototype
    monkeypatch.setattr(backlog, "prototype", lambda *given: made.append(1) or prototype(*given))
    swap(gallery, embedder, prompts := loud_prompts(bundle, 1))
    assert gallery.is_behind and len(made) < 3
    work_until(gallery, lambda: len(made) == 8)

    gallery = Gallery(embedder, path)
    assert gallery.is_behind and gallery.matching_round == 1
    work_until(gallery, lambda: not gallery.is_behind)
    enrolment, *tracks = embedded_by(path, prompts.digest)
    assert tracks == [one.key for one in reversed(seen)] and enrolment not in tracks
    assert len(made) == len(query(path, "SELECT 1 FROM vectors")) == 21


@pytest.mark.parametrize("restarts", [False, True])
def test_people_who_still_wait_are_matched_through_swap_after_swap(
    slow_engine, crowd, embedder, bundle, path, restarts
):
    gallery, seen = crowd
    swap(gallery, embedder, loud_prompts(bundle, 1))
    newcomer = gallery.identify(PEOPLE[30], "door", start=1000)
    gallery.improve(newcomer, gallery.embed([PEOPLE[30]]))
    gallery.identify(PEOPLE[31], "door", start=1010)
    for round_, waiting in ((2, 0), (3, 1), (None, 2)):
        swap(gallery, embedder, round_ and loud_prompts(bundle, round_))
        if restarts:
            gallery = Gallery(embedder, path)
        assert round_ is None or seen[waiting].key not in gallery._reindexer.index().table
        for look, known in ((waiting, seen[waiting]), (30, newcomer)):
            match = gallery.search(PEOPLE[look], camera="door").match
            assert match.person == known.person and match.similarity > 0.999
        again = gallery.identify(PEOPLE[waiting + 5], "door", start=2000 + 10 * waiting)
        assert again.person == seen[waiting + 5].person
    work_until(gallery, lambda: query(path, "SELECT DISTINCT prompts FROM vectors") == [(BARE,)])


def test_expiry_and_forget_reach_the_vectors_of_both_prompts(
    machine, slow_engine, crowd, embedder, bundle, path
):
    gallery, seen = crowd
    swap(gallery, embedder, loud_prompts(bundle, 1))
    gallery.forget(seen[3].person.number)
    assert gallery.search(PEOPLE[3], camera="door").match is None
    machine.wait(8 * DAY_S)
    expire(gallery._database)
    assert gallery.is_behind and len(query(path, "SELECT DISTINCT sighting FROM vectors")) == 1
    work_until(gallery, lambda: not gallery.is_behind)


def test_it_rests_four_times_as_long_as_it_works_but_not_through_a_swap(
    slow_engine, crowd, embedder, bundle, monkeypatch
):
    gallery, _ = crowd
    swap(gallery, embedder, loud_prompts(bundle, 1))
    now, rests = [0.0], []
    monkeypatch.setattr(reindexer.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(gallery._reindexer, "_work", lambda: now.insert(0, 1.0) or True)
    (worker := restless()).rest = rests.append
    gallery._reindexer.step(worker)
    assert sum(rests) == 4.0

    now.insert(0, 0.0)
    worker.rest = lambda seconds: rests.append(seconds) or embedder.load_prompts(None)
    gallery._reindexer.step(worker)
    assert sum(rests) == 4.25


@pytest.mark.parametrize("name", ["other_bundle", "wider_bundle"])
def test_a_gallery_moves_to_a_new_bundle_whole(crowd, path, name, request):
    gallery, seen = crowd
    with gallery:
        before = query(path, HISTORY)
    moved = Gallery(Embedder(request.getfixturevalue(name), engine="cpu"), path)
    assert query(path, HISTORY) == before and not moved.is_behind
    assert moved.search(as_stored(20)).match.person.name == "Ana"
    for look, known in enumerate(seen):
        match = moved.search(as_stored(look), camera="door").match
        assert match.person == known.person and match.similarity > 0.999
    with pytest.raises(FedPromptError, match="another bundle"):
        gallery.search(PEOPLE[0])


def test_someone_who_returns_before_their_turn_is_merged_afterwards(
    slow_engine, embedder, other_bundle, path
):
    with Gallery(embedder, path) as gallery:
        first = gallery.identify(PEOPLE[0], "door", start=0)
    moved = Gallery(Embedder(other_bundle, engine="cpu"), path)
    again = moved.identify(PEOPLE[0], "door", start=60)
    moved.settle()
    assert moved.person_of(again) != first.person
    work_until(moved, lambda: not moved.is_behind)
    moved._reindexer.step(restless())
    moved.settle()
    assert moved.person_of(again) == moved.person_of(first)


def test_a_device_moves_to_a_new_bundle_and_back(command, bundle, wider_bundle, embedder):
    film(Path("a.mkv"), Walk(0, 1))
    run = "edge_runtime run --source a.mkv --detections a.txt --state state"
    command(run)
    with Gallery(embedder, "state/gallery.sqlite") as gallery:
        gallery.rename(1, "Ana")
    Path("state", SERVING).write_bytes(prompts := loud_prompts(bundle, 1).content)
    Path("state", LOCAL).write_bytes(LocalState().encode(bundle))
    shutil.copytree(wider_bundle.folder, "new")

    slip = "edge_runtime gallery search --state state --bundle new ana.png"
    Path("ana.png").write_bytes(gallery.crops(query("state/gallery.sqlite", HISTORY)[0][0])[0])
    assert "start the device with it" in command(slip, status=1)
    assert '"Ana"' in command(f"{run} --bundle new")
    assert "Person 1" in command(slip) and not Path("state", SERVING).exists()

    assert '"Ana"' in command(run)
    assert Path("state", SERVING).read_bytes() == prompts and Path("state", LOCAL).exists()
