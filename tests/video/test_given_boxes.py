"""A file of detections may come in any order, up to a size."""

import numpy as np
import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.given import MAX_FILE_BYTES, GivenBoxes
from tests.support.stages import frame_of

PIXELS = np.zeros((16, 16, 3), np.uint8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_rows_sorted_by_track_come_by_frame(tmp_path, encoding):
    rows = [f"{frame},{track},{frame},{track},8,9,1" for track in (7, 3) for frame in range(1, 300)]
    (tmp_path / "gt.txt").write_bytes("\r\n".join(["# Entrée", *rows]).encode(encoding))
    given = GivenBoxes(tmp_path / "gt.txt")
    for number in range(1, 300):
        boxes = given(frame_of(PIXELS, number))
        assert boxes.tracks.tolist() == [3, 7]
        assert boxes.corners[1].tolist() == [number - 1, 6, number + 7, 15]


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "det.txt").open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(FedPromptError, match=r"det\.txt is over the limit of 200 MB"):
        GivenBoxes(tmp_path / "det.txt")


def test_a_late_mistake_is_found_before_the_run_and_has_its_line(tmp_path):
    (tmp_path / "det.txt").write_bytes(b"1,-1,1,1,32,64,0.9\r\n" * 2000 + b"oops\r\n")
    with pytest.raises(FedPromptError, match=r"det\.txt, line 2001, is not a row of numbers"):
        GivenBoxes(tmp_path / "det.txt")
