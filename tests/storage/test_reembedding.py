"""New prompts and new bundles, in a gallery too large to embed again at once."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.unlinked import never_link
from fedprompt import FedPromptError
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops import reembedding
from fedprompt.edge_runtime.state_folder import LOCAL, SERVING, LocalState
from fedprompt.export import export_bundle
from fedprompt.identity.store.expiry import expire
from fedprompt.protocol.tracks import BARE, Reembedded
from tests.storage.conftest import DAY_S, query, restless
from tests.support.insides import database_of, update
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.tiny import TINY, loud_prompts, tiny_backbone

HISTORY = "SELECT key, person, name, camera, start_at FROM sightings JOIN people ON person = number"


@pytest.fixture
def slow_engine(monkeypatch):
    """As in a gallery of any size: the head start reaches one sighting, and each step another."""
    monkeypatch.setattr(reembedding, "HEAD_START_S", 0)
    monkeypatch.setattr(reembedding, "_SLICE_S", 0)


@pytest.fixture
def crowd(embedder, path, monkeypatch):
    """Ana was enrolled first, and 20 others passed."""
    never_link(monkeypatch.setattr)
    gallery = Gallery(embedder, path)
    database_of(gallery).run("PRAGMA synchronous = OFF")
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
        gallery._reembedder.step(restless())
    raise AssertionError("It never got there.")


def work(gallery, steps):
    for _ in range(steps):
        gallery._reembedder.step(restless())


def embedded_by(path, prompts):
    rows = query(path, f"SELECT sighting FROM vectors WHERE prompts = '{prompts}' ORDER BY rowid")
    return [key for (key,) in rows]


def test_the_enrolled_and_the_newest_come_first_and_a_restart_repeats_nothing(
    slow_engine, crowd, embedder, bundle, path, monkeypatch
):
    gallery, seen = crowd
    made, decode = [], reembedding.from_jpeg
    monkeypatch.setattr(reembedding, "from_jpeg", lambda jpeg: made.append(1) or decode(jpeg))
    embedder.load_prompts(prompts := loud_prompts(bundle, 1))
    work_until(gallery, lambda: len(made) == 8)

    gallery = Gallery(embedder, path)
    assert gallery.is_behind and gallery.matching_round is None
    work_until(gallery, lambda: not gallery.is_behind)
    enrolment, *tracks = embedded_by(path, prompts.digest)
    assert tracks == [one.key for one in reversed(seen)] and enrolment not in tracks
    assert len(made) == len(query(path, "SELECT 1 FROM vectors")) == 21
    assert gallery.matching_round == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_everyone_is_matched_at_every_step_of_swap_after_swap(
    slow_engine, crowd, embedder, bundle, path, restarts
):
    gallery, seen = crowd
    people = {look: known.person for look, known in enumerate(seen)}
    reached = set()
    for turn, round_ in enumerate((1, 2, 3, 4, None)):
        embedder.load_prompts(round_ and loud_prompts(bundle, round_))
        if restarts:
            gallery = Gallery(embedder, path)
        for step in range(15):
            work(gallery, 1)
            reached.add(gallery.matching_round)
            if step == 5:
                people[30 + turn] = gallery.identify(PEOPLE[30 + turn], "door").person
            for look in (step, max(people)):
                match = gallery.search(PEOPLE[look], camera="door").match
                assert match.person == people[look] and match.similarity > 0.999
    assert restarts or len(reached) > 2  # quick rounds do not keep it from moving
    work_until(gallery, lambda: query(path, "SELECT DISTINCT prompts FROM vectors") == [(BARE,)])


def test_a_vector_of_crops_that_were_replaced_meanwhile_is_not_stored(crowd, path):
    gallery, (first, *_) = crowd
    outdated = Reembedded(first.key, np.ones(TINY.width), gallery.crops(first), [])
    update(gallery, first, crops=gallery.crop_embedder([PEOPLE[30]]))
    gallery.service.put_vectors("next", [outdated])
    assert embedded_by(path, "next") == []


def test_expiry_and_forget_reach_the_vectors_of_both_prompts(
    machine, slow_engine, crowd, embedder, bundle, path
):
    gallery, seen = crowd
    embedder.load_prompts(loud_prompts(bundle, 1))
    work(gallery, 20)
    assert len(query(path, "SELECT DISTINCT prompts FROM vectors")) == 2
    gallery.forget(seen[3].person.number)
    assert gallery.search(PEOPLE[3], camera="door").match is None
    machine.wait(8 * DAY_S)
    expire(database_of(gallery))
    assert gallery.is_behind and len(query(path, "SELECT DISTINCT sighting FROM vectors")) == 1
    work_until(gallery, lambda: not gallery.is_behind)


def test_it_rests_four_times_as_long_as_it_works(slow_engine, crowd, monkeypatch):
    gallery, _ = crowd
    now, rests = [1e9], []
    monkeypatch.setattr(reembedding.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(gallery._reembedder, "_work", lambda: now.insert(0, 1e9 + 1) or True)
    (worker := restless()).rest = rests.append
    gallery._reembedder.step(worker)
    assert rests == [4.0]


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
    moved._reembedder.step(restless())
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
