"""Motion in which the detector finds nobody is suspect, unless it is a screen or the weather."""

import av
import numpy as np
import pytest

from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.motion import MissedPeople

RATE = 2


def still(number, rng):
    return rng.integers(97, 103, (72, 96), np.uint8)


def walker(number, rng):
    pixels = still(number, rng)
    left = 4 * number % 88
    pixels[30:38, left : left + 8] = 20
    return pixels


def screen(number, rng):
    pixels = still(number, rng)
    pixels[10:40, 10:50] = rng.integers(256)
    return pixels


def slides(number, rng):
    return screen(number, np.random.default_rng(number // (4 * RATE)))


def rain(share):
    return lambda number, rng: np.where(rng.random((72, 96)) < share, 200, still(number, rng))


def lamp(number, rng):
    return still(number, rng) + np.uint8(rng.integers(60))


def show(watch, picture, start_s, end_s, has_people=False):
    rng = np.random.default_rng(0)
    for number in range(RATE * start_s, RATE * end_s):
        pixels = av.VideoFrame.from_ndarray(picture(number, rng), "gray")
        watch.watch(Frame(pixels, number + 1, number / RATE), has_people)
    return watch.are_suspected()


@pytest.mark.parametrize("picture", [still, screen, slides, lamp, rain(0.02), rain(0.1), rain(0.4)])
def test_what_does_not_move_as_people_do_is_not_suspect(picture):
    watch = MissedPeople()
    show(watch, picture, 0, 400)
    assert not watch.are_suspected(after_s=15)


def test_a_minute_of_motion_is_suspect_until_people_are_found():
    watch = MissedPeople()
    assert not show(watch, walker, 0, 50)
    assert show(watch, walker, 50, 80)
    assert show(watch, walker, 80, 81, has_people=True)  # a stray box proves nothing
    assert not show(watch, walker, 81, 90, has_people=True)


def test_a_camera_that_finds_people_may_also_see_other_things_move():
    watch = MissedPeople()
    show(watch, walker, 0, 20, has_people=True)
    assert not show(watch, walker, 20, 200)


def test_suspicion_fades_once_nothing_moves():
    watch = MissedPeople()
    assert show(watch, walker, 0, 80)
    assert not show(watch, still, 3600, 3601)
