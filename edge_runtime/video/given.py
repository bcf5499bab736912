"""A user's own detections or tracks, from a MOT file."""

import logging
import math
import sqlite3
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from fedprompt.core.errors import FedPromptError
from fedprompt.data.mot_rows import UNKNOWN, each_row, person_class
from fedprompt.edge_runtime.video.boxes import Boxes
from fedprompt.edge_runtime.video.frames import Frame

log = logging.getLogger(__name__)

_COLUMNS = "frame, track, x, y, width, height, score"


class GivenBoxes:
    """Stands in for the detector, and for the tracker too if the file has ids.

    Rows may come in any order, and in any number. They are sorted in a temporary SQLite file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._rows.close)
        log.info("Reading the boxes in %s", path)
        try:
            self._load()
            self._survey()
        except sqlite3.OperationalError as error:
            raise FedPromptError(
                f"Cannot sort the rows of {path}: {error}. Set TMPDIR to a folder with room."
            ) from error

    def __call__(self, frame: Frame) -> Boxes | None:
        """None for a frame that the file passes over."""
        if (frame.number - self._last_frame) % self._stride:
            return None
        query = f"SELECT * FROM people WHERE frame = ? ORDER BY {_COLUMNS}"
        found = self._rows.execute(query, [frame.number - self._shift]).fetchall()
        rows = np.array(found, float).reshape(-1, 7)
        starts = rows[:, 2:4] - 1
        corners = np.hstack([starts, starts + rows[:, 4:6]])
        scores = rows[:, 6] if self._has_scores else np.ones(len(rows))
        tracks = (rows[:, 1] % 2**63).astype(int) if self._has_tracks else None
        return Boxes(corners, scores, tracks)

    def check_length(self, camera: str, frames: int) -> None:
        if self._last_frame > frames:
            log.warning(
                "%s goes on to frame %d, but %s has %d. Check that they belong together.",
                self._path,
                self._last_frame,
                camera,
                frames,
            )

    def _load(self) -> None:
        self._rows.execute(f"CREATE TABLE rows ({_COLUMNS}, kind)")
        values = ((row.frame, float(row.track), *row[2:8]) for row in each_row(self._path))
        self._rows.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
        self._rows.execute("CREATE INDEX by_frame ON rows (frame, track)")
        kinds = (kind for (kind,) in self._rows.execute("SELECT kind FROM rows WHERE kind = 0"))
        self._rows.execute(
            f"CREATE VIEW people AS SELECT {_COLUMNS} FROM rows "
            f"WHERE score != 0 AND kind IN ({person_class(kinds)}, {UNKNOWN})"
        )
        self._rows.commit()

    def _survey(self) -> None:
        path = self._path
        count, first, last, largest, lowest_track, has_scores = self._first_row(
            "SELECT count(*), min(frame), max(frame), max(max(width, height)), min(track), "
            "min(score BETWEEN 0 AND 1) FROM people"
        )
        if not count:
            raise FedPromptError(f"{path} holds no boxes of people. Check the file.")
        if largest <= 1:
            raise FedPromptError(f"No box in {path} is over 1 pixel in size. Write them in pixels.")
        if first == 0:
            log.info("%s has a frame 0, which is taken as the video's first", path)
        if not has_scores:
            log.info("The scores in %s are not from 0 to 1, so every box is trusted", path)
        repeats = "SELECT 1 FROM people GROUP BY frame, track HAVING count(*) > 1"
        self._has_tracks = lowest_track >= 0 and not self._first_row(repeats)
        self._has_scores = has_scores and not self._has_tracks  # a tracker has judged them
        self._shift = 1 if first == 0 else 0
        self._last_frame = last + self._shift
        # A detector that ran on every nth frame did not find the others empty.
        stride = 0
        for (frame,) in self._rows.execute("SELECT frame FROM people GROUP BY frame"):
            if (stride := math.gcd(stride, frame - first)) == 1:
                break
        self._stride = stride or 1
        log.info("%s: %d %s", path, count, "tracked boxes" if self._has_tracks else "detections")

    def _first_row(self, query: str) -> Any:
        return self._rows.execute(query).fetchone()
