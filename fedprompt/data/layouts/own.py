"""A user's own crops, as one folder per person."""

import logging
import re
from collections import Counter
from pathlib import Path

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.images import images_in, images_under, no_images_error, subfolders
from fedprompt.data.crops import Crop, Dataset, Split, Trial, all_against_all
from fedprompt.data.layouts.reading import child, plain_parts

log = logging.getLogger(__name__)

_LAYOUT = "one folder per person"
_JUNK = ("-1", "00-1")  # Market-1501's and MARS's names for crops that show nobody
_TEST_PARTS = ("gallery", "test", "val", "valid")
_CAMERA_FOLDER = re.compile(r"cam(era)?([ _-].+|\d+|[a-z])", re.I)
_CAMERA_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:c(\d{1,3})(?:s\d+)?|cam(?:era)?[ _-]?(\d+|[a-z]))(?![a-z0-9])"
    r"|^\d{4}c(\d{1,2})[tf]\d",  # as in MARS: 0001C1T0001F001
    re.I,
)


def unwrapped(root: Path) -> Path:
    """Step into folders that only wrap another, as from a zip."""
    children = subfolders(root)
    if len(children) != 1 or images_in(root) or children[0].is_symlink():
        return root
    name = children[0].name.lower()
    has_meaning = name in ("train", "query", *_TEST_PARTS) or _CAMERA_FOLDER.fullmatch(name)
    return root if has_meaning else unwrapped(children[0])


def read_own_crops(root: Path, split: Split) -> Dataset:
    train, test = child(root, "train"), child(root, *_TEST_PARTS)
    holder = test if test and child(test, "query") else root  # test/query and test/gallery
    query, test = child(holder, "query"), child(holder, *_TEST_PARTS)
    if not (train or (query and test)):
        crops, held_out = split.apply(_read_people(root))
        return Dataset(root=root, layout=_LAYOUT, train=crops, trials=all_against_all(held_out))

    used = (train, holder, test, query if test else None)
    if unused := [f.name for f in subfolders(root) if f not in used and images_under(f)]:
        log.warning("Skipped in %s, as not part of its split: %s", root, brief_list(unused))
    crops, gallery = (_read_people(folder) if folder else [] for folder in (train, test))
    if gallery:
        split.report_unused(root)
    else:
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
    if junk := [folder for folder in folders if folder.name in _JUNK]:
        log.info("Left out, as its name marks junk: %s", junk[0])
    paths = [path for folder in folders if folder not in junk for path in images_under(folder)]
    if loose and not paths:
        raise FedPromptError(
            f"{root} holds images, but their names do not say who is in them. Put each person's "
            "crops in a folder of their own (see docs/reference/experiments.md)."
        )
    if not paths:
        raise no_images_error(root)
    if loose:
        log.warning(
            "Skipped in %s, as in no person's folder: %s", root, brief_list([p.name for p in loose])
        )

    places = [plain_parts(path.relative_to(root)) for path in paths]
    tops = {place[0] for place in places}
    others = sorted(top for top in tops if not _CAMERA_FOLDER.fullmatch(top))
    cameras_first = not others
    if 0 < len(others) < len(tops) - len(others):
        raise FedPromptError(
            f"Most folders in {root} are named like cameras, but not {brief_list(others)}. "
            "Move those out, or name them like cam1."
        )
    crops = []
    inner_are_cameras = _are_inner_folders_cameras(places)
    for path, (first, *inner, name) in zip(paths, places, strict=True):
        if cameras_first and not inner:
            raise FedPromptError(
                f"{path} lies in a camera's folder, but in no person's. "
                "Arrange crops as PERSON/CAMERA/FILE or CAMERA/PERSON/FILE."
            )
        if cameras_first:
            crops.append(Crop(path, inner[0], first.casefold()))
        elif inner and inner_are_cameras:
            crops.append(Crop(path, first, inner[0].casefold()))
        else:
            crops.append(Crop(path, first, _camera_in(name)))
    return crops


def _are_inner_folders_cameras(places: list[list[str]]) -> bool:
    """Tell a person's folders for cameras from those for tracklets, days or outfits.

    Two tracklets of one camera are an easy match, so to take them for cameras inflates scores.
    """
    nested = [(person, inner[0].casefold(), name) for person, *inner, name in places if inner]
    if all(_CAMERA_FOLDER.fullmatch(folder) for _, folder, _ in nested):
        return True
    named = [camera for _, _, name in nested if (camera := _camera_in(name))]
    are_numbered = all(re.search(r"\d", folder) for _, folder, _ in nested)
    if 2 * len(named) > len(nested) and (are_numbered or len(set(named)) > 1):
        return False
    people_in = Counter(folder for _, folder in {(person, folder) for person, folder, _ in nested})
    if len({person for person, _, _ in nested}) > 1 and max(people_in.values()) == 1:
        log.warning(
            "Folders such as %s are taken for cameras, but no two people share one. If they are "
            "tracklets, scores will be too high: put c1, c2 and so on in the files' names.",
            "/".join(nested[0][:2]),
        )
    return True


def _camera_in(file_name: str) -> str | None:
    match = _CAMERA_IN_NAME.search(Path(file_name).stem)
    if not match:
        return None
    camera = match[1] or match[2] or match[3]
    return str(int(camera)) if camera.isdecimal() else camera.lower()
