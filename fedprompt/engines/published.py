"""Models that are fetched from their publishers, once, and kept."""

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
    """A model, as its maker publishes it."""

    folder_url: str
    files: tuple[File, ...]
    called: str  # in an error
    flag: str  # that gives a file in its place

    @property
    def name(self) -> str:
        """Of the file that is opened."""
        return self.files[0].name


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
                f"Cannot fetch {published.called}: {first_line(error)}. Check the network, or "
                f"download {urls} elsewhere and copy to {folder}, or give your own with "
                f"{published.flag}."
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
