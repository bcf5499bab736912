import pytest

from fedprompt import FedPromptError
from fedprompt.data.class_names import read_class_counts, read_class_names
from fedprompt.data.classes import read_class_data
from fedprompt.data.crops import Split
from tests.unit.test_layouts import make

NAMES = ["café", "tench, Tinca tinca", "train"]


@pytest.mark.parametrize(
    ("pattern", "domains"),
    [
        ("{name}/{n}.jpg", {""}),
        ("unzipped/photos/{name}/{n}.jpg", {""}),
        ("{name}/{name}-day-{side}/{n}.jpg", {""}),
        ("{part}/{name}/{n}.jpg", {""}),
        ("PACS/domain{side}/{name}/{n}.jpg", {"domain0", "domain1"}),
        ("domain{side}/{part}/{name}/{n}.jpg", {"domain0", "domain1"}),
    ],
)
def test_layouts_of_classes(tmp_path, pattern, domains):
    names = NAMES[:2] if "day" in pattern else NAMES
    files = [
        pattern.format(name=name, n=n, side=n % 2, part="Train" if n < 4 else "test")
        for name in names
        for n in range(8)
    ]
    data = read_class_data(make(tmp_path, files))
    for side in (data.train, data.test):
        assert sorted(example.label for example in side) == sorted(names * 4)
        assert {example.viewpoint for example in side} == domains
    assert set(data.train).isdisjoint(data.test)


def test_the_split_of_classes_is_seeded(tmp_path):
    make(tmp_path, [f"{name}/{n}.jpg" for name in NAMES for n in range(20)])
    held_out = [
        read_class_data(tmp_path, Split(holdout=0.25, seed=seed)).test for seed in (0, 0, 1)
    ]
    assert held_out[0] == held_out[1] != held_out[2]
    assert len(held_out[0]) == 15


def test_an_image_outside_any_class_is_named(tmp_path):
    with pytest.raises(FedPromptError, match=r"no class's folder: stray\.jpg"):
        read_class_data(make(tmp_path, ["cat/1.jpg", "stray.jpg"]))


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(NAMES).encode(),
        "\r\n\r\n".join(f"  {name} " for name in NAMES).encode("utf-8-sig"),
        "\r\n".join(NAMES).encode("utf-16"),
        "\r".join(NAMES).encode("cp1252"),
        "".join(f'"{name}";;\n;;\n' for name in NAMES).encode(),
        "\n".join(NAMES).replace("é", "e\u0301").encode(),
    ],
)
def test_class_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "classes.txt").write_bytes(content)
    assert read_class_names(tmp_path / "classes.txt") == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names 0 classes"),
        ("cat, dog, fox", "one name a line"),
        ("cat\n0;dog", "line 2, has several columns"),
        ("red fox\nRed_Fox", "one class twice"),
    ],
)
def test_unclear_class_lists_are_refused(tmp_path, text, message):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(FedPromptError, match=message):
        read_class_names(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "cat,1.5\ndog",
        "sep=;\r\ncat;1,5\r\ndog;1",
        "\ufeffClass;Count\r\ncat ; 1,5;\r\n\r\ndog;1",
        '"cat"\t1.5\ndog\t1',
    ],
)
def test_priors_as_people_save_them(tmp_path, text):
    (tmp_path / "prior.csv").write_text(text)
    assert read_class_counts(tmp_path / "prior.csv") == {"cat": 1.5, "dog": 1}


@pytest.mark.parametrize(
    "text", ["dog,1\ncat,many", "cat,1,5", 'cat,"1,200"', "cat,1O\ndog,1", "cat,2\ndog,"]
)
def test_a_count_that_is_no_number_is_named(tmp_path, text):
    (tmp_path / "prior.csv").write_text(text)
    with pytest.raises(FedPromptError, match=r"prior\.csv, line \d"):
        read_class_counts(tmp_path / "prior.csv")
