"""The demo on videos: its shop, its pictures, and the whole of it on a few people."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from fedprompt.cli.demo import print_result
from fedprompt.core.errors import FedPromptError
from fedprompt.data.layouts import read_dataset
from fedprompt.data.synthetic import draw_site
from fedprompt.demo.pictures import Replay, plot_scores
from fedprompt.demo.processes import Processes
from fedprompt.demo.run import learn, pasted_days, run_demo
from fedprompt.diagnostics.scenes.filming import FRAMES_PER_S, film
from fedprompt.diagnostics.scenes.folder import write_scene
from fedprompt.diagnostics.scenes.mot_files import read_cameras
from fedprompt.diagnostics.scenes.scores import score_site
from fedprompt.diagnostics.scenes.shop import CAMERAS, shop_day
from fedprompt.formats.prompts import Prompts
from tests.manual.pages import commands_of


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return shop_day(tmp_path_factory.mktemp("shop") / "people", day=1, people=2, seed=0)


@pytest.fixture(scope="module")
def watched(day, tmp_path_factory):
    """One person who is on every camera at once, with the truth in place of a device's ids."""
    folder = tmp_path_factory.mktemp("watched")
    passes = [replace(day.passes[0], camera=camera, start=0, end=1) for camera in CAMERAS]
    scene = replace(day, passes=passes)
    write_scene(scene, folder, Path("bundle"))
    for camera in CAMERAS:
        shutil.copy(folder / f"{camera}.gt.txt", folder / f"{camera}.mot.txt")
    return scene, folder


def test_another_day_has_other_people(day, tmp_path):
    other = shop_day(tmp_path / "people", day=2, people=2, seed=0)
    first, second = (
        {crop.path.read_bytes() for own in scene.passes for crop in own.crops}
        for scene in (day, other)
    )
    assert first and first.isdisjoint(second)


def test_a_person_is_a_cut_out_who_stands_on_the_floor(day):
    own = day.passes[0]
    room = day.rooms[own.camera]
    frame = round((own.start + 1) * FRAMES_PER_S)
    for seed in range(20):
        (shot,) = film([own], iter([frame]), np.random.default_rng(seed), room)
        box = shot.boxes[own.person]
        changed = (np.asarray(shot.picture) != np.asarray(room.picture)).any(2)
        inside = changed[box.top : box.top + box.height, box.left : box.left + box.width]
        assert inside.sum() == changed.sum() and 0.2 < inside.mean() < 0.8
        assert box.top + box.height >= room.floor_top


def test_a_replay_draws_the_ids_that_the_device_gave(watched, tmp_path):
    scene, folder = watched
    replay = Replay(scene, folder, dict.fromkeys(CAMERAS, "title"))
    replay.write_video(tmp_path / "ids.mp4", 2)
    with av.open(tmp_path / "ids.mp4") as video:
        assert [frame.width for frame in video.decode(video=0)] == [3 * 480] * 2 * FRAMES_PER_S
    unwatched = shutil.copytree(folder, tmp_path / "unwatched")
    (unwatched / "cam2.mot.txt").write_text("")
    without = Replay(scene, unwatched, dict.fromkeys(CAMERAS, "title")).one_visit()
    assert [a == b for a, b in zip(replay.one_visit(), without, strict=True)] == [True, False, True]


def test_the_plot_shows_a_fall_too_and_says_that_it_is_synthetic(watched):
    perfect = score_site(read_cameras([watched[1]])).overall
    by_round = [replace(perfect, idf1=own) for own in (70, 90, 20)]
    (axes,) = plot_scores(by_round, "synthetic", 480, 270).axes
    assert list(axes.lines[0].get_ydata()) == [70, 90, 20]
    assert axes.get_ylim()[0] < 20 and "synthetic" in axes.get_title()


def test_too_few_people_to_learn_from_is_an_error_and_not_a_wait(bundle, tmp_path):
    with pytest.raises(FedPromptError, match="too few people"):
        learn(bundle, tmp_path, tmp_path / "aggregator", tmp_path / "logs", 1, 1)


def test_real_crops_give_a_day_of_training_people_and_one_of_held_out_people(sites):
    dataset = read_dataset(sites["a"])
    first, second = pasted_days(sites["a"], (80, 5), seed=0)
    assert set(first.ids) == {crop.person for crop in dataset.train}
    assert len(second.ids) == 5 and set(second.ids) < {crop.person for crop in dataset.test}
    for scene in (first, second):
        shown = {(own.camera, crop.camera) for own in scene.passes for crop in own.crops}
        assert shown == {("cam1", "cam1"), ("cam2", "cam2")}


def test_data_with_too_few_people_is_refused_before_any_work(command, tmp_path):
    draw_site(tmp_path / "few", people=2)
    assert "fewer than 2 held-out people" in command("fedprompt demo --data few", status=1)
    assert not (tmp_path / "demo-output").exists()


@pytest.mark.real
@pytest.mark.parametrize("is_pasted", [False, True], ids=["drawn", "pasted"])
def test_videos_in_and_ids_out(is_pasted, model_folder, command, capsys, monkeypatch):
    start, prompts_of = Processes.start, {}

    def start_and_note(self, name, program, arguments):
        if "--prompts" in arguments:
            prompts_of[name] = arguments[arguments.index("--prompts") + 1].read_bytes()
        start(self, name, program, arguments)

    monkeypatch.setattr(Processes, "start", start_and_note)
    out = Path("demo output")
    data = backbone = None  # under the shop's cameras, a random backbone tells nobody apart
    if is_pasted:
        data, backbone = Path("people"), str(model_folder)
        draw_site(data, people=32)
    result = run_demo(data=data, out=out, backbone=backbone, rounds=1, steps=1, people=(16, 5))
    assert [own.true_people for own in result.ids] == [5, 5]
    assert result.ids[-1] == score_site(read_cameras([out / "day2"])).overall
    assert result.model_unchanged and Prompts.load(Path(result.prompts), None).header.round == 1
    assert prompts_of == {"day2-round1": Path(result.prompts).read_bytes()}
    assert json.loads(Path(result.events).read_text().splitlines()[0])["event"] == "identified"
    assert Image.open(result.plot).width > 900
    print_result(result)
    printed = capsys.readouterr().out
    assert ("5 people in COMPOSED" if is_pasted else "5 SYNTHETIC people") in printed
    again = next(line for line in printed.splitlines() if "--config" in line)
    assert "valid" in command("edge_runtime", *commands_of(again)[0][1:], "--check")
