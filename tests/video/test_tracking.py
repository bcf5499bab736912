"""From boxes to tracks, on drawn people: motion, colours, and the backbone's corrections."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.unlinked import never_link
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Gallery
from fedprompt.edge_runtime.events.mot import MotSink
from fedprompt.edge_runtime.video import tracklets
from fedprompt.edge_runtime.video.continuity import Continuity
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.identity.matching.appearance import Scale
from fedprompt.protocol.events import Corrected, FrameTracked, Identified, Left
from fedprompt.protocol.tracks import EmbeddedCrop
from tests.support.insides import pipeline_of
from tests.support.stages import (
    Recorder,
    ScriptedSource,
    frame_of,
    frame_with,
    run_to_end,
    true_boxes,
)


class Run:
    """One camera's frames, with a gallery that joins no tracks: each id is one track."""

    def __init__(self, embedder, folder):
        self._gallery = Gallery(embedder, folder / "gallery.sqlite")
        self._path = folder / "out.txt"
        self.events = Recorder()

    def __call__(self, frames, rate=10):
        """The id of each MOT row, by its frame and its left side."""
        source = ScriptedSource("door", frames)
        source.rate = rate
        sinks = [self.events, MotSink(self._path)]
        camera = Camera(source, every_frame=True)
        pipeline = pipeline_of([camera], true_boxes, self._gallery, sinks, Supervisor())
        run_to_end(pipeline)
        assert pipeline.failed_workers() == []
        rows = np.loadtxt(self._path, delimiter=",", ndmin=2).astype(int).tolist()
        return {(frame, left - 1): number for frame, number, left, *_ in rows}

    def ids_of_people(self, script, **more):
        """The script has, by frame, each (person, left, top). Every box must come out."""
        ids = self([frame_with(n, *people, **more) for n, people in script.items()], **more)
        found = {}
        for number, people in script.items():
            for person, left, _ in people:
                found.setdefault(person, set()).add(ids[number, max(left, 0)])
        return found


@pytest.fixture
def run(embedder, tmp_path, monkeypatch):
    never_link(monkeypatch.setattr)
    return Run(embedder, tmp_path)


@pytest.mark.parametrize(
    ("left", "top", "across", "down"),
    [(100, 152, 0, -2), (100, -56, 0, 2), (-28, 40, 4, 0), (316, 40, -4, 0), (-24, 148, 3, -3)],
)
def test_someone_who_enters_from_an_edge_keeps_one_track_and_every_box(
    run, left, top, across, down
):
    script = {1: [], 2: []} | {3 + n: [(0, left + across * n, top + down * n)] for n in range(40)}
    assert run.ids_of_people(script) == {0: {1}}


@pytest.mark.parametrize("rate", [2, 5, 30])
def test_a_walker_has_one_track_and_soon_an_id_at_any_frame_rate(run, rate):
    script = {n: [(0, 10 + 60 * n // rate, 40)] for n in range(1, 3 * rate)}
    assert run.ids_of_people(script, rate=rate) == {0: {1}}
    (identified,) = run.events.of(Identified)
    assert identified.track.seconds <= 1


def test_someone_who_stays_at_the_edge_gets_an_id_as_soon(run):
    run.ids_of_people({n: [(0, -8, 40)] for n in range(1, 30)})
    assert [event.track.seconds <= 1 for event in run.events.of(Identified)] == [True]


def test_two_who_walk_shoulder_to_shoulder_have_a_track_each(run):
    script = {n: [(0, 4 * n, 40), *[(1, 4 * n + 27, 40)] * (n > 5)] for n in range(1, 30)}
    assert run.ids_of_people(script) == {0: {1}, 1: {2}}


def test_a_weaker_box_between_two_people_starts_no_track(run):
    frames = []
    for n in range(1, 20):
        pixels = frame_with(n, (0, 4 * n, 40), (1, 4 * n + 40, 40)).pixels
        corners = [(4 * n + left, 40, 4 * n + left + 32, 104) for left in (0, 40, 20)]
        frames.append(frame_of(pixels, n, corners, scores=(0.9, 0.9, 0.8)))
    assert Counter(run(frames).values()) == {1: 19, 2: 19}


def test_a_weak_box_carries_a_track_on_and_starts_none(run):
    scores = {n: (0.5 if n < 12 else 0.3, 0.49) for n in range(1, 20)}
    frames = [frame_with(n, (0, 4 * n, 8), (1, 200, 90), scores=own) for n, own in scores.items()]
    assert Counter(run(frames).values()) == {1: 19}


def test_two_who_meet_and_turn_back_keep_their_tracks(run):
    apart = {n: 6 + 4 * abs(n - 20) for n in range(1, 40)}
    script = {n: [(0, 140 - own, 40), (1, 140 + own, 40)] for n, own in apart.items()}
    assert run.ids_of_people(script) == {0: {1}, 1: {2}}


def test_a_track_that_broke_behind_something_is_mended_from_its_first_box(run):
    script = {n: [(0, 4 * n, 40)] for n in range(1, 16)} | {n: [] for n in range(16, 41)}
    script |= {n: [(0, 4 * n, 60)] for n in range(41, 60)}
    assert run.ids_of_people(script) == {0: {1}}
    assert [(e.frame, e.track.number) for e in run.events.of(Corrected)] == [(41, 1)]
    assert [(e.track.since, e.track.frame) for e in run.events.of(Left)] == [(0, 59)]
    assert len(run.events.of(Identified)) == 1


@pytest.mark.parametrize(("person", "left"), [(1, 70), (0, 280)], ids=["another", "out of reach"])
def test_a_track_is_not_mended_with_one_that_cannot_be_the_same(run, person, left):
    frames = [frame_with(n, (0, 20, 10)) for n in range(1, 16)]
    run(frames + [frame_with(n, (person, left, 80)) for n in range(18, 33)])
    assert [event.track.frame for event in run.events.of(Left)] == [15, 32]


@pytest.mark.parametrize("hidden", [0, 3])
def test_a_track_that_changed_person_is_cut_where_it_did(run, hidden):
    script = {n: [(0 if n < 15 else 1, 4 * n, 40)] for n in range(1, 45)}
    script |= {n: [] for n in range(15 - hidden, 15)}
    assert run.ids_of_people(script) == {0: {1}, 1: {2}}
    assert [e.track.frame for e in run.events.of(Left)] == [14 - hidden, 44]


def test_a_backbone_that_finds_no_one_much_alike_cuts_no_track(run, monkeypatch):
    monkeypatch.setattr(Scale, "compare", lambda *_: 0.1)
    script = {n: [(0, 4 * n, 40)] * (n not in (20, 40)) for n in range(1, 60)}
    assert run.ids_of_people(script) == {0: {1}}
    assert not run.events.of(Corrected)


def test_two_tracks_that_swapped_people_are_both_put_right(run):
    script = {n: [(int(n > 15), 100, 40), (int(n <= 15), 150, 40)] for n in range(1, 45)}
    assert run.ids_of_people(script) == {0: {1}, 1: {2}}


@pytest.mark.parametrize(("like_the_neighbour", "ids"), [(0.65, 2), (0.55, 1)])
def test_a_track_is_cut_if_it_now_shows_a_neighbour_who_has_given_no_crop_since(
    like_the_neighbour, ids
):
    """Crops are names here. The new one is too like its own track to be cut for that alone."""
    likeness = {"first": 0.4, "second": like_the_neighbour}
    tracked = tracklets.Tracklets()
    continuity = Continuity(tracked, lambda crops, _: likeness[crops[0].jpeg], lambda: 0.0)

    def see(number, gap):
        frame = frame_with(number, (0, 100, 40), (1, 100 + gap, 40))
        tracked.update(frame, frame.boxes, frame.boxes.corners, np.ones((2, 1)), {1: 0, 2: 1})

    see(1, gap=40)
    first, second = tracked.open
    for own, name in ((first, "first"), (second, "second")):
        own.add_crop(EmbeddedCrop(name, np.ones(1), "bare"), own.last)
    see(2, gap=5)
    see(3, gap=-40)
    continuity.add(first, EmbeddedCrop("new", np.ones(1), "bare"), first.last)
    assert len({first, tracked.present[0]}) == ids


def test_a_scrap_and_a_mannequin_are_left_out_of_the_settled_rows(run):
    script = {n: [(0, 2 * n, 40), (1, 280, 40)] + [(2, 220, 100)] * (n < 8) for n in range(1, 80)}
    ids = run([frame_with(n, *people) for n, people in script.items()])
    assert set(ids) == {(n, 2 * n) for n in script}
    assert sorted(left.track.is_scrap for left in run.events.of(Left)) == [False, True, True]


@pytest.mark.parametrize(("step", "frames"), [(0, 80), (4, 8)])
def test_a_camera_that_sees_only_still_or_only_brief_tracks_has_no_scraps(run, step, frames):
    script = {n: [(0, 10 + step * n, 40), (1, 150 + step * n, 40)] for n in range(1, frames)}
    assert run.ids_of_people(script) == {0: {1}, 1: {2}}


def test_a_track_is_cut_where_its_crops_change_though_its_box_gave_no_sign(run, monkeypatch):
    monkeypatch.setattr(tracklets, "SAME_COLOURS", -1)
    script = {n: [(int(n > 30), 2 * n, 40)] for n in range(1, 70)}
    ids = run([frame_with(n, *people) for n, people in script.items()])
    assert (ids[20, 40], ids[50, 100]) == (1, 2)


@pytest.mark.parametrize("seed", range(3))
def test_chaos_breaks_no_stage_and_everyone_who_is_identified_leaves_once(run, seed):
    random = np.random.default_rng(seed)
    people = np.array([(person, 70 * person, 40) for person in range(4)])
    frames = []
    for number in np.cumsum(random.choice([1, 3, 40], 100, p=[0.9, 0.08, 0.02])).tolist():
        people[:, 1:] += random.integers(-9, 10, (4, 2))
        people[:, 0] = np.where(random.random(4) < 0.06, random.integers(0, 4, 4), people[:, 0])
        frames.append(frame_with(number, *people[random.random(4) < 0.85].tolist()))
    run(frames)
    left = [event.track.number for event in run.events.of(Left)]
    assert len(set(left)) == len(left) and run.events.of(Corrected)
    assert {event.track.number for event in run.events.of(Identified)} <= set(left)
    for event in run.events.of(FrameTracked):
        assert len({track.number for track in event.tracks}) == len(event.tracks)
        assert all(track.frame == event.picture.number for track in event.tracks)
