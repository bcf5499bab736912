"""Planning scenes, filming them, and running a device on them."""

import itertools
import json
from collections import Counter, defaultdict
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fedprompt.core.errors import FedPromptError
from fedprompt.data.crops import Crop, Dataset, Trial
from fedprompt.data.mot_rows import read_people
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, film
from fedprompt.diagnostics.scenes.folder import Scene, write_scene
from fedprompt.diagnostics.scenes.mot_files import read_truth
from fedprompt.diagnostics.scenes.plan import Pass, plan_scene, walking_times

COLOURS = {"red": (200, 0, 0), "blue": (0, 0, 200)}


def crops_of(people, views, shots):
    labels = itertools.product(range(people), views, range(shots))
    return [Crop(Path(f"{who}/{view}/{shot}"), str(who), view) for who, view, shot in labels]


def steps_of(passes):
    """Each pass with that person's next one, and the cameras that they have been on by then."""
    routes = defaultdict(list)
    for own in passes:
        route = routes[own.person]
        if route:
            yield route[-1], own, {earlier.camera for earlier in route}
        route.append(own)


def plain_pass(folder, person, start, end):
    Image.new("RGB", (20, 40), COLOURS[person]).save(path := folder / f"{person}.png")
    crops = (Crop(path, person, None),)
    return Pass(person=person, camera="cam1", start=start, end=end, crops=crops)


@pytest.mark.parametrize("cameras", [None, 1, 5, 32])
@pytest.mark.parametrize(("views", "shots"), [("ab", 1), ("abc", 20), ([None], 3), ("a", 2)])
def test_no_crop_is_used_twice_and_nobody_is_in_two_places(views, shots, cameras):
    passes = plan_scene(crops_of(60, views, shots), people=50, cameras=cameras)
    assert len({own.person for own in passes}) == 50
    assert set(Counter(crop for own in passes for crop in own.crops).values()) == {1}
    assert all({crop.person for crop in own.crops} == {own.person} for own in passes)
    shown = {(own.camera, crop.camera) for own in passes for crop in own.crops}
    assert len(shown) == len(dict(shown))
    assert all(after.start > before.end for before, after, _ in steps_of(passes))


@pytest.mark.parametrize("cameras", [1, 2, 5])
@pytest.mark.parametrize(("views", "shots"), [("ab", 1), ("abc", 20), ([None], 3), ("a", 1)])
def test_in_a_lifelike_plan_only_the_two_that_overlap_see_someone_at_once(views, shots, cameras):
    passes = plan_scene(crops_of(40, views, shots), cameras=cameras, is_lifelike=True)
    assert set(Counter(crop for own in passes for crop in own.crops).values()) == {1}
    at_once = [(a, b) for a, b, _ in steps_of(passes) if b.start < a.end]
    assert bool(at_once) == (cameras > 1 and len(views) * shots > 1)
    for one, other in at_once:
        assert {one.camera, other.camera} == {"cam1", "cam2"}
        np.testing.assert_allclose(np.add(one.spots, other.spots), 1)  # they face each other
    assert 0.2 < np.mean([own.end - own.start >= 15 for own in passes]) < 0.6


def test_a_faulty_detector_misses_people_for_a_while_and_gives_doubles(tmp_path):
    passes = [plain_pass(tmp_path, "red", 0, 50)]
    scene = Scene(passes=passes, seed=0, origin="", has_faulty_detections=True)
    write_scene(scene, tmp_path / "scene", Path("bundle"))
    found = Counter(row.frame for row in read_people(tmp_path / "scene" / "cam1.det.txt"))
    counts = "".join(str(found[frame]) for frame in range(1, 50 * FRAMES_PER_S + 1))
    assert "000" in counts and "2" in counts
    assert counts.count("1") > 0.7 * len(counts)


def test_the_seed_alone_decides_a_plan():
    crops = crops_of(20, "abc", 4)
    assert plan_scene(crops, seed=1) == plan_scene(crops[::-1], seed=1) != plan_scene(crops, seed=2)


def test_each_pair_of_cameras_has_its_walking_time_and_a_quarter_come_back():
    walks = defaultdict(list)
    returns = 0
    for before, after, visited in steps_of(plan_scene(crops_of(600, "abc", 2), seed=3)):
        if after.camera in visited:
            returns += 1
        else:
            walks[before.camera, after.camera].append(after.start - before.end)
    medians = {pair: np.median(seconds) for pair, seconds in walks.items()}
    assert medians == pytest.approx(walking_times(3, seed=3), rel=0.1)
    assert max(medians.values()) > 1.3 * min(medians.values())
    assert returns == pytest.approx(150, abs=30)


@pytest.mark.parametrize(("layout", "people"), [("Market-1501", {"1"}), ("VIPeR", {"0", "1"})])
def test_training_people_and_distractors_stay_out(layout, people):
    *held_out, trained = crops_of(3, "a", 1)
    trials = [Trial(held_out, held_out)]
    dataset = Dataset(root=Path(), layout=layout, train=[trained], trials=trials)
    assert {own.person for own in plan_scene(dataset)} == people


def test_true_boxes_lie_on_their_people_in_the_video(tmp_path):
    passes = [plain_pass(tmp_path, "red", 0, 1), plain_pass(tmp_path, "blue", 1.5, 2)]
    write_scene(Scene(passes=passes, seed=0, origin="colours"), tmp_path / "scene", Path("bundle"))
    truth = read_truth(tmp_path / "scene" / "cam1.gt.txt")
    expected = dict.fromkeys(range(1, 9), 1) | dict.fromkeys(range(13, 17), 2)
    assert {frame: id_ for frame, boxes in truth.items() for id_ in boxes} == expected
    with av.open(str(tmp_path / "scene" / "cam1.mp4")) as video:
        for number, frame in enumerate(video.decode(video=0), 1):
            assert frame.time == pytest.approx((number - 1) / FRAMES_PER_S)
            for id_, box in truth.get(number, {}).items():
                colour = np.asarray(frame.to_image().crop(box)).mean((0, 1))
                assert colour == pytest.approx(COLOURS[passes[id_ - 1].person], abs=8)
    assert number == 40


def test_someone_who_is_mostly_hidden_has_no_box(tmp_path):
    passes = [plain_pass(tmp_path, person, 0, 6) for person in COLOURS]
    hidden = 0
    for seed in range(12):
        for shot in film(passes, iter(range(20, 28)), np.random.default_rng(seed)):
            hidden += len(passes) - len(shot.boxes)
            for person, (left, top, width, height) in shot.boxes.items():
                pixels = np.asarray(shot.picture.crop((left, top, left + width, top + height)))
                assert (pixels == COLOURS[person]).all(2).mean() >= 0.4
    assert hidden


def test_a_broken_crop_leaves_no_half_scene(tmp_path):
    passes = [plain_pass(tmp_path, "red", 0.5, 1)]
    (tmp_path / "red.png").write_text("not a picture")
    with pytest.raises(FedPromptError, match=r"red\.png"):
        write_scene(Scene(passes=passes, seed=0, origin=""), tmp_path / "scene", Path("bundle"))
    assert not list((tmp_path / "scene").iterdir())


def test_a_device_runs_a_drawn_scene_which_is_then_scored(command):
    flags = "--people 2 --cameras 2 --seed 25 --easy"
    assert "synthetic" in command(f"fedprompt scene {flags} --out", "a: b")
    command("edge_runtime run --config", "a: b/device.toml")
    result = json.loads(command("fedprompt score --json", "a: b"))
    assert list(result["cameras"]) == ["cam1", "cam2"]
    assert result["overall"]["true_people"] == 2
    assert result["overall"]["detection_accuracy"] > 85  # ids are up to a random backbone
    assert "in the way" in command("fedprompt scene --out", "a: b", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--people 5000", "Lower --people"),
        ("--holdout 0", "no held-out crops"),
        ("--cameras 0", "Give 1 to 32"),
        ("--cameras 33", "Give 1 to 32"),
    ],
)
def test_an_impossible_scene_is_refused(command, sites, flags, message):
    assert message in command(f"fedprompt scene {flags} --data", sites["a"], status=1)
    assert not Path("scene").exists()
