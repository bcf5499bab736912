"""A fleet and its images as a few files, so that workers need none of the driver's disk."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from fedprompt.core.files import writing
from fedprompt.core.progress import with_progress
from fedprompt.experiments.class_fleets import ClassFleet
from fedprompt.experiments.fleet import Fleet
from fedprompt.experiments.reid_fleets import ReidFleet
from fedprompt.formats.tensorfile import Tensors

_PACK_BYTES = 32_000_000
_FILE = "/"  # marks a path in JSON; no site or device can have this name
_NAME_LENGTH = 80


def image_names(paths: Iterable[Path]) -> dict[Path, str]:
    """Safe file names that sort as the paths do, since a crop's path may stand for its camera."""
    ordered = sorted(set(paths), key=str)
    return {
        path: f"{rank:09d}-" + re.sub(r"[^\w.-]", "_", path.name[-_NAME_LENGTH:], flags=re.ASCII)
        for rank, path in enumerate(ordered)
    }


def pack_images(names: dict[Path, str]) -> Iterator[bytes]:
    """The image files as they are, many to a pack."""
    pack: Tensors = {}
    size = 0
    for path in with_progress(list(names), "Images sent to the cluster"):
        try:
            content = path.read_bytes()
        except OSError:
            content = b""  # a broken image there, as it is here
        pack[names[path]] = np.frombuffer(content, np.uint8)
        size += len(content)
        if size >= _PACK_BYTES:
            yield safetensors.numpy.save(pack)
            pack = {}
            size = 0
    if pack:
        yield safetensors.numpy.save(pack)


def unpack_images(pack: bytes, folder: Path) -> None:
    with writing(folder):
        folder.mkdir(exist_ok=True)
        for name, content in safetensors.numpy.load(pack).items():
            (folder / name).write_bytes(content.tobytes())


def encode_fleet(fleet: Fleet, names: dict[Path, str]) -> bytes:
    def as_json(value: Any) -> Any:
        if isinstance(value, Path):
            return {_FILE: names.get(value, "")}  # a data set's root is no image
        return {field.name: getattr(value, field.name) for field in fields(value)}

    return json.dumps(fleet, default=as_json).encode()


def decode_fleet(content: bytes, images: Path, *, classifies: bool) -> Fleet:
    """The same fleet, with its images in the folder that they were unpacked to."""

    def locate(table: dict[str, Any]) -> Any:
        return images / table[_FILE] if _FILE in table else table

    kind: type[Fleet] = ClassFleet if classifies else ReidFleet
    return TypeAdapter(kind).validate_python(json.loads(content, object_hook=locate))
