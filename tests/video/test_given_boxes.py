"""A file of detections is never held in memory."""

import tracemalloc

import numpy as np
import pytest

from fedprompt.core import textfiles
from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.given import GivenBoxes
from tests.support.stages import frame_of

PIXELS = np.zeros((16, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(textfiles, "_BLOCK_BYTES", 1001)  # which cuts letters and line ends


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_sorted_by_track_come_by_frame(tmp_path, encoding):
    rows = [f"{frame},{track},{frame},{track},8,9,1" for track in (7, 3) for frame in range(1, 300)]
    (tmp_path / "gt.txt").write_bytes("\r\n".join(["# Entrée", *rows]).encode(encoding))
    given = GivenBoxes(tmp_path / "gt.txt")
    for number in range(1, 300):
        boxes = given(frame_of(PIXELS, number))
        assert boxes.tracks.tolist() == [3, 7]
        assert boxes.corners[1].tolist() == [number - 1, 6, number + 7, 15]


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = tmp_path / "det.txt"
    path.write_text("".join(f"{1 + row // 20},-1,{row},5,32,64,0.9\n" for row in range(10_000)))
    tracemalloc.start()
    given = GivenBoxes(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert len(given(frame_of(PIXELS, 500)).scores) == 20


def test_a_late_mistake_is_found_before_the_run_and_has_its_line(tmp_path):
    (tmp_path / "det.txt").write_bytes(b"1,-1,1,1,32,64,0.9\r\n" * 2000 + b"oops\r\n")
    with pytest.raises(FedPromptError, match=r"det\.txt, line 2001, is not a row of numbers"):
        GivenBoxes(tmp_path / "det.txt")
