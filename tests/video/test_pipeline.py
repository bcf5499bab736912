"""The stages together, with no thread, socket or clock."""

import json
import shutil

import numpy as np
import pytest

from fedprompt.core import workers
from fedprompt.core.errors import FedPromptError
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.crops.embedding import CropEmbedder
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.event_records import record_of
from fedprompt.protocol.events import FrameTracked, Identified, Left
from fedprompt.site.delivery.json_lines import JsonLinesSink
from tests.support.insides import pipeline_of
from tests.support.scenes import HEIGHT, PEOPLE, WIDTH, Walk
from tests.support.stages import (
    START,
    Recorder,
    ScriptedSource,
    frame_of,
    frame_with,
    frames_of,
    run_to_end,
    true_boxes,
)


class Site:
    """Two cameras, each with one person."""

    def __init__(self, gallery):
        self.gallery = gallery
        self.door = ScriptedSource("door", frames_of(Walk(0, 1)))
        self.yard = ScriptedSource("yard", frames_of(Walk(1, 1)))
        self.recorder = Recorder()
        self.supervisor = Supervisor()

    def pipeline(self, detector=true_boxes, sinks=()):
        cameras = [Camera(self.door), Camera(self.yard)]
        return pipeline_of(
            cameras, detector, self.gallery, [*sinks, self.recorder], self.supervisor
        )

    def identified(self):
        return sorted(event.camera for event in self.recorder.of(Identified))

    def failing(self):
        return [state.name for state in self.supervisor.states() if state.problem]


@pytest.fixture
def site(gallery):
    return Site(gallery)


def fail(*_, **__):
    raise ZeroDivisionError("injected")


def times_logged(caplog):
    return sum("injected" in record.getMessage() for record in caplog.records)


def test_detection_and_embedding_are_batched_across_cameras(site, monkeypatch):
    detected, embedded = [], []
    embed = CropEmbedder.__call__
    monkeypatch.setattr(
        CropEmbedder, "__call__", lambda e, c: embedded.append(len(c)) or embed(e, c)
    )
    pipeline = site.pipeline(lambda frames: detected.append(len(frames)) or true_boxes(frames))
    run_to_end(pipeline)
    assert set(detected) == set(embedded) == {2}
    assert site.identified() == ["door", "yard"]
    assert pipeline.failed_workers() == []


def test_an_event_has_the_released_keys_and_the_time_of_its_frame(site, tmp_path):
    run_to_end(site.pipeline(sinks=[JsonLinesSink(tmp_path / "events", "hall")]))
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    left = next(e for e in events if e["event"] == "left" and e["camera"] == "door")
    assert len({event["id"] for event in events}) == len(events)
    assert left == {
        "id": left["id"],
        "device": "hall",
        "format_version": 1,
        "event": "left",
        "time": "2023-11-14T22:13:21.500+00:00",
        "camera": "door",
        "frame": 16,
        "seconds": 1.5,
        "since": 0.0,
        "track": 1,
        "sighting": str(next(s.key for s in site.gallery.show(1).sightings if s.camera == "door")),
        "box": [80.0, 8.0, 112.0, 72.0],
        "status": "new",
        "person": 1,
        "fleet_id": site.gallery.person(1).fleet_id,
        "name": None,
        "similarity": None,
        "probability": None,
        "possibly": None,
    }


def test_files_are_taken_in_the_order_of_their_recording(site):
    site.door = ScriptedSource("door", frames_of(Walk(0, 1), start=START + 3600))
    run_to_end(site.pipeline())
    assert [e.camera for e in site.recorder.of(FrameTracked)] == ["yard"] * 17 + ["door"] * 17


def detected_frames(site, frames):
    detected = []
    site.door = ScriptedSource("door", frames)
    site.yard = ScriptedSource("yard", [])
    run_to_end(site.pipeline(lambda frames: detected.extend(frames) or true_boxes(frames)))
    return [frame.number for frame in detected]


def test_an_empty_scene_with_noise_and_flicker_is_looked_at_only_now_and_then(site):
    noise = np.random.default_rng(0).normal(100, 3, (60, HEIGHT, WIDTH, 3))
    frames = [frame_of((own + n % 2 * 20).astype("uint8"), n) for n, own in enumerate(noise, 1)]
    assert detected_frames(site, frames) == [1, 51]
    assert len(site.recorder.of(FrameTracked)) == 60


def test_the_detector_runs_from_an_entry_for_as_long_as_someone_stands_still(site):
    frames = [frame_with(n, *[(0, 50, 8)] * (20 <= n < 40)) for n in range(1, 100)]
    assert detected_frames(site, frames) == [1, *range(20, 72)]


def test_slow_change_adds_up_until_it_opens_the_gate(site):
    frames = [np.zeros((HEIGHT, WIDTH, 3), "uint8") for _ in range(12)]
    for level, pixels in enumerate(frames):
        pixels[40:72, 40:52] = level
    assert len(detected_frames(site, [frame_of(own, n) for n, own in enumerate(frames, 1)])) == 2


@pytest.mark.parametrize("outage", [[], [None, None]])
def test_a_break_in_a_stream_ends_its_tracks(site, outage):
    script = [*frames_of(Walk(0, 1)), *outage, *frames_of(Walk(0, 1), connection=1), None]
    site.door = ScriptedSource("door", script, is_live=True)
    run_to_end(site.pipeline())
    records = [record_of(event) for event in site.recorder.events if event.camera == "door"]
    kinds = [record["event"] for record in records if record]
    assert kinds == ["connected", "identified", "left", "disconnected"] * 2


def test_someone_who_is_forgotten_while_in_view_loses_their_name(site):
    ana = site.gallery.enrol("Ana", PEOPLE[0])
    pipeline = site.pipeline()
    for _ in range(16):
        pipeline.step()
    site.gallery.forget(ana.number)
    pipeline.close()
    assert [e.track.person.name for e in site.recorder.of(Identified, "door")] == ["Ana"]
    assert [e.track.person for e in site.recorder.of(Left, "door")] == [None]


def test_closing_after_an_interrupt_ends_open_tracks_once(site):
    site.yard.script[8] = KeyboardInterrupt()
    pipeline = site.pipeline()
    with pytest.raises(KeyboardInterrupt):
        run_to_end(pipeline)
    pipeline.close()
    pipeline.close()
    assert site.identified() == sorted(e.camera for e in site.recorder.of(Left)) == ["door", "yard"]
    assert site.recorder.times_closed == 1


def test_a_failing_sink_stops_no_other(site, caplog):
    broken = Recorder()
    broken.write = broken.close = fail
    run_to_end(site.pipeline(sinks=[broken]))
    assert site.identified() == ["door", "yard"]
    assert site.failing() == ["recorder"] and site.recorder.times_closed == 1
    assert times_logged(caplog) == 1


def test_a_sink_recovers_only_by_writing(site, tmp_path):
    path = tmp_path / "events"
    pipeline = site.pipeline(sinks=[JsonLinesSink(path)])
    path.unlink()
    path.mkdir()
    for _ in range(16):
        pipeline.step()
    assert site.failing() == ["events"]
    shutil.rmtree(path)
    pipeline.close()
    assert site.failing() == [] and pipeline.failed_workers() == ["events"]
    assert path.read_text().count('"left"') == 2


def test_one_cameras_tracking_stops_no_other(site, caplog, monkeypatch):
    doors, within = set(site.door.script), Boxes.within
    monkeypatch.setattr(Boxes, "within", lambda b, f: fail() if f in doors else within(b, f))
    run_to_end(site.pipeline())
    assert site.identified() == ["yard"] and site.failing() == ["door tracking"]
    assert times_logged(caplog) == 1


def test_frames_that_the_detector_fails_on_cost_no_other_camera_a_frame(site, caplog):
    doors = set(site.door.script)
    run_to_end(site.pipeline(lambda frames: fail() if doors & set(frames) else true_boxes(frames)))
    assert site.identified() == ["yard"] and site.failing() == ["detection"]
    assert len(site.recorder.of(FrameTracked, "yard")) == 17
    assert times_logged(caplog) == 1


@pytest.mark.parametrize(
    ("method", "worker"),
    [((CropEmbedder, "__call__"), "embedding"), ((IdentityService, "identify"), "association")],
)
def test_a_failing_gallery_leaves_tracks_without_people(site, caplog, monkeypatch, method, worker):
    monkeypatch.setattr(*method, fail)
    run_to_end(site.pipeline())
    assert [event.track.person for event in site.recorder.of(Left)] == [None, None]
    assert site.failing() == [worker] and times_logged(caplog) == 1


@pytest.mark.parametrize(
    "method",
    [(CropEmbedder, "__call__"), (IdentityService, "identify"), (IdentityService, "update")],
)
def test_people_are_identified_once_the_gallery_works_again(site, monkeypatch, method):
    monkeypatch.setattr(workers, "FIRST_BACKOFF_S", 0)
    site.door = ScriptedSource("door", frames_of(Walk(0, 1, frames=60)))
    pipeline = site.pipeline()
    with monkeypatch.context() as patch:
        patch.setattr(*method, fail)
        for _ in range(30):
            pipeline.step()
        assert site.failing()
    run_to_end(pipeline)
    assert "door" in site.identified() and site.failing() == []


@pytest.mark.parametrize("error", [FedPromptError("injected"), OSError("injected")])
def test_a_file_that_cannot_be_read_on_ends_there(site, error):
    site.door.script[8] = error
    pipeline = site.pipeline()
    run_to_end(pipeline)
    assert len(site.recorder.of(FrameTracked, "door")) == 8
    assert site.identified() == ["door", "yard"] and pipeline.failed_workers() == ["door frames"]
