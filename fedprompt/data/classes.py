"""Images of classes, as one folder per class."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.images import images_under, no_images_error, open_image
from fedprompt.core.seeding import stable_hash
from fedprompt.data.class_names import class_key, class_positions
from fedprompt.data.crops import Split
from fedprompt.data.layouts.reading import plain_parts, require_folder

_PARTS = ("train", "test", "val")


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    viewpoint: str = ""  # its domain, if the folder has several

    def open(self) -> Image.Image:
        return open_image(self.path)


@dataclass(frozen=True, kw_only=True)
class ClassData:
    root: Path
    train: Sequence[Example]
    test: Sequence[Example]
    layout: str = "one folder per class"

    @property
    def classes(self) -> list[str]:
        return sorted({example.label for example in (*self.train, *self.test)})


def read_class_data(folder: Path, split: Split | None = None) -> ClassData:
    """Read CLASS/FILE or DOMAIN/CLASS/FILE, with train and test (or val) at either level."""
    require_folder(folder)
    paths = images_under(folder)
    if not paths:
        raise no_images_error(folder)
    places = [plain_parts(path.relative_to(folder))[:-1] for path in paths]
    # A class may be called "train", so only a folder that holds class folders is a part.
    parts = [next((p.lower() for p in place[:-1] if p.lower() in _PARTS), "") for place in places]
    places = [[p for p in place[:-1] if p.lower() not in _PARTS] + place[-1:] for place in places]
    if loose := [path.name for path, place in zip(paths, places, strict=True) if not place]:
        raise FedPromptError(
            f"{folder} has images in no class's folder: {brief_list(loose, 3)}. "
            "Put each class's images in a folder of its name."
        )
    while len({place[0] for place in places}) == 1 and min(map(len, places)) > 1:
        places = [place[1:] for place in places]  # a wrapper, as from a zip
    has_domains = _has_domains(places)
    spelling: dict[str, str] = {}  # Cat and cat are one class
    found = defaultdict(list)
    for path, part, place in zip(paths, parts, places, strict=True):
        domain, name = place[:2] if has_domains else ("", place[0])
        found[part].append(Example(path, spelling.setdefault(class_key(name), name), domain))
    train, test = found["train"] + found[""], found["test"] or found["val"]
    if not test:
        train, test = hold_out(train, split or Split())
    elif split and split.holdout:  # 0 asks for every training image, and gets that
        split.report_unused(folder)
    return ClassData(root=folder, train=train, test=test)


def hold_out(examples: Sequence[Example], split: Split) -> tuple[list[Example], list[Example]]:
    """Keep the same share of each class, in each domain, out of tuning."""
    groups = defaultdict(list)
    for example in examples:
        groups[example.viewpoint, example.label].append(example)
    held_out = set()
    for own in groups.values():
        own.sort(key=lambda e: stable_hash(split.seed, plain_parts(Path(e.path.name))[0]))
        held_out.update(own[len(own) - int(len(own) * split.holdout + 1e-9) :])
    return [e for e in examples if e not in held_out], [e for e in examples if e in held_out]


def among(classes: Sequence[str], examples: Sequence[Example], source: Path) -> list[Example]:
    """The examples, with their labels spelt as in `classes`."""
    labels = sorted({example.label for example in examples})
    positions = class_positions(classes, labels, source)
    spelling = {label: classes[index] for label, index in zip(labels, positions, strict=True)}
    return [replace(example, label=spelling[example.label]) for example in examples]


def _has_domains(places: Sequence[Sequence[str]]) -> bool:
    """Domains share class names. Folders inside classes, such as days, would be ambiguous."""
    if min(map(len, places)) < 2:
        return False
    pairs = {(place[0], class_key(place[1])) for place in places}
    return max(Counter(name for _, name in pairs).values()) > 1
