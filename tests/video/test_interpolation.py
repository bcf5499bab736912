"""A recording's rows, interpolated with hindsight."""

import numpy as np
import pytest

from fedprompt.edge_runtime.events.interpolation import Row, interpolated


def walk(frames, track=1, rate=10):
    return [Row(n, track, n / rate, np.array([10.0 + 3 * n, 20, 30, 80])) for n in frames]


def table(rows):
    return np.array([[row.frame, row.track, *row.box] for row in rows])


def test_a_short_gap_is_filled_in_order_and_a_long_one_is_left():
    other = walk(range(1, 80), track=2)
    seen = walk([*range(1, 10), *range(25, 30), *range(60, 70)])
    whole = walk([*range(1, 30), *range(60, 70)])

    def in_order(rows):
        return sorted(rows, key=lambda row: (row.frame, row.track))

    assert table(interpolated(in_order(seen + other))) == pytest.approx(
        table(in_order(whole + other))
    )


def test_only_a_box_that_strays_is_moved():
    rows = walk(range(1, 40))
    rows[5].box[0] += 2
    rows[20].box[0] += 14
    lefts = table(interpolated(rows))[:, 2] - table(walk(range(1, 40)))[:, 2]
    assert lefts == pytest.approx([2 if row in (5, 20) else 0 for row in range(39)])


def test_a_sharp_turn_is_kept():
    rows = [Row(n, 1, n / 10, np.array([9.0 * abs(n - 10), 20, 30, 80])) for n in range(1, 20)]
    assert table(interpolated(rows)) == pytest.approx(table(rows))


def test_frames_that_are_far_apart_or_out_of_time_are_kept_as_they_are():
    rows = walk(range(1, 9), rate=1)
    rows[4].box[0] += 50
    rows[6] = Row(7, 1, 2.0, rows[6].box)
    assert table(interpolated(rows)) == pytest.approx(table(rows))
