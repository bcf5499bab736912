"""Readers look at names alone, so most files here are empty."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.data.crops import Split
from fedprompt.data.layouts import read_dataset, read_datasets

PEOPLE = range(1, 9)


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def people(crops):
    return {crop.person for crop in crops}


def labels(crops):
    return sorted((crop.person, crop.camera) for crop in crops)


def test_market_drops_junk_and_keeps_distractors(tmp_path):
    names = [
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/Thumbs.db",
        "query/0001_c1s1_001051_00.jpg.jpg",
        "bounding_box_test/0001_c2s1_000301_00.JPG",
        "bounding_box_test/0000_c3s1_000001_00.jpg",
        "bounding_box_test/-1_c3s1_000002_00.jpg",
    ]
    dataset = read_dataset(make(tmp_path / "Market-1501-v15.09.15", names).parent)
    (trial,) = dataset.trials
    assert labels(dataset.train) == [("2", "1")]
    assert labels(trial.query) == [("1", "1")]
    assert labels(trial.gallery) == [("0", "3"), ("1", "2")]


@pytest.mark.parametrize(
    ("layout", "names", "crops"),
    [
        ("CUHK01", [f"campus/{p:04}{shot:03}.png" for p in PEOPLE for shot in (1, 2, 3, 4)], 32),
        ("VIPeR", [f"VIPeR/cam_{c}/{p:03}_45.bmp" for p in PEOPLE for c in "ab"], 16),
    ],
)
def test_two_camera_sets_are_halved_and_searched_both_ways(tmp_path, layout, names, crops):
    dataset = read_dataset(make(tmp_path, names))
    forth, back = dataset.trials
    assert (dataset.layout, len(dataset.train), len(dataset.test)) == (layout, crops / 2, crops / 2)
    assert people(dataset.train).isdisjoint(people(dataset.test))
    assert (forth.query, forth.gallery) == (back.gallery, back.query)
    assert [len({crop.camera for crop in side}) for side in (forth.query, back.query)] == [1, 1]
    assert people(forth.query) == people(forth.gallery)


def test_market_as_training_scripts_prepare_it_has_no_junk(tmp_path):
    names = [
        "train/0002/0002_c1s1_000451_03.jpg",
        "val/0002/0002_c2s1_000301_01.jpg",
        "query/0001/0001_c1s1_001051_00.jpg",
        "gallery/0001/0001_c2s1_000301_00.jpg",
        "gallery/0000/0000_c3s1_000001_00.jpg",
        "gallery/-1/-1_c3s1_000002_00.jpg",
    ]
    (trial,) = read_dataset(make(tmp_path / "pytorch", names).parent).trials
    assert labels(trial.query) == [("0001", "1")]
    assert labels(trial.gallery) == [("0000", "3"), ("0001", "2")]


@pytest.mark.parametrize(
    ("name", "cameras", "warns"),
    [
        ("{p:04}/{p}{t}/{p:04}_C{c}_F0001_X00001.jpg", ["1", "1", "2"], False),
        ("{p:04}/track {t}/{p:04}C{c}T000{t}F001.jpg", ["1", "1", "2"], False),
        ("{p:04}/{t}/{p:04}_c1.jpg", ["1", "1", "1"], False),
        ("{p:04}/cam{t}/c{c}.jpg", ["cam0", "cam1", "cam2"], False),
        ("{p:04}/{p}{t}/1.jpg", ["10", "11", "12"], True),
    ],
)
def test_a_folder_for_each_tracklet_is_no_camera(tmp_path, caplog, name, cameras, warns):
    names = [name.format(p=p, t=t, c=c) for p in PEOPLE for t, c in enumerate([1, 1, 2])]
    dataset = read_dataset(make(tmp_path, names), Split(holdout=1))
    assert [camera for person, camera in labels(dataset.test) if person == "0001"] == cameras
    assert ("If they are tracklets" in caplog.text) == warns


def test_cuhk02_numbers_restart_in_each_pair(tmp_path):
    names = [f"Dataset/P{pair}/cam{c}/001_0{c}.png" for pair in range(1, 6) for c in (1, 2)]
    dataset = read_dataset(make(tmp_path, names))
    assert len(people(dataset.train)) == 4
    assert labels(dataset.trials[0].query) == [("p5/1", "p5/cam1")]


def test_cuhk03_numbers_restart_in_val(tmp_path):
    names = [f"detected/{part}/0000_0{shot}.jpg" for part in ("train", "val") for shot in (4, 5)]
    dataset = read_dataset(make(tmp_path, names))
    assert labels(dataset.train) == [("train/0", "1"), ("train/0", "2")]
    assert labels(dataset.test) == [("val/0", "1"), ("val/0", "2")]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_msmt17_lists(tmp_path, encoding, newline):
    make(tmp_path, ["train/0000/x.jpg", "test/0000/x.jpg"])
    for part, camera in (("train", 1), ("val", 2), ("query", 3), ("gallery", 15)):
        line = f"0000/0000_001_{camera:02}_0114afternoon_0686_3.jpg 0\n\n"
        (tmp_path / f"list_{part}.txt").write_text(line, encoding, newline=newline)
    dataset = read_dataset(tmp_path)
    assert labels(dataset.train) == [("train/0", "1"), ("train/0", "2")]
    assert labels(dataset.test) == [("test/0", "15"), ("test/0", "3")]
    (tmp_path / "list_query.txt").write_text("\nnonsense")
    with pytest.raises(FedPromptError, match=r"list_query\.txt, line 2"):
        read_dataset(tmp_path)


def test_grid_and_prid_keep_unpaired_people_as_distractors(tmp_path):
    pairs = [
        f"{side}/{p:04}_{c}_9.jpeg" for p in PEOPLE for side, c in (("probe", 1), ("gallery", 2))
    ]
    grid = read_dataset(make(tmp_path / "grid", [*pairs, "gallery/0000_3_9.jpeg"]))
    shots = [f"single_shot/cam_{c}/person_{p:04}.png" for p in (*PEOPLE, 201) for c in "ab"]
    prid = read_dataset(make(tmp_path / "prid", shots))
    for dataset, distractor in ((grid, "0"), (prid, "201")):
        (trial,) = dataset.trials
        assert (len(dataset.train), len(trial.query)) == (8, 4)
        assert people(trial.gallery) == people(trial.query) | {distractor}
        assert distractor not in people(trial.query)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Frame,Id,Left,Top,W,H,Flag,Class,Vis\n" + text.replace(",", " , "),
    ],
)
def test_mot_tracks_are_split_by_time_and_clipped_to_the_frame(tmp_path, resave):
    rows = [f"{frame},1,-4,11,20.0,30,1,1,0.9" for frame in (1, 2)]
    rows += ["1,2,1,1,9,9,0,1,1", "1,3,1,1,9,9,1,7,1", "1,4,1,1,9,9,1,1,0.1"]  # all ignored
    for detector in ("DPM", "SDP"):
        sequence = make(tmp_path / f"MOT17-02-{detector}", ["gt/gt.txt", "img1/.keep"])
        (sequence / "gt/gt.txt").write_text(resave("\n".join(rows)))
        for frame in (1, 2):
            Image.fromarray(np.zeros((60, 80), np.uint8)).save(sequence / f"img1/{frame:06}.jpg")
    crops = read_dataset(tmp_path, Split(holdout=0)).train
    assert labels(crops) == [("MOT17-02/1", "MOT17-02/early"), ("MOT17-02/1", "MOT17-02/late")]
    assert crops[0].open().size == (15, 30)


@pytest.mark.parametrize(
    ("pattern", "cameras"),
    [
        ("{person}/Door {camera}/1.jpg", ["door 1", "door 2"]),
        ("cam{camera}/{person}/1.jpg", ["cam1", "cam2"]),
        ("{person}/shot_c{camera}_7.PNG", ["1", "2"]),
        ("unzipped/{person}/Camera-0{camera}.jpg", ["1", "2"]),
        ("{person}/IMG_000{camera}.jpg", [None, None]),
    ],
)
def test_own_crops(tmp_path, pattern, cameras):
    names = [pattern.format(person=p, camera=c) for p in ("Ana María", "bo") for c in (1, 2)]
    dataset = read_dataset(make(tmp_path, [*names, "Thumbs.db"]), Split(holdout=0))
    found = [(crop.person, crop.camera) for crop in dataset.train]
    assert sorted(found, key=str) == [(p, c) for p in ("Ana María", "bo") for c in cameras]


def test_own_split_is_kept(tmp_path):
    names = ["Train/ana/c1.jpg", "query/bo/c1.jpg", "gallery/bo/c2.jpg", "gallery/cy/c2.jpg"]
    dataset = read_dataset(make(tmp_path, names))
    (trial,) = dataset.trials
    found = [people(crops) for crops in (dataset.train, trial.query, trial.gallery)]
    assert found == [{"ana"}, {"bo"}, {"bo", "cy"}]


def test_the_split_is_seeded_disjoint_and_the_same_on_macos(tmp_path):
    names = [f"Zoë {number}/{shot}.jpg" for number in range(40) for shot in (1, 2)]
    make(tmp_path / "linux", names)
    make(tmp_path / "mac", [unicodedata.normalize("NFD", name) for name in names])

    def held_out(folder, seed):
        dataset = read_dataset(tmp_path / folder, Split(holdout=0.25, seed=seed))
        assert people(dataset.train).isdisjoint(people(dataset.test))
        return people(dataset.test)

    assert len(held_out("linux", 0)) == 10
    assert held_out("linux", 0) == held_out("mac", 0) != held_out("linux", 1)


def test_several_sets_in_one_folder_are_not_merged(tmp_path):
    make(tmp_path, ["a/campus/0001001.png", "b/cam_a/001_0.bmp", "b/cam_b/001_0.bmp"])
    assert [dataset.layout for dataset in read_datasets(tmp_path)] == ["CUHK01", "VIPeR"]
    with pytest.raises(FedPromptError, match="several data sets"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["ana/Thumbs.db", "ana/._1.jpg"], "holds no images"),
        (["one.jpg", "two.jpg"], "do not say who"),
        (["ana/one.jpg", "ana/two.jpg"], "do not say who"),
        (["cam1/one.jpg", "cam2/two.jpg"], "in no person's"),
    ],
)
def test_folders_that_cannot_be_read_are_explained(tmp_path, names, message):
    with pytest.raises(FedPromptError, match=message):
        read_dataset(make(tmp_path, names))


def test_a_holdout_is_a_share():
    with pytest.raises(FedPromptError, match="from 0 to 1"):
        Split(holdout=50)


@pytest.mark.parametrize("test", ["", "test/"])
def test_an_own_split_inside_a_wrapper(tmp_path, test, caplog):
    names = [
        "train/ana/c1.jpg",
        f"{test}query/bo/c1.jpg",
        f"{test}gallery/cy/c2.jpg",
        "old/x/1.jpg",
    ]
    dataset = read_dataset(make(tmp_path / "export", names).parent)
    (trial,) = dataset.trials
    found = [people(crops) for crops in (dataset.train, trial.query, trial.gallery)]
    assert found == [{"ana"}, {"bo"}, {"cy"}]
    assert "not part of its split: old" in caplog.text


def test_a_flat_folder_inside_a_wrapper(tmp_path):
    make(tmp_path, [f"flat/{person:04}_c1s1_0.jpg" for person in PEOPLE])
    assert len(people(read_dataset(tmp_path).train)) == 4


def test_a_stray_folder_does_not_turn_cameras_into_people(tmp_path):
    make(tmp_path, ["cam1/ana/1.jpg", "cam2/ana/1.jpg", "unsorted/1.jpg"])
    with pytest.raises(FedPromptError, match="like cameras, but not unsorted"):
        read_dataset(tmp_path)
