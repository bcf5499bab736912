"""Scores of ids, on cases small enough to work out on paper."""

import json
import math
from pathlib import Path

import pytest

from fedprompt.diagnostics.scenes.scores import score, score_site

NEAR = (0, 0, 10, 20)
FAR = (50, 0, 60, 20)


def standing(frames, boxes):
    return dict.fromkeys(frames, boxes)


def write(path, *ids, first=1):
    """One box, which has these ids in turn."""
    Path(path).parent.mkdir(exist_ok=True)
    rows = [f"{frame},{id_},11,21,30,60,1,-1,-1,-1\n" for frame, id_ in enumerate(ids, first)]
    Path(path).write_text("".join(rows))


@pytest.fixture
def site(command):
    """One person passes two cameras, and gets another id on the second."""
    write("truth/door.gt.txt", 1, 1, 1)
    write("truth/yard.gt.txt", 1)
    write("run/door.mot.txt", 7, 7, 7)
    write("run/yard.txt", 8)


def test_a_swap_is_two_switches():
    truth = standing(range(4), {1: NEAR, 2: FAR})
    found = standing(range(3), {7: NEAR, 8: FAR}) | {3: {7: FAR, 8: NEAR}}
    scores = score(truth, found)
    assert (scores.idf1, scores.switches, scores.people) == (75, 2, 2)
    # Six boxes have an association of 3 / 5, and two of 1 / 7.
    assert scores.hota == pytest.approx(100 * math.sqrt((6 * 3 / 5 + 2 / 7) / 8))


@pytest.mark.parametrize(("height", "idf1", "thresholds"), [(10.4, 100, 10), (9.6, 0, 9)])
def test_idf1_needs_half_an_overlap_and_hota_averages_19_thresholds(height, idf1, thresholds):
    scores = score({1: {1: NEAR}}, {1: {1: (0, 0, 10, height)}})
    assert scores.idf1 == idf1
    assert scores.hota == pytest.approx(100 * thresholds / 19)


def test_one_id_for_two_people_on_two_cameras_costs_only_overall():
    found = {1: {7: NEAR}}
    scores = score_site({"door": ({1: {1: NEAR}}, found), "yard": ({1: {2: NEAR}}, found)})
    assert [own.idf1 for own in scores.cameras.values()] == [100, 100]
    assert (scores.overall.idf1, scores.overall.people, scores.overall.true_people) == (50, 1, 2)


def test_boxes_match_only_on_their_own_camera():
    boxes = {1: {1: NEAR}}
    scores = score_site({"door": (boxes, {}), "yard": ({}, boxes)})
    assert [own.hota for own in (*scores.cameras.values(), scores.overall)] == [0, 0, 0]
    assert scores.overall.idf1 == 0


def test_folders_and_pairs_of_files_give_one_result(site, command):
    result = json.loads(command("fedprompt score truth run --json"))
    assert result["cameras"]["door"]["idf1"] == result["cameras"]["yard"]["hota"] == 100
    assert result["overall"] == pytest.approx(
        {
            "idf1": 75,
            "id_precision": 75,
            "id_recall": 75,
            "hota": 100 * math.sqrt(10 / 16),
            "detection_accuracy": 100,
            "association_accuracy": 62.5,
            "switches": 0,
            "people": 2,
            "true_people": 1,
        }
    )
    pairs = "truth/door.gt.txt run/door.mot.txt truth/yard.gt.txt run/yard.txt"
    assert json.loads(command(f"fedprompt score {pairs} --json")) == result
    last_row = command("fedprompt score truth run").splitlines()[-1]
    assert " ".join(last_row.split()) == "overall 75.0 75.0 75.0 79.1 100.0 62.5 0 2 1"


def test_cameras_whose_files_share_a_name_stay_apart(command):
    for camera in "ab":
        write(f"{camera}/gt.txt", 1)
        write(f"{camera}/out.txt", 1)
    result = json.loads(command("fedprompt score a/gt.txt a/out.txt b/gt.txt b/out.txt --json"))
    assert list(result["cameras"]) == ["a/gt.txt", "b/gt.txt"]


def test_a_box_with_no_person_is_false_and_is_not_counted_as_one(command):
    write("gt.txt", 1, 1, 1, 1)
    write("out.txt", -1, -1, -1, 0)
    with Path("out.txt").open("a") as rows:
        rows.write("1,-1,200,21,30,60,1,-1,-1,-1\n")
    overall = json.loads(command("fedprompt score gt.txt out.txt --json"))["overall"]
    assert (overall["id_precision"], overall["id_recall"]) == (20, 25)
    assert (overall["people"], overall["switches"]) == (1, 0)


def test_files_as_people_save_them_score_the_same(site, command):
    clean = command("fedprompt score truth run")
    rows = [f"{frame};1;11,0;21;30;60" for frame in (3, 1, 2)]
    text = "\r\n".join(["frame;id;left;top;width;height", *rows, ""])
    Path("truth/door.gt.txt").write_text(text, "utf-16")
    Path("truth/._door.gt.txt").write_bytes(b"\0\5")
    write("run/door.mot.txt", 7, 7, 7, first=0)
    assert command("fedprompt score truth run") == clean


def test_a_camera_that_reported_nobody_scores_zero(site, command):
    write("run/yard.txt")
    result = json.loads(command("fedprompt score truth run --json"))
    assert (result["cameras"]["yard"]["idf1"], result["overall"]["id_recall"]) == (0, 75)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("truth", "no door.mot.txt or door.txt"),
        ("run truth", "holds no NAME.gt.txt"),
        ("truth nowhere", "nowhere does not exist"),
        ("truth run/yard.txt", "is a folder"),
        ("truth/door.gt.txt", "has no partner"),
        ("run/door.mot.txt truth/door.gt.txt", "named as truth"),
        ("truth run truth run", "given twice"),
        ("det.txt run/yard.txt", "det.txt, frame 1, has a box without an id"),
        ("empty.txt run/yard.txt", "no boxes of people in empty.txt"),
        ("truth/door.gt.txt twice.txt", "twice.txt, frame 1, has id 3 twice"),
        ("truth/door.gt.txt negative.txt", "negative size"),
        ("truth/door.gt.txt huge.txt", "over 15 digits"),
    ],
)
def test_a_mistake_is_named(site, command, paths, message):
    write("det.txt", -1)
    write("empty.txt")
    write("huge.txt", 10**20)
    Path("twice.txt").write_text("1,3,1,1,9,9\n1,3,50,1,9,9\n")
    Path("negative.txt").write_text("1,3,1,1,-9,9\n")
    assert message in command(f"fedprompt score {paths}", status=1)
