"""What the readers of all layouts share."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedprompt.core.errors import FedPromptError, brief_list
from fedprompt.core.images import images_in, no_images_error, subfolders
from fedprompt.data.crops import Crop, Dataset, Split

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    matches: Callable[[Path], bool]
    read: Callable[[Path, Split], Dataset]


@dataclass(frozen=True)
class Naming:
    """How a layout's file names carry their labels."""

    pattern: str
    example: str

    def fits(self, folder: Path) -> bool:
        """Whether most images directly in the folder are named this way."""
        fitting = [bool(re.match(self.pattern, path.name, re.I)) for path in images_in(folder)]
        return 2 * sum(fitting) > len(fitting)

    def read(self, folder: Path, label: Callable[..., tuple[object, object]]) -> list[Crop]:
        """Read a folder. `label` turns the pattern's numbers into a person and a camera."""
        crops, strays = [], []
        for path in images_in(folder):
            if match := re.match(self.pattern, path.name, re.I):
                person, camera = label(*map(int, match.groups()))
                crops.append(Crop(path, str(person), str(camera)))
            else:
                strays.append(path.name)
        if strays:
            log.warning(
                "Skipped in %s, as not named like %s: %s", folder, self.example, brief_list(strays)
            )
        if not crops:
            raise no_images_error(folder)
        return crops


def child(folder: Path, *names: str) -> Path | None:
    """The subfolder with the first of these names that exists, in any letter case."""
    children = {path.name.lower(): path for path in subfolders(folder)}
    return next((children[name] for name in names if name in children), None)


def required_child(folder: Path, *names: str) -> Path:
    if found := child(folder, *names):
        return found
    raise FedPromptError(f"{folder} has no folder {names[0]!r}. Unpack the whole data set.")


def has_children(folder: Path, names: Sequence[str], naming: Naming) -> bool:
    return all((found := child(folder, name)) and naming.fits(found) for name in names)


def plain_parts(path: Path) -> list[str]:
    """macOS stores accents apart from their letters; a split must not depend on that."""
    return [unicodedata.normalize("NFC", part).strip() for part in path.parts]


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise FedPromptError(f"{folder} {problem}. Give a folder of images; unpack archives first.")
