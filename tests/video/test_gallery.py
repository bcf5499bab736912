import json
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.unlinked import never_link
from fedprompt import FedPromptError
from fedprompt.core.files import exclusive_folder
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops.embedding import as_jpegs
from tests.support.insides import contents_of
from tests.support.scenes import PEOPLE
from tests.support.tiny import TINY, loud_prompts
from tests.support.waiting import wait_until


def query(path, statement):
    with sqlite3.connect(path) as connection:
        return connection.execute(statement).fetchall()


def bytes_beside(path):
    return contents_of(path.parent.glob(f"{path.name}*"))


def picture_data(person):
    return as_jpegs(PEOPLE[person], TINY.size)[0][-200:]


def test_the_enrolled_are_found_and_a_stranger_is_unknown(gallery):
    assert gallery.search(PEOPLE[0]).match is None
    ana, ben = gallery.enrol("Ana", PEOPLE[0]), gallery.enrol("Ben", PEOPLE[1])
    assert [gallery.search(PEOPLE[n]).match.person for n in (0, 1)] == [ana, ben]
    stranger = gallery.search(PEOPLE[2])
    assert stranger.match is None and len(stranger.candidates) == 2


def test_enrolling_names_someone_whom_a_camera_saw_if_the_user_confirms_it(gallery):
    seen = gallery.identify([PEOPLE[0]], "door").person
    found = gallery.search(PEOPLE[0]).match.person
    assert gallery.enrol("Ana", PEOPLE[0], person=found.number).number == seen.number
    assert gallery.identify([PEOPLE[0]], "yard").person.name == "Ana"


def test_forgetting_leaves_no_trace_in_the_file(gallery, tmp_path):
    path, ana = tmp_path / "gallery.sqlite", gallery.enrol("Anastasia", PEOPLE[0])
    gallery.enrol("Ben", PEOPLE[1])
    traces = [b"Anastasia", picture_data(0), query(path, "SELECT vector FROM vectors")[0][0]]
    assert all(trace in bytes_beside(path) for trace in traces)
    gallery.forget(ana.number)
    assert not any(trace in bytes_beside(path) for trace in traces)
    assert gallery.search(PEOPLE[0]).match is None
    assert gallery.enrol("Cy", PEOPLE[2]).number == 3


def test_retention_erases_sightings_and_keeps_enrolments(embedder, tmp_path):
    path = tmp_path / "gallery.sqlite"
    gallery = Gallery(embedder, path, retention="1s")
    gallery.identify([PEOPLE[0]], "door")
    ben = gallery.enrol("Ben", PEOPLE[1])
    assert picture_data(0) in bytes_beside(path)
    with gallery:
        wait_until(lambda: gallery.people() == [ben])
    assert picture_data(0) not in bytes_beside(path)
    assert gallery.search(PEOPLE[0]).match is None


def test_matching_goes_on_through_swaps_and_never_mixes_prompts(
    gallery, embedder, bundle, tmp_path
):
    people = [gallery.enrol(f"p{n}", PEOPLE[n]) for n in range(6)]
    with gallery:
        for seed in (1, 2, 3):
            embedder.load_prompts(prompts := loud_prompts(bundle, seed))
            assert gallery.is_behind

        def has_caught_up():
            was_behind = gallery.is_behind  # so that the last searches come after the move
            matches = [gallery.search(PEOPLE[n]).match for n in range(6)]
            assert [match.person for match in matches] == people
            assert min(match.similarity for match in matches) > 0.999
            return not was_behind

        wait_until(has_caught_up)
    versions = query(tmp_path / "gallery.sqlite", "SELECT prompts FROM vectors")
    assert versions == [(prompts.digest,)] * 6


def test_a_cameras_cast_is_taken_off_once_enough_people_have_passed(
    embedder, tmp_path, monkeypatch
):
    never_link(monkeypatch.setattr)

    def dimmed(person):
        return (person * 0.85 + (35, 20, 0)).astype(np.uint8)

    def found_again(passed):
        gallery = Gallery(embedder, tmp_path / f"{passed}.sqlite")
        people = [gallery.identify([person], "door").person for person in PEOPLE[:20]]
        for person in PEOPLE[20 : 20 + passed]:
            gallery.identify([dimmed(person)], "yard")
        found = [gallery.search(dimmed(p), camera="yard").candidates[0] for p in PEOPLE[:20]]
        return sum(match.person == own for match, own in zip(found, people, strict=True))

    assert found_again(20) >= found_again(15) + 4


def test_a_clock_that_starts_in_1970_loses_nobody(gallery, embedder, tmp_path, monkeypatch):
    person = gallery.identify([PEOPLE[0]], "door").person
    with monkeypatch.context() as unset:
        unset.setattr(time, "time", lambda: 60.0)
        Gallery(embedder, tmp_path / "gallery.sqlite")
    assert Gallery(embedder, tmp_path / "gallery.sqlite").people() == [person]


def test_a_run_that_is_refused_changes_no_setting(command, embedder):
    live = Gallery(embedder, "state/device-door/gallery.sqlite")
    with exclusive_folder(Path("state/device-door")):
        line = "edge_runtime run --id door --api 0 --mqtt mqtt://127.0.0.1:1 --retention 1h"
        assert "in use" in command(line, status=1)
    assert live.service.retention_s() == 7 * 86_400


def test_all_that_was_identified_survives_sigkill(bundle, embedder, tmp_path):
    script = f"""
from fedprompt.edge_runtime import Embedder, Gallery
from tests.support.scenes import PEOPLE
gallery = Gallery(Embedder({str(bundle.folder)!r}, engine="cpu"), {str(tmp_path / "g")!r})
for number in range(10**6):
    print(gallery.identify([PEOPLE[number % 40]] * 4, f"c{{number}}").key, flush=True)
"""
    root, told = Path(__file__).parents[2], set()
    for delay_s in (0, 0.003, 0.007):
        with subprocess.Popen(
            [sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE
        ) as child:
            told |= {int(child.stdout.readline()) for _ in range(10)}
            time.sleep(delay_s)
            child.kill()
            told |= set(map(int, child.stdout))
        assert Gallery(embedder, tmp_path / "g").search(PEOPLE[0]).match
    whole = (
        "SELECT sighting FROM crops JOIN vectors USING (sighting) GROUP BY 1 HAVING count(*) = 4"
    )
    assert query(tmp_path / "g", "PRAGMA integrity_check") == [("ok",)]
    assert set(query(tmp_path / "g", whole)) == set(
        query(tmp_path / "g", "SELECT key FROM sightings")
    )
    assert told <= {key for (key,) in query(tmp_path / "g", whole)}


def test_a_file_that_does_not_fit_is_refused_and_left_alone(
    gallery, other_bundle, embedder, tmp_path
):
    with pytest.raises(FedPromptError, match="another bundle"):
        Gallery(Embedder(other_bundle), tmp_path / "gallery.sqlite")
    (tmp_path / "notes").write_text("not a database, but precious " * 9)
    with pytest.raises(FedPromptError, match="not a gallery"):
        Gallery(embedder, tmp_path / "notes")
    assert (tmp_path / "notes").read_text().startswith("not a database")


def test_the_commands_change_a_gallery_that_is_in_use(command, embedder):
    live = Gallery(embedder, "state/device-door/gallery.sqlite")
    Image.fromarray(PEOPLE[0]).save("ana.png")
    assert "is person 1" in command("edge_runtime gallery enrol --id door", "Ana'; --", "ana.png")
    assert live.search(PEOPLE[0]).match.person.name == "Ana'; --"
    assert "Person 1" in command("edge_runtime gallery search --id door ana.png")
    listed = json.loads(command("edge_runtime gallery list --id door --json"))["people"]
    assert [(row["name"], row["sightings"]) for row in listed] == [("Ana'; --", 1)]
    assert "no person 9" in command("edge_runtime gallery forget --id door 9", status=1)
    command("edge_runtime gallery forget --id door --name", "Ana'; --")
    assert live.search(PEOPLE[0]).match is None
    assert "no gallery" in command("edge_runtime gallery list --id yard", status=1)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_picture_matches_itself_where_all_embeddings_are_close(embedder, bundle, tmp_path, seed):
    embedder.load_prompts(loud_prompts(bundle, seed))
    gallery = Gallery(embedder, tmp_path / "gallery.sqlite")
    for n in range(6):
        gallery.enrol(f"p{n}", PEOPLE[n])
    assert min(gallery.search(PEOPLE[n]).match.similarity for n in range(6)) > 0.999
