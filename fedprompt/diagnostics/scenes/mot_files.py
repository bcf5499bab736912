"""Finding and reading the files of truth and of results that a score compares."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.data.mot_rows import read_people

log = logging.getLogger(__name__)

TRUTH_SUFFIX = ".gt.txt"
RESULT_SUFFIX = ".mot.txt"

_MAX_ID = 2**53  # rows are read as floats, which tell no larger numbers apart

Box: TypeAlias = tuple[float, float, float, float]  # left, top, right, bottom, from 0
FrameBoxes: TypeAlias = dict[int, Box]  # by id; those below 0 have no person
Frames: TypeAlias = dict[int, FrameBoxes]  # by frame


def read_cameras(paths: Sequence[Path]) -> dict[str, tuple[Frames, Frames]]:
    """Each camera's truth and found boxes, from pairs of files or folders, or from one folder."""
    pairs = _file_pairs(paths)
    names = [_camera_of(truth) for truth, _ in pairs]
    if len(set(names)) < len(names):
        names = [str(truth) for truth, _ in pairs]
    if len({truth.resolve() for truth, _ in pairs}) < len(pairs):
        raise FedPromptError("A file of truth is given twice. Score one run at a time.")
    cameras = {
        name: (read_truth(truth), read_boxes(found))
        for name, (truth, found) in zip(names, pairs, strict=True)
    }
    if not any(truth for truth, _ in cameras.values()):
        files = brief_list([truth for truth, _ in pairs])
        raise FedPromptError(f"There are no boxes of people in {files}. Give the truth first.")
    return cameras


def read_boxes(path: Path) -> Frames:
    frames: Frames = {}
    for row in read_people(path):
        boxes = frames.setdefault(row.frame, {})
        place = f"{path}, frame {row.frame},"
        if row.track in boxes and row.track >= 0:
            raise FedPromptError(f"{place} has id {row.track} twice. Give one of the boxes id -1.")
        if row.track >= _MAX_ID:
            raise FedPromptError(f"{place} has an id of over 15 digits. Number people from 1.")
        if min(row.width, row.height) < 0:
            raise FedPromptError(
                f"{place} has a box of negative size. Write left,top,width,height."
            )
        id_ = row.track if row.track >= 0 else -1 - len(boxes)
        left = row.left - 1
        top = row.top - 1
        boxes[id_] = (left, top, left + row.width, top + row.height)
    if 0 in frames:  # as `run --detections` takes such a file
        log.info("%s has a frame 0, which is taken as the video's first", path)
        return {frame + 1: boxes for frame, boxes in frames.items()}
    return frames


def read_truth(path: Path) -> Frames:
    frames = read_boxes(path)
    for frame, boxes in frames.items():
        if min(boxes) < 0:
            raise FedPromptError(
                f"{path}, frame {frame}, has a box without an id, so it cannot be the truth. "
                "Give the truth first, with a person's id in every row."
            )
    return frames


def _file_pairs(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    for path in paths:
        if not path.exists():
            raise FedPromptError(f"{path} does not exist. Check the path.")
    if len(paths) == 1 and paths[0].is_dir():
        paths = [paths[0], paths[0]]
    if len(paths) % 2:
        raise FedPromptError(f"{paths[-1]} has no partner. Give each truth, then its result.")
    pairs: list[tuple[Path, Path]] = []
    for truth, found in zip(paths[::2], paths[1::2], strict=True):
        if truth.is_dir() != found.is_dir():
            raise FedPromptError(
                f"Only one of {truth} and {found} is a folder. Give two of a kind."
            )
        if _is_named_as_truth(found) and found != truth:
            raise FedPromptError(
                f"{found} is named as truth, but stands in a result's place. "
                "Give each truth, then its result."
            )
        pairs += _pairs_in(truth, found) if truth.is_dir() else [(truth, found)]
    return pairs


def _pairs_in(truths: Path, results: Path) -> Iterator[tuple[Path, Path]]:
    truth_files = _files_by_camera(truths, TRUTH_SUFFIX)
    if not truth_files:
        raise FedPromptError(
            f"{truths} holds no NAME{TRUTH_SUFFIX}. Give the truth's folder first."
        )
    named_as_results = _files_by_camera(results, RESULT_SUFFIX)
    if unused := [path for name, path in named_as_results.items() if name not in truth_files]:
        log.warning("Not scored, as %s has no truth for them: %s", truths, brief_list(unused))
    result_files = _files_by_camera(results, ".txt") | named_as_results
    for name, truth in truth_files.items():
        if name not in result_files:
            raise FedPromptError(
                f"{results} holds no {name}{RESULT_SUFFIX} or {name}.txt to go with {truth}. "
                "Write it with `edge_runtime run`, as that camera's mot-out."
            )
        yield truth, result_files[name]


def _files_by_camera(folder: Path, suffix: str) -> dict[str, Path]:
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return {
        path.name[: -len(suffix)]: path for path in visible if path.name.lower().endswith(suffix)
    }


def _is_named_as_truth(path: Path) -> bool:
    return f".{path.name.lower()}".endswith(TRUTH_SUFFIX)


def _camera_of(truth: Path) -> str:
    return truth.name[: -len(TRUTH_SUFFIX)] if truth.name.endswith(TRUTH_SUFFIX) else truth.stem
