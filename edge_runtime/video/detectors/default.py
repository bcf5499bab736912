"""The detectors that are fetched from their publishers, once, and kept."""

import hashlib
import logging
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import httpx

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import sha256_of, write_atomically
from fedprompt.engines.base import cache_folder

log = logging.getLogger(__name__)

_SILENCE_S = 20
_DEADLINE_S = 300


class File(NamedTuple):
    """One file under its published name."""

    name: str
    size: int  # in bytes
    sha256: str

    def is_at(self, path: Path) -> bool:
        try:
            return path.stat().st_size == self.size and sha256_of(path) == self.sha256
        except OSError:
            return False


@dataclass(frozen=True, kw_only=True)
class Published:
    """A detector, as its maker publishes it."""

    folder_url: str
    files: tuple[File, ...]

    @property
    def name(self) -> str:
        """Of the file that is opened."""
        return self.files[0].name


# Open Model Zoo 2020.2 lists the same two hashes. A commit outlasts its download servers.
DEFAULT = Published(
    folder_url="https://raw.githubusercontent.com/OpenVisualCloud/Smart-City-Sample/"
    "b047eb26777849d5c8575b7e6d1250d1c1545486/analytics/object/models/person_detection_2020R2/"
    "1/FP32/",
    files=(
        File(
            "person-detection-retail-0013.xml",
            358_360,
            "97c32b9b4c2e4cda309c8e21d582db1b5818b4c9d7f30039e8869360cf0f0869",
        ),
        File(
            "person-detection-retail-0013.bin",
            2_891_364,
            "6f09cb7061328942f9d5e9fc81631a4234be66a26daa50cd672d4077ee82ad44",
        ),
    ),
)
FASTESTDET = Published(
    folder_url="https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/"
    "50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/",
    files=(
        File(
            "FastestDet.onnx",
            998_169,
            "31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880",
        ),
    ),
)


def is_fetched(published: Published) -> bool:
    return all(file.is_at(cache_folder() / file.name) for file in published.files)


def fetch(published: Published) -> Path:
    """Its path in the cache. The network is used only for files that are missing or damaged."""
    folder = cache_folder()
    for file in (file for file in published.files if not file.is_at(folder / file.name)):
        url = published.folder_url + file.name
        log.info("Fetching %s into %s", url, folder)
        try:
            content = _download(url, file)
        except (OSError, ValueError, ImportError, httpx.HTTPError, httpx.InvalidURL) as error:
            urls = " and ".join(published.folder_url + own.name for own in published.files)
            raise FedPromptError(
                f"Cannot fetch the default detector: {first_line(error)}. Check the network, or "
                f"download {urls} elsewhere and copy to {folder}, or give your own with --detector."
            ) from error
        try:
            write_atomically(folder / file.name, content, is_public=True)
        except FedPromptError as error:
            raise FedPromptError(f"{error} Or set FEDPROMPT_CACHE to another folder.") from error
    return folder / published.name


def _download(url: str, file: File) -> bytes:
    """Stops once it is past the published size, however much the server has."""
    deadline = time.monotonic() + _DEADLINE_S
    content = bytearray()
    trust = ssl.create_default_context()  # the system's, which a company's proxy is added to
    with httpx.stream("GET", url, timeout=_SILENCE_S, follow_redirects=True, verify=trust) as reply:
        for block in reply.raise_for_status().iter_bytes():
            content += block
            if len(content) > file.size:
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took more than {_DEADLINE_S} s")
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise ValueError("what came is not the published file")
    return bytes(content)
