"""The layouts of published data sets, each with its own split and protocol."""

import math
import re
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.images import images_in, subfolders
from fedprompt.core.textfiles import numbered_lines
from fedprompt.data.crops import (
    Crop,
    Crops,
    Dataset,
    Split,
    Trial,
    all_against_all,
    by_person,
    camera_against_camera,
)
from fedprompt.data.layouts.reading import Layout, Naming, child, has_children, required_child
from fedprompt.data.mot_rows import read_people

_MARKET = Naming(r"(-1|\d+)_c(\d+)", "0002_c1s1_000451_03.jpg")
_CUHK01 = Naming(r"(\d{4})00([1-4])\.", "0001001.png")
_CUHK03 = Naming(r"(\d{4})_0(\d)\.", "0001_05.jpg")
_NUMBER_FIRST = Naming(r"(\d+)_", "001_45.png")
_GRID = Naming(r"(\d+)_(\d+)_", "0001_1_25004_107_32_106_221.jpeg")
_PRID = Naming(r"person_(\d+)\.", "person_0001.png")

_CUHK02_PAIRS = ("p1", "p2", "p3", "p4", "p5")
_PRID_SHARED_PEOPLE = 200  # above this, a number means different people in the two cameras

_CROPS_PER_TRACK = 16  # neighbouring frames are near copies
_MIN_VISIBILITY = 0.5


def _market_folder(folder: Path) -> list[Crop]:
    crops = _MARKET.read(folder, lambda person, camera: (person, camera))
    return [crop for crop in crops if crop.person != "-1"]  # junk; distractors (0) stay


def _is_market(root: Path) -> bool:
    return any(has_children(root, [name], _MARKET) for name in ("bounding_box_train", "query"))


def _read_market(root: Path, split: Split) -> Dataset:
    """Market-1501, CUHK03-NP and their repacks. A device may hold the training part alone."""
    split.report_unused(root)
    train, query = child(root, "bounding_box_train", "train"), child(root, "query")
    trials = []
    if query:
        gallery = required_child(root, "bounding_box_test", "gallery", "test")
        trials = [Trial(_market_folder(query), _market_folder(gallery))]
    crops = _market_folder(train) if train else []
    return Dataset(root=root, layout="Market-1501", train=crops, trials=trials)


def _read_msmt17(root: Path, split: Split) -> Dataset:
    split.report_unused(root)

    def listed(part: str, *folders: str) -> list[Crop]:
        folder, listing, crops = required_child(root, *folders), root / f"list_{part}.txt", []
        for number, line in numbered_lines(listing):
            match = re.fullmatch(r"(.*?\d+_\d+_(\d+)_.*?)\s+(\d+)", line.replace("\\", "/"))
            if not match:
                raise FedPromptError(
                    f"{listing}, line {number}, is not a path and an identity. "
                    "Write it like: 0965/0965_001_01_0114afternoon_0686_3.jpg 965"
                )
            crops.append(
                Crop(folder / match[1], f"{folders[0]}/{int(match[3])}", str(int(match[2])))
            )
        return crops

    train, test = ("train", "mask_train_v2"), ("test", "mask_test_v2")
    return Dataset(
        root=root,
        layout="MSMT17",
        train=listed("train", *train) + listed("val", *train),
        trials=[Trial(listed("query", *test), listed("gallery", *test))],
    )


def _two_cameras(root: Path, layout: str, crops: Crops, split: Split) -> Dataset:
    train, test = split.apply(crops)
    return Dataset(root=root, layout=layout, train=train, trials=camera_against_camera(test))


def _read_cuhk01(root: Path, split: Split) -> Dataset:
    crops = _CUHK01.read(root, lambda person, shot: (person, 1 if shot <= 2 else 2))
    return _two_cameras(root, "CUHK01", crops, split)


def _is_cuhk02(root: Path) -> bool:
    pairs = subfolders(root)
    return tuple(pair.name.lower() for pair in pairs) == _CUHK02_PAIRS and has_children(
        pairs[0], ["cam1", "cam2"], _NUMBER_FIRST
    )


def _read_cuhk02(root: Path, split: Split) -> Dataset:
    split.report_unused(root)

    def camera(pair: str, name: str) -> list[Crop]:
        folder = required_child(required_child(root, pair), name)
        return _NUMBER_FIRST.read(folder, lambda person: (f"{pair}/{person}", f"{pair}/{name}"))

    *training, last = _CUHK02_PAIRS
    train = [crop for pair in training for name in ("cam1", "cam2") for crop in camera(pair, name)]
    trial = Trial(camera(last, "cam1"), camera(last, "cam2"))
    return Dataset(root=root, layout="CUHK02", train=train, trials=[trial])


def _read_cuhk03(root: Path, split: Split) -> Dataset:
    split.report_unused(root)

    def part(name: str) -> list[Crop]:  # numbers restart in each part, for different people
        folder = required_child(root, name)
        return _CUHK03.read(folder, lambda person, shot: (f"{name}/{person}", 1 + shot // 5))

    trials = camera_against_camera(part("val"))
    return Dataset(root=root, layout="CUHK03", train=part("train"), trials=trials)


def _camera_pair(root: Path, naming: Naming) -> tuple[list[Crop], list[Crop]]:
    return (
        naming.read(required_child(root, "cam_a"), lambda person: (person, "a")),
        naming.read(required_child(root, "cam_b"), lambda person: (person, "b")),
    )


def _read_viper(root: Path, split: Split) -> Dataset:
    first, second = _camera_pair(root, _NUMBER_FIRST)
    return _two_cameras(root, "VIPeR", first + second, split)


def _with_distractors(
    root: Path, layout: str, probes: Crops, gallery: Crops, split: Split
) -> Dataset:
    """Split the probes' people; everyone else in the gallery stays there as a miss."""
    train, query = split.apply(probes)
    trained = {crop.person for crop in train}
    train += [crop for crop in gallery if crop.person in trained]
    trial = Trial(query, [crop for crop in gallery if crop.person not in trained])
    return Dataset(root=root, layout=layout, train=train, trials=[trial])


def _read_grid(root: Path, split: Split) -> Dataset:
    probes, gallery = (
        _GRID.read(required_child(root, name), lambda person, camera: (person, camera))
        for name in ("probe", "gallery")
    )
    return _with_distractors(root, "GRID", probes, gallery, split)


def _read_prid(root: Path, split: Split) -> Dataset:
    first, second = _camera_pair(root, _PRID)
    probes = [crop for crop in first if int(crop.person) <= _PRID_SHARED_PEOPLE]
    return _with_distractors(root, "PRID2011", probes, second, split)


def _read_market_names(root: Path, split: Split) -> Dataset:
    """One flat folder, such as a copy of bounding_box_train."""
    train, test = split.apply(_market_folder(root))
    return Dataset(root=root, layout="Market-1501 names", train=train, trials=all_against_all(test))


PUBLISHED = (
    Layout(_is_market, _read_market),
    Layout(lambda root: (root / "list_train.txt").is_file(), _read_msmt17),
    Layout(_is_cuhk02, _read_cuhk02),
    Layout(lambda root: has_children(root, ["train", "val"], _CUHK03), _read_cuhk03),
    Layout(lambda root: has_children(root, ["cam_a", "cam_b"], _PRID), _read_prid),
    Layout(lambda root: has_children(root, ["cam_a", "cam_b"], _NUMBER_FIRST), _read_viper),
    Layout(lambda root: has_children(root, ["probe", "gallery"], _GRID), _read_grid),
    Layout(
        lambda root: root.resolve().name.lower() == "campus" and _CUHK01.fits(root), _read_cuhk01
    ),
)

# Tried only where images lie in no person's folder, since one person's files may look like these.
FLAT = (Layout(_CUHK01.fits, _read_cuhk01), Layout(_MARKET.fits, _read_market_names))


def _mot_sequences(root: Path) -> list[Path]:
    """The sequence at `root` or those in it, with one of MOT17's three copies of each."""
    found: dict[str, Path] = {}
    for folder in (root, *subfolders(root)):
        if (folder / "gt" / "gt.txt").is_file() and (folder / "img1").is_dir():
            found.setdefault(_sequence_name(folder), folder)
    return list(found.values())


def _sequence_name(folder: Path) -> str:
    return re.sub(r"-(DPM|FRCNN|SDP)$", "", folder.resolve().name)


def _read_mot(root: Path, split: Split) -> Dataset:
    train, test = split.apply(
        [crop for folder in _mot_sequences(root) for crop in _mot_crops(folder)]
    )
    return Dataset(root=root, layout="MOTChallenge", train=train, trials=all_against_all(test))


def _mot_crops(sequence: Path) -> list[Crop]:
    """A sequence is one camera, so the two halves of each track stand in for two."""
    frames = {
        int(path.stem): path for path in images_in(sequence / "img1") if path.stem.isdecimal()
    }
    name, boxes = _sequence_name(sequence), []
    for frame, track, left, top, width, height in sorted(_mot_rows(sequence / "gt" / "gt.txt")):
        path = frames.get(frame, sequence / "img1" / f"{frame:06}.jpg")
        box = (left - 1, top - 1, left - 1 + width, top - 1 + height)  # pixels count from 1
        boxes.append(Crop(path, f"{name}/{track}", None, box))
    crops = []
    for own in by_person(boxes).values():
        kept = own[:: math.ceil(len(own) / _CROPS_PER_TRACK)]
        for index, crop in enumerate(kept):
            half = "early" if index < len(kept) / 2 else "late"
            crops.append(Crop(crop.path, crop.person, f"{name}/{half}", crop.box))
    return crops


def _mot_rows(path: Path) -> list[tuple[int, ...]]:
    """Frame, track and box of each visible pedestrian."""
    visible = (row for row in read_people(path) if not 0 <= row.visibility < _MIN_VISIBILITY)
    return [tuple(round(value) for value in row[:6]) for row in visible]


MOT = Layout(lambda root: bool(_mot_sequences(root)), _read_mot)
