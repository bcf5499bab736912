"""The demo's parts: its shop, its pictures, what it prints, and what it refuses."""

import shutil
import socket
from dataclasses import fields, replace
from pathlib import Path

import av
import numpy as np
import pytest

from fedprompt.cli.demo import describe
from fedprompt.data.layouts import read_dataset
from fedprompt.data.synthetic import draw_site
from fedprompt.demo.pasted import pasted_days
from fedprompt.demo.pictures import Replay
from fedprompt.demo.run import DemoResult, shop_days
from fedprompt.demo.shop.day import Day
from fedprompt.demo.shop.room import CAMERAS, furnish
from fedprompt.demo.shop.shoppers import CASHIER
from fedprompt.demo.site import console_port
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, HEIGHT, WIDTH
from fedprompt.diagnostics.scenes.folder import write_scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.scores import score_site


@pytest.fixture(scope="module")
def day():
    return shop_days()[0]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The day's first seconds, with the truth in place of a device's ids."""
    folder = tmp_path_factory.mktemp("watched")
    morning = Day(1, 1)
    morning.frames = 4 * FRAMES_PER_S
    write_scene(morning, folder, Path("bundle"))
    for camera in CAMERAS:
        shutil.copy(folder / f"{camera}.gt.txt", folder / f"{camera}.mot.txt")
    return folder


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_day_is_the_same_each_time_and_another_has_other_people():
    first, again, other = (Day(number, 1).shot("till", 0).picture for number in (1, 1, 2))
    assert first == again != other


def test_a_shopper_passes_every_camera_and_the_day_ends_with_an_empty_shop(day):
    frames = [n for n, own in enumerate(day.stances) if any(s.person == 1 for s in own)]
    assert not day.shot("entrance", day.frames - 1).boxes
    for camera in CAMERAS:
        assert any("1" in day.shot(camera, frame).boxes for frame in frames[::16]), camera


def test_nobody_walks_through_a_wall_or_a_fitting():
    spans = np.array([(*own.x, *own.y) for own in furnish() if own.z[0] < 0.5 < own.z[1]])
    for day in shop_days():
        x, y = np.array([(own.x, own.y) for frame in day.stances for own in frame]).T[..., None]
        west, east, south, north = spans.T
        assert not ((west < x) & (x < east) & (south < y) & (y < north)).any()


def test_a_box_fits_what_shows_of_a_person():
    alone = Day(1, 1)
    shot = alone.shot("till", 0)
    (box,) = shot.boxes.values()
    alone.stances[0] = [own for own in alone.stances[0] if own.person != CASHIER]
    changed = (np.asarray(shot.picture) != np.asarray(alone.shot("till", 0).picture)).any(2)
    rows, columns = np.nonzero(changed)
    drawn = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
    assert box == pytest.approx(drawn, abs=4)
    assert box.height < 2.5 * box.width  # the counter hides the legs


def test_a_replay_draws_the_ids_that_the_device_gave(watched, tmp_path):
    replay = Replay(watched)
    replay.write_video(tmp_path / "ids.mp4", 1)
    with av.open(tmp_path / "ids.mp4") as video:
        assert [frame.width for frame in video.decode(video=0)] == [2 * WIDTH] * FRAMES_PER_S
    unwatched = shutil.copytree(watched, tmp_path / "unwatched")
    (unwatched / "till.mot.txt").write_text("")
    changed = np.asarray(replay.busiest_moment()) != np.asarray(Replay(unwatched).busiest_moment())
    assert changed.sum() == changed[HEIGHT:, WIDTH:].sum() > 0


def test_the_result_shows_a_fall_too_and_says_that_it_is_synthetic(watched):
    perfect = score_site(read_cameras([watched])).overall
    result = DemoResult(
        **dict.fromkeys([own.name for own in fields(DemoResult)], 1)
        | {"site": perfect, "ids": [replace(perfect, idf1=own) for own in (70, 20)]}
    )
    lines = describe(result).splitlines()
    assert "SYNTHETIC" in lines[1]
    assert [line.split()[-3] for line in lines if line.startswith("day")] == [
        "100.0",
        "70.0",
        "20.0",
    ]
    assert "kept" not in describe(result) and "kept" in describe(replace(result, served_round=0))


def test_real_crops_give_a_day_of_training_people_and_one_of_held_out_people(sites):
    dataset = read_dataset(sites["a"])
    first, second = pasted_days(sites["a"], (80, 5), seed=0)
    assert set(first.ids) == {crop.person for crop in dataset.train}
    assert len(second.ids) == 5 and set(second.ids) < {crop.person for crop in dataset.test}
    for scene in (first, second):
        shown = {(own.camera, crop.camera) for own in scene.passes for crop in own.crops}
        assert shown == {("cam1", "cam1"), ("cam2", "cam2")}


def test_the_console_moves_to_another_port_if_the_usual_one_is_taken(taken_port, monkeypatch):
    monkeypatch.setattr("fedprompt.demo.site._USUAL_PORT", taken_port)
    assert console_port(None) != taken_port


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--data few", "fewer than 2 held-out people"),
        ("--data few --source notes.mp4", "Give only one"),
        ("--source missing.mp4", "Cannot open missing.mp4"),
        ("--source notes.mp4", "Cannot open notes.mp4"),
        ("--source few", "Cannot open few"),
        ("--source a=notes.mp4 --source a=notes.mp4", "Two sources have one name"),
        ("--port {port}", "--port"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, said, command, taken_port, tmp_path):
    draw_site(tmp_path / "few", people=2)
    (tmp_path / "notes.mp4").write_text("no video")
    assert said in command(f"fedprompt demo {flags.format(port=taken_port)}", status=1)
    assert not (tmp_path / "demo-output").exists()
