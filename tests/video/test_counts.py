"""Counts at lines and in zones, when legs are hidden, tracks break and pictures change size."""

from collections import Counter

import numpy as np
import pytest

from benchmarks import counts, footage
from fedprompt.edge_runtime.video import zone_watch
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.events import Crossed, Entered, Exited, Identified, Left
from tests.support.insides import pipeline_of
from tests.support.scenes import HEIGHT, Walk, film
from tests.support.stages import (
    Recorder,
    ScriptedSource,
    frame_of,
    frame_with,
    run_to_end,
    true_boxes,
)

GATE = Layout(lines={"gate": [[0.5, 1], [0.5, 0]]})  # at x = 160, and rightwards is in
SILL = Layout(lines={"sill": [[0, 92 / HEIGHT], [1, 92 / HEIGHT]]})  # and downwards is in
LEFT = Layout(zones={"left": [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]})


def pipeline_for(gallery, frames, layout, recorder):
    camera = Camera(ScriptedSource("door", frames), layout=lambda: layout)
    return pipeline_of([camera], true_boxes, gallery, [recorder])


def watch(gallery, frames, layout):
    pipeline = pipeline_for(gallery, frames, layout, recorder := Recorder())
    run_to_end(pipeline)
    assert not pipeline.failed_workers()
    return recorder


def ways(recorder):
    return [event.direction for event in recorder.of(Crossed)]


def at(xs):
    """A frame for each place of the feet across the picture. With None, nobody is seen."""
    people = [[] if x is None else [(0, x - 16, 40)] for x in xs]
    return [frame_with(number, *own) for number, own in enumerate(people, 1)]


def boxed(boxes):
    """A frame for each box, of someone whose head is at its top left. The rest is hidden."""
    frames = []
    for number, (left, top, right, bottom) in enumerate(boxes, 1):
        pixels = frame_with(number, (0, left, top)).pixels.copy()
        pixels[bottom:] = 90
        frames.append(frame_of(pixels, number, [(left, top, right, bottom)]))
    return frames


@pytest.mark.parametrize(
    "heights",
    [
        [64] * 15 + ([40] * 6 + [64] * 10) * 3,
        [64] * 15 + [60, 55, 50, 45] + [40] * 300 + [45, 50, 55, 60] + [64] * 10,
        [44] * 15 + [64] * 15,
        [64] * 15 + [44] * 15,
    ],
    ids=["passing", "sliding in to park", "from the start", "to the end"],
)
def test_a_trolley_that_hides_the_legs_makes_no_crossing_and_no_second_person(gallery, heights):
    recorder = watch(gallery, boxed([(100, 40, 132, 40 + height) for height in heights]), SILL)
    assert ways(recorder) == []
    assert len(recorder.of(Identified)) == 1


def test_walking_away_at_eye_level_is_a_crossing_though_the_head_stays_put(gallery):
    boxes = [
        (100, 40, 100 + height // 2, 40 + height) for height in [64] * 8 + [*range(64, 36, -2)]
    ]
    assert ways(watch(gallery, boxed(boxes), SILL)) == ["out"]


def test_crouching_moves_no_feet(gallery):
    sill = Layout(lines={"sill": [[0, 114 / HEIGHT], [1, 114 / HEIGHT]]})
    tops = [40] * 10 + [62] * 15 + [40] * 10
    assert ways(watch(gallery, boxed([(100, top, 132, 104) for top in tops]), sill)) == []


@pytest.mark.parametrize("unseen", [35, 200])
@pytest.mark.parametrize("arrives", [True, False])
def test_someone_who_waits_on_a_line_counts_once_however_their_track_breaks(
    gallery, unseen, arrives
):
    waiting = ([None] * unseen + [157] * 8 + [163] * 8) * 3
    xs = [*range(119, 164, 4)] * arrives + waiting + [*range(163, 200, 4)] * arrives
    recorder = watch(gallery, at(xs), GATE)
    assert len(recorder.of(Left)) >= 3
    assert ways(recorder) == ["in"] * arrives


def test_a_crossing_counts_when_the_track_breaks_at_the_line(gallery):
    xs = [None if 120 < x < 200 else x for x in range(60, 260, 2)]
    recorder = watch(gallery, at(xs), GATE)
    assert len(recorder.of(Left)) == 2
    assert ways(recorder) == ["in"]


def test_a_newcomer_beyond_a_line_does_not_go_on_from_someone_who_walked_off(gallery):
    xs = [*range(130, 60, -4), *[None] * 35, *range(190, 250, 4)]
    assert ways(watch(gallery, at(xs), GATE)) == []


@pytest.mark.parametrize("scale", [(2, 2), (3, 2)])
def test_a_change_of_resolution_invents_no_crossing_and_cuts_no_stay(gallery, scale):
    frames = at(range(60, 140, 2))
    for index in range(12, 28):
        small = frames[index]
        pixels = small.pixels.repeat(scale[0], 1).repeat(scale[1], 0)
        frames[index] = frame_of(pixels, small.number, small.boxes.corners * (scale * 2))
    recorder = watch(gallery, frames, Layout(lines=GATE.lines, zones=LEFT.zones))
    assert ways(recorder) == []
    assert [event.dwell_s for event in recorder.of(Exited)] == [pytest.approx(3.9)]
    assert len(recorder.of(Left)) == 1


@pytest.mark.parametrize("first_walker", [1, 50])
def test_a_mannequin_spends_no_time_in_a_zone_and_someone_who_gets_up_has(
    gallery, monkeypatch, first_walker
):
    monkeypatch.setattr(zone_watch, "TOLD_EVERY_S", 2.0)
    frames = []
    for number in range(1, 100):
        walker = [(0, 170 + 8 * step, 70) for step in [number - first_walker] if 0 <= step < 14]
        sitter = (2, 60 + 3 * max(number - 80, 0), 2)
        frames.append(frame_with(number, (1, 5, 2), sitter, *walker))
    recorder = watch(gallery, frames, LEFT)
    assert len(recorder.of(Entered)) == len(recorder.of(Exited))
    assert gallery.service.report().zones[0].total_dwell_s == pytest.approx(9.8)


def test_someone_who_sits_down_stays_in_the_zone_through_a_broken_track(gallery):
    xs = [*range(40, 100, 4), *[100] * 20, *[None] * 50, *[100] * 90]
    assert len(watch(gallery, at(xs), LEFT).of(Entered)) == 2
    (zone,) = gallery.service.report().zones
    assert zone.total_dwell_s == pytest.approx(17.4)


def test_a_long_stay_is_stored_as_it_goes_on(gallery, monkeypatch):
    monkeypatch.setattr(zone_watch, "TOLD_EVERY_S", 2.0)
    pipeline = pipeline_for(gallery, at([100] * 60), LEFT, Recorder())
    for _ in range(50):
        pipeline.step()
    assert gallery.service.report().zones[0].total_dwell_s == pytest.approx(4, abs=0.3)
    run_to_end(pipeline)
    (zone,) = gallery.service.report().zones
    assert (zone.stays, zone.total_dwell_s) == (1, pytest.approx(5.9))


def test_the_benchmark_counts_the_truth_of_those_who_are_visible(tmp_path):
    film(video := tmp_path / "cam1.mp4", Walk(0, 1, frames=2))
    walker = [(n, 1, 101 + 2 * n, 41, 32, 64) for n in range(1, 41)]  # whose feet pass 128 to 192
    behind = [(n, 2, 103 + 2 * n, 45, 28, 56) for n in range(1, 41)]
    np.savetxt(truth := tmp_path / "cam1.gt.txt", walker + behind, "%d", ",")
    cameras = {"cam1": footage.Camera(video, truth, None)}
    visible = counts.true_counts(cameras, counts.grid())
    assert visible.crossings == Counter(("cam1", f"x 0.{n}0", "in") for n in (4, 5, 6))
    assert visible.zone_s.total() == pytest.approx(4)
    everyone = counts.true_counts(cameras, counts.grid(), hidden_s=None)
    assert everyone.crossings.total() == 6
    assert counts.compared(everyone.crossings, visible.crossings) == ["6", "3", "-50.0%", "50.0%"]
