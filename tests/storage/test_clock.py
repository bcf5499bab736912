"""A step of the clock loses nothing, and retention still holds."""

from dataclasses import replace

import pytest

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Gallery
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.identity.store.clock import BELIEVED_AFTER_S
from fedprompt.identity.store.expiry import expire
from tests.storage.conftest import DAY_S, query
from tests.support.insides import database_of, pipeline_of
from tests.support.scenes import PEOPLE, Walk
from tests.support.stages import Recorder, ScriptedSource, frames_of, run_to_end, true_boxes

YEAR_S = 365 * DAY_S


@pytest.fixture
def gallery(machine, embedder, path):
    return Gallery(embedder, path, retention="7d")


def left_of(gallery, *sightings):
    expire(database_of(gallery))
    return [seen for seen in sightings if gallery.person_of(seen)]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("step_s", [YEAR_S, 8 * DAY_S, -8 * DAY_S, -YEAR_S, -50 * YEAR_S])
def test_each_sighting_lasts_its_retention_across_a_step(
    machine, gallery, embedder, path, step_s, restarts
):
    before = gallery.identify(PEOPLE[0], "door")
    machine.wait(3 * DAY_S)
    machine.set_clock(machine.wall + step_s)
    if restarts:
        gallery = Gallery(embedder, path)
    after = gallery.identify(PEOPLE[1], "door")
    for passed_s, left in ((0, 2), (4 * DAY_S - 60, 2), (120, 1), (3 * DAY_S - 120, 1), (120, 0)):
        machine.wait(passed_s)
        assert left_of(gallery, before, after) == [before, after][2 - left :]


def test_new_sightings_keep_their_crops_after_a_step_back(machine, gallery):
    for _ in range(7):
        gallery.identify(PEOPLE[0], "door")
        machine.wait(60)
    machine.set_clock(machine.wall - DAY_S)
    newest = gallery.identify(PEOPLE[0], "door")
    assert newest.person.number == 1 and gallery.crops(newest)


def test_health_names_a_step_until_it_is_undone_or_has_lasted(machine, gallery):
    left_of(gallery)
    assert gallery.problem is None
    machine.set_clock(machine.wall + 2 * DAY_S)
    assert "set forward by 2 days" in gallery.problem
    machine.set_clock()
    assert gallery.problem is None
    machine.set_clock(machine.wall - 3600)
    left_of(gallery)
    assert "set back by 1:00:00" in gallery.problem
    machine.wait(BELIEVED_AFTER_S + 1)
    left_of(gallery)
    assert gallery.problem is None


def test_a_boot_in_1970_loses_nothing_and_the_time_off_counts_later(
    machine, gallery, embedder, path
):
    old = gallery.identify(PEOPLE[0], "door")
    machine.wait(3 * DAY_S)
    recent = gallery.identify(PEOPLE[1], "door")
    machine.reboot(5 * DAY_S, wall=30.0)
    gallery = Gallery(embedder, path)
    assert "1970" in gallery.problem
    machine.wait(3600)
    undated, seen_at = gallery.identify(PEOPLE[2], "door"), machine.true_time
    assert left_of(gallery, old, recent, undated) == [old, recent, undated]

    machine.set_clock()
    left_of(gallery)
    assert gallery.problem is None
    assert query(path, f"SELECT start_at FROM sightings WHERE key = {undated.key}") == [
        (pytest.approx(seen_at, abs=1),)
    ]
    machine.wait(BELIEVED_AFTER_S + 1)
    assert left_of(gallery, old, recent, undated) == [recent, undated]
    machine.wait(2 * DAY_S)
    assert left_of(gallery, recent, undated) == [undated]
    machine.wait(5 * DAY_S - 3600)
    assert left_of(gallery, undated) == [undated]
    machine.wait(3600)
    assert left_of(gallery, undated) == []


def test_a_board_that_never_learns_the_time_still_expires(machine, embedder, path):
    machine.reboot(0, wall=30.0)
    seen = Gallery(embedder, path, retention="7d").identify(PEOPLE[0], "door")
    for day in range(1, 5):
        machine.reboot(60, wall=30.0)
        gallery = Gallery(embedder, path)
        machine.wait(2 * DAY_S)
        assert left_of(gallery, seen) == ([seen] if day < 4 else [])


@pytest.mark.parametrize(("ahead_s", "is_corrected"), [(30 * DAY_S, True), (70 * YEAR_S, False)])
def test_a_boot_in_the_future_erases_nobody(
    machine, gallery, embedder, path, ahead_s, is_corrected
):
    seen = gallery.identify(PEOPLE[0], "door")
    machine.reboot(60, wall=machine.wall + ahead_s)
    gallery = Gallery(embedder, path)
    machine.wait(120)
    if is_corrected:
        machine.set_clock()
    for _ in range(3):
        assert left_of(gallery, seen) == [seen]
        machine.wait(BELIEVED_AFTER_S)


def test_a_clock_that_was_behind_before_a_boot_is_not_taken_for_time_off(
    machine, gallery, embedder, path
):
    seen = gallery.identify(PEOPLE[0], "door")
    machine.set_clock(machine.wall - 30 * DAY_S)
    for _ in range(2):
        left_of(gallery)
        machine.wait(BELIEVED_AFTER_S + 1)
    machine.reboot(60)
    machine.wait(BELIEVED_AFTER_S + 1)
    assert left_of(Gallery(embedder, path), seen) == [seen]


def test_what_expired_while_the_machine_was_off_goes(machine, gallery, embedder, path):
    gallery.identify(PEOPLE[0], "door")
    machine.reboot(8 * DAY_S)
    machine.wait(BELIEVED_AFTER_S)
    assert Gallery(embedder, path).people() == []


@pytest.mark.parametrize("step_s", [YEAR_S, -2.5])
def test_no_track_spans_a_step_and_its_person_keeps_their_id(gallery, path, step_s):
    frames = frames_of(Walk(0, 1, frames=50))
    frames[25:] = [replace(frame, time=frame.time + step_s) for frame in frames[25:]]
    camera = Camera(ScriptedSource("door", frames, is_live=True))
    run_to_end(pipeline_of([camera], true_boxes, gallery, [Recorder()], Supervisor()))
    tracks = query(path, "SELECT person, end_at - start_at FROM sightings")
    assert tracks == [(1, pytest.approx(2.4, abs=0.3))] * 2
