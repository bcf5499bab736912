"""The heat map's counts: what goes into them, and how they are kept."""

from math import inf
from types import SimpleNamespace

import numpy as np
import pytest

from fedprompt.edge_runtime.api import heat
from fedprompt.edge_runtime.api.heat import COLUMNS, ROWS, HeatMaps
from fedprompt.protocol.events import FrameTracked, Track
from tests.reports.site import NINE

CAMERA = "shop/" + "Дверь" * 12


def stand(maps, start, seconds, *, feet=(245, 135), fps=10, **more):
    """In a picture with ten pixels to a cell."""
    x, y = feet
    track = Track(number=1, frame=1, seconds=0, since=0, box=(x - 9, y - 50, x + 9, y), **more)
    for time in np.linspace(start, start + seconds, seconds * fps + 1).tolist():
        picture = SimpleNamespace(seconds=time - NINE, size=(10 * COLUMNS, 10 * ROWS))
        maps.write(FrameTracked(camera=CAMERA, time=time, picture=picture, tracks=(track,)))


def cells(maps, since=0, until=inf):
    seconds = np.array(maps.of(CAMERA, since, until).seconds)
    return {(row, column): seconds[row, column] for row, column in np.argwhere(seconds).tolist()}


def test_it_counts_seconds_at_the_feet_whatever_the_frame_rate(tmp_path):
    maps = HeatMaps(tmp_path)
    stand(maps, NINE, 5, fps=25)
    stand(maps, NINE + 60, 4, fps=2, feet=(-3, 999))
    stand(maps, NINE + 120, 9, is_scrap=True)
    assert cells(maps) == pytest.approx({(13, 24): 5, (ROWS - 1, 0): 4})


def test_hours_outlast_a_restart_and_the_oldest_go(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(heat, "MAX_HOURS", 2)
    for start, seconds in [(NINE, 1), (NINE + 3600, 2), (NINE + 3700, 4), (NINE + 7200, 8)]:
        maps = HeatMaps(tmp_path)
        stand(maps, start, seconds)
        maps.close()
    assert cells(maps) == {(13, 24): 14}
    assert cells(maps, NINE + 3601, NINE + 7200) == {(13, 24): 6}
    min(tmp_path.rglob("*.json")).write_text("{")
    assert cells(maps) == {(13, 24): 8} and "goes without that hour" in caplog.text
