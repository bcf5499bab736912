"""The clocks and the queue of a source, driven without a clock."""

import itertools
import math
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.sources.live import MAX_LIVE_FRAMES, FrameQueue
from fedprompt.edge_runtime.video.sources.timing import Pacer, Timeline


def placed(stamps, max_step_s=math.inf):
    timeline = Timeline()
    return [timeline.place(stamp, 0.1, max_step_s) for stamp in stamps]


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([7, 7.1, 9], [0, 0.1, 2]),
        ([None, None, None], [0, 0.1, 0.2]),
        ([5, 5, 5], [0, 0.1, 0.2]),
        ([50, 50.1, 0, 0.2], [0, 0.1, 0.2, 0.4]),  # a restart
        ([0, 0.1, 900, 900.2], [0, 0.1, 0.2, 0.4]),  # a clock that was set
        ([0, 0.2, 0.1, 0.3], [0, 0.2, 0.201, 0.3]),  # out of order
    ],
)
def test_timestamps_become_seconds(stamps, expected):
    assert placed(stamps, max_step_s=5) == pytest.approx(expected)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.floats(-3, 3) | st.floats(-1e6, 1e6), max_size=20))
def test_seconds_always_rise(stamps):
    assert all(a < b for a, b in itertools.pairwise(placed(stamps)))


def test_pacing_spreads_segments_and_keeps_up_with_slow_requests():
    pacer = Pacer()
    now = 0.0
    shown = []
    for segment in range(100):  # of 2 s, each ready at its end, and 0.3 s in coming
        now = max(now, 2 * (segment + 1)) + 0.3
        for frame in range(20):
            now += pacer.delay_s(2 * segment + frame / 10, now)
            shown.append(now)
    assert min(b - a for a, b in itertools.pairwise(shown)) > 0.07
    assert shown[-1] - 199.9 < 2.5


@pytest.mark.parametrize(("rate", "kept"), [(8, 9), (1000, MAX_LIVE_FRAMES), (0.1, 1)])
def test_a_live_queue_keeps_only_the_last_second(rate, kept):
    queue = FrameQueue(threading.Event())
    for number in range(1, 101):
        queue.put_live(Frame(None, number, number / rate))
    assert [frame.number for frame in iter(queue.take, None)] == list(range(101 - kept, 101))
