"""The default detector, which is fetched once and kept."""

import hashlib
import logging
import time
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import sha256_of, write_atomically
from fedprompt.engines.base import cache_folder

log = logging.getLogger(__name__)

_SILENCE_S = 20
_DEADLINE_S = 300


@dataclass(frozen=True, kw_only=True)
class Published:
    """A detector's file, as its maker publishes it."""

    name: str
    url: str
    sha256: str
    size: int  # in bytes
    format: str


DEFAULT = Published(
    name="FastestDet.onnx",
    url="https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/"
    "50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/FastestDet.onnx",
    sha256="31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880",
    size=998_169,
    format="fastestdet-tiled",
)


def is_copy(path: Path, published: Published) -> bool:
    try:
        return path.stat().st_size == published.size and sha256_of(path) == published.sha256
    except OSError:
        return False


def is_fetched(published: Published) -> bool:
    return is_copy(cache_folder() / published.name, published)


def fetch(published: Published) -> Path:
    """Its path in the cache. The network is used only if the right file is not there."""
    path = cache_folder() / published.name
    if is_copy(path, published):
        return path
    log.info("Fetching the default detector from %s, into %s", published.url, path)
    try:
        content = _download(published)
    except (OSError, HTTPException) as error:
        raise _failure(published, path, first_line(error)) from error
    if hashlib.sha256(content).hexdigest() != published.sha256:
        raise _failure(published, path, "what came is not the published file")
    try:
        write_atomically(path, content)
    except FedPromptError as error:
        raise FedPromptError(f"{error} Or set FEDPROMPT_CACHE to another folder.") from error
    return path


def _download(published: Published) -> bytes:
    """Stops one byte past the published size, however much the server has."""
    deadline = time.monotonic() + _DEADLINE_S
    content = bytearray()
    with urllib.request.urlopen(published.url, timeout=_SILENCE_S) as response:
        while block := response.read1(published.size + 1 - len(content)):
            content += block
            if time.monotonic() > deadline:
                raise TimeoutError(f"it took more than {_DEADLINE_S} s")
    return bytes(content)


def _failure(published: Published, path: Path, cause: str) -> FedPromptError:
    return FedPromptError(
        f"Cannot fetch the default detector: {cause}. Check the network, or download "
        f"{published.url} elsewhere and copy it to {path}, or give your own with --detector."
    )
