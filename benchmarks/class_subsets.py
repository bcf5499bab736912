"""Copy the subsets that the classifying benchmarks use: the first images of each class, by name.

python benchmarks/class_subsets.py CIFAR100 PACS OFFICE_CALTECH10 OUT
"""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fedprompt.data.classes import Example, read_class_data
from fedprompt.data.crops import Split

# Four of CIFAR-100's superclasses. Classes that look alike leave a strong backbone room to improve.
LOOK_ALIKES = sorted(
    [
        *("baby", "boy", "girl", "man", "woman"),
        *("maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"),
        *("hamster", "mouse", "rabbit", "shrew", "squirrel"),
        *("beaver", "dolphin", "otter", "seal", "whale"),
    ]
)


def copy_first(examples: Iterable[Example], count: int, out: Path, skip: int = 0) -> None:
    folders = defaultdict(list)
    for example in examples:
        folders[out / example.viewpoint / example.label].append(example.path)
    for folder, paths in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(paths)[skip : skip + count]:
            shutil.copy(path, folder)


def main(cifar_folder: Path, pacs_folder: Path, office_folder: Path, out: Path) -> None:
    cifar = read_class_data(cifar_folder)
    for name, classes, shots in (
        ("cifar-20", LOOK_ALIKES, 16),
        ("cifar-10", LOOK_ALIKES[:10], 8),
        ("cifar-10-more", LOOK_ALIKES[:10], 20),
    ):
        copy_first((e for e in cifar.train if e.label in classes), shots, out / name / "train")
        copy_first((e for e in cifar.test if e.label in classes), 20, out / name / "test")
    # For choosing PEP-FedPT's rates: the other classes, and none of the test images.
    others = [e for e in cifar.train if e.label in LOOK_ALIKES[10:]]
    copy_first(others, 20, out / "cifar-validation" / "train")
    copy_first(others, 20, out / "cifar-validation" / "test", skip=20)
    copy_first(read_class_data(pacs_folder, Split(holdout=0)).train, 16, out / "pacs-16")
    copy_first(read_class_data(office_folder, Split(holdout=0)).train, 12, out / "office-12")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
