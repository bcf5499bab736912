"""What the pipeline says of each camera's health."""

from types import SimpleNamespace

import pytest

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.video import progress
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.protocol.mqtt.health import CameraHealth
from tests.support.insides import pipeline_of
from tests.support.stages import ScriptedSource, frame_with, run_to_end, true_boxes


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_stream_shows_its_recent_rate_its_drops_and_its_outage(gallery, clock):
    every_other = [frame_with(number) for number in range(1, 200, 2)]
    door = ScriptedSource("door", [*every_other, None, None], is_live=True)
    pipeline = pipeline_of([Camera(door)], true_boxes, gallery, [], Supervisor())
    assert pipeline.camera_states() == [
        CameraHealth(name="door", connected=False, fps=0, dropped=0)
    ]
    for step in range(100):
        clock.now += 0.125 if step < 50 else 0.25
        pipeline.step()
    assert pipeline.camera_states() == [
        CameraHealth(name="door", connected=True, fps=4, dropped=99)
    ]
    pipeline.step()
    clock.now += 11
    [state] = pipeline.camera_states()
    assert (state.connected, state.fps, state.ended) == (False, 0, False)


def test_a_recording_ends_rather_than_disconnects(gallery):
    door = ScriptedSource("door", [frame_with(1), frame_with(2)])
    pipeline = pipeline_of([Camera(door)], true_boxes, gallery, [], Supervisor())
    run_to_end(pipeline)
    [state] = pipeline.camera_states()
    assert (state.connected, state.ended, state.dropped) == (False, True, 0)


def test_boxes_too_weak_for_a_track_are_warned_of_without_a_score_of_our_own(gallery, caplog):
    door = ScriptedSource("door", [frame_with(n, (0, 40, 40), scores=0.3) for n in (1, 2, 3)])
    run_to_end(pipeline_of([Camera(door)], true_boxes, gallery, [], Supervisor()))
    (warning,) = [message for message in caplog.messages if "became a track" in message]
    assert "--detector-score" in warning and "0.5" not in warning
