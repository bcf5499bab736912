"""Which frames go to the detector, and what the others show."""

from collections import Counter, deque
from dataclasses import replace

import numpy as np
import pytest

from fedprompt.edge_runtime.events.mot import MotSink
from fedprompt.edge_runtime.video.pipeline import Camera
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.events import Crossed, FrameTracked, Identified, Left
from tests.support.insides import pipeline_of
from tests.support.stages import Recorder, ScriptedSource, frame_with, run_to_end

RATE = 30
GATE = Layout(lines={"gate": [[0.5, 1], [0.5, 0]]})


def watch(gallery, script, rate=RATE, **more):
    """The script has each frame's people. Gives the numbers of those detected, and the events."""
    source = ScriptedSource("door", [frame_with(n, *own, rate=rate) for n, own in script.items()])
    source.rate = rate
    detected = []

    def detector(frames):
        detected.extend(frame.number for frame in frames)
        return [frame.boxes for frame in frames]

    camera = Camera(source, layout=lambda: GATE, **more)
    pipeline = pipeline_of([camera], detector, gallery, [recorder := Recorder()])
    run_to_end(pipeline)
    assert not pipeline.failed_workers()
    return detected, recorder


def test_a_lone_walker_needs_few_detections_and_has_a_true_box_in_every_frame(gallery):
    detected, recorder = watch(gallery, {n: [(0, 20 + 2 * n, 40)] for n in range(1, 121)})
    assert len(detected) < 30
    for event in recorder.of(FrameTracked)[10:]:
        (track,) = event.tracks
        assert track.frame == event.picture.number
        assert track.box[0] == pytest.approx(20 + 2 * track.frame, abs=1)
    assert len(recorder.of(FrameTracked)) == 120
    (identified,) = recorder.of(Identified)
    assert identified.track.seconds <= 0.6
    assert len(recorder.of(Crossed)) == len(recorder.of(Left)) == 1


def test_settled_rows_lie_between_detections_and_do_not_overshoot_a_stop(gallery, tmp_path):
    lefts = {n: 20 + 2 * min(n, 60) for n in range(1, 121)}
    sinks = [MotSink(tmp_path / "rows.txt")]
    _, recorder = watch(gallery, {n: [(0, left, 40)] for n, left in lefts.items()}, sinks=sinks)
    rows = np.loadtxt(tmp_path / "rows.txt", delimiter=",")
    assert rows[:, 0].tolist() == list(lefts)
    shown = max(event.tracks[0].box[0] for event in recorder.of(FrameTracked))
    assert rows[:, 2].max() - 1 <= lefts[60] + 1 < shown - 3


@pytest.mark.parametrize(("bystanders", "of_eight"), [([], 2), ([(2, 5, 90), (3, 280, 90)], 8)])
def test_more_frames_are_detected_while_two_pass_and_all_in_a_crowd(gallery, bystanders, of_eight):
    script = {n: [(0, 40 + 2 * n, 10), (1, 280 - 2 * n, 16), *bystanders] for n in range(1, 101)}
    detected, recorder = watch(gallery, script)
    assert len(set(range(60, 68)) & set(detected)) == of_eight and len(detected) < 25
    assert sorted(event.direction for event in recorder.of(Crossed)) == ["in", "out"]


@pytest.mark.parametrize("more", [{"every_frame": True}, {"rate": 10}])
def test_every_frame_is_detected_if_asked_or_the_camera_is_slow(gallery, more):
    detected, _ = watch(gallery, {n: [(0, 20 + n, 40)] for n in range(1, 41)}, **more)
    assert detected == list(range(1, 41))


class Stream:
    """A walker, filmed by a clock that only the detector moves on."""

    is_live = is_connected = True
    has_ended = False

    def __init__(self, name, rate):
        self.name, self.rate = name, rate
        self._filmed = 0
        self._waiting = deque()

    def film_until(self, seconds):
        while self._filmed / self.rate <= seconds:
            self._filmed += 1
            left = 20 + round(20 * self._filmed / self.rate)
            self._waiting.append(frame_with(self._filmed, (0, left, 40), rate=self.rate))

    def next_frame(self):
        if self._waiting:
            return replace(self._waiting.popleft(), is_stale=len(self._waiting) > 0)
        return None


@pytest.mark.parametrize(("detection_s", "is_overloaded"), [(0.01, False), (0.15, True)])
def test_overload_slows_every_camera_evenly_drops_nothing_and_says_so(
    gallery, caplog, detection_s, is_overloaded
):
    streams = [Stream("door", 30), Stream("till", 15), Stream("yard", 25)]
    now = 0.0
    detections = Counter()

    def detector(frames):
        nonlocal now
        now += detection_s * len(frames)
        detections.update(round((frame.number - 1) / frame.seconds) for frame in frames if now > 2)
        return [frame.boxes for frame in frames]

    pipeline = pipeline_of(
        [Camera(own) for own in streams], detector, gallery, [sink := Recorder()]
    )
    while now < 10:
        for stream in streams:
            stream.film_until(now)
        pipeline.step()
        now += 0.02
    states = pipeline.camera_states()
    pipeline.close()
    assert len(detections) == 3 and max(detections.values()) - min(detections.values()) <= 1
    assert [(own.slowed, own.dropped) for own in states] == [(is_overloaded, 0)] * 3
    assert caplog.text.count("the device is overloaded") == 3 * is_overloaded
    assert min(pipeline.last_frame(own.name).picture.seconds for own in streams) > 9
    assert len(sink.of(Left)) == 3
