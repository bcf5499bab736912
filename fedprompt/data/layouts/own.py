"""A user's own crops, as one folder per person."""

import logging
import re
from pathlib import Path

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.images import images_in, images_under, no_images_error, subfolders
from fedprompt.data.crops import Crop, Dataset, Trial
from fedprompt.data.layouts.reading import child, plain_parts
from fedprompt.data.splits import Split, all_against_all

log = logging.getLogger(__name__)

_LAYOUT = "one folder per person"
_CAMERA_FOLDER = re.compile(r"cam(era)?([ _-].+|\d+|[a-z])", re.I)
_CAMERA_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:c(\d{1,3})(?:s\d+)?|cam(?:era)?[ _-]?(\d+|[a-z]))(?![a-z0-9])", re.I
)


def read_own_crops(root: Path, split: Split) -> Dataset:
    train, query = child(root, "train"), child(root, "query")
    test = child(root, "gallery", "test", "val")
    if not (train or (query and test)):
        crops, held_out = split.apply(_read_people(root))
        return Dataset(root=root, layout=_LAYOUT, train=crops, trials=all_against_all(held_out))

    crops, gallery = (_read_people(folder) if folder else [] for folder in (train, test))
    if not gallery:
        crops, gallery = split.apply(crops)
    if shared := sorted({crop.person for crop in crops} & {crop.person for crop in gallery}):
        log.warning(
            "%s has the same names in training and test (%s). If they are the same people, "
            "scores will be too high: keep each person on one side.",
            root,
            brief_list(shared, 3),
        )
    trial = Trial(_read_people(query) if query and test else gallery, gallery)
    return Dataset(root=root, layout=_LAYOUT, train=crops, trials=[trial])


def _read_people(root: Path) -> list[Crop]:
    """Read PERSON/FILE, PERSON/CAMERA/FILE or, if the top folders say so, CAMERA/PERSON/FILE."""
    folders, loose = subfolders(root), images_in(root)
    paths = [path for folder in folders for path in images_under(folder)]
    if loose and not paths:
        raise FedPromptError(
            f"{root} holds images, but their names do not say who is in them. Put each person's "
            "crops in a folder of their own (see docs/data.md)."
        )
    if not paths:
        raise no_images_error(root)
    if loose:
        log.warning(
            "Skipped in %s, as in no person's folder: %s", root, brief_list([p.name for p in loose])
        )

    places = [plain_parts(path.relative_to(root)) for path in paths]
    tops = {place[0] for place in places}
    cameras_first = all(_CAMERA_FOLDER.fullmatch(top) for top in tops)
    if len(tops) == 1 and not cameras_first and min(map(len, places)) > 2:
        return _read_people(root / paths[0].relative_to(root).parts[0])  # a wrapper, as from a zip
    crops = []
    for path, (first, *inner, name) in zip(paths, places, strict=True):
        if cameras_first and not inner:
            raise FedPromptError(
                f"{path} lies in a camera's folder, but in no person's. "
                "Arrange crops as PERSON/CAMERA/FILE or CAMERA/PERSON/FILE."
            )
        if cameras_first:
            crops.append(Crop(path, inner[0], first.casefold()))
        else:
            crops.append(Crop(path, first, inner[0].casefold() if inner else _camera_in(name)))
    return crops


def _camera_in(file_name: str) -> str | None:
    match = _CAMERA_IN_NAME.search(Path(file_name).stem)
    if not match:
        return None
    camera = match[1] or match[2]
    return str(int(camera)) if camera.isdecimal() else camera.lower()
