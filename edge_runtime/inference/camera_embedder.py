"""Embeddings of one camera, standardised by its own unlabelled crops."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.images import open_image, to_pixels
from fedprompt.core.records import Versioned
from fedprompt.core.standardising import CameraMean
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Images, each_image
from fedprompt.formats.tensorfile import decode_tensors, encode_tensors

log = logging.getLogger(__name__)

_HORIZON = 2000  # crops; the mean follows the light through a day
_KEPT_CROPS = 64  # to rebuild the mean from after a swap
_MIN_REFRESHED = 4  # of those, in each call
_SAVE_EVERY_S = 60.0


class _Header(Versioned):
    """What is stored beside a camera's mean vector."""

    kind: Literal["camera"] = "camera"
    fingerprint: str
    prompts: str | None  # the digest of those that made the vectors
    count: float = Field(ge=0)


class CameraEmbedder:
    """Like its `embedder`, with the camera's mean vector taken off. Calls take turns.

    The mean is kept in the file `state`, if one is given. It belongs to one set of prompts, so
    after a swap it is rebuilt from recent crops, which stay in memory: each call embeds as many
    of them again as it was given, and 4 or more.
    """

    def __init__(self, embedder: Embedder, state: str | os.PathLike[str] | None = None) -> None:
        self._embedder = embedder
        self._lock = threading.Lock()
        self._path = None if state is None else Path(state).expanduser()
        self._empty = CameraMean.of(np.zeros((0, embedder.width)))
        self._mean = self._empty
        self._prompts: str | None = None
        self._recent: deque[np.ndarray] = deque(maxlen=_KEPT_CROPS)
        self._to_refresh: list[np.ndarray] = []
        self._saved_at = time.monotonic()
        if self._path and self._path.exists():
            self._restore(self._path)

    def __call__(self, images: Images, *, learn: bool = True) -> np.ndarray:
        """Embed images, and with `learn`, add them to the mean.

        Learn from different people: many crops of one would make that person the mean.
        """
        with self._lock:
            prompts, embed = self._embedder.pinned()
            if prompts != self._prompts:
                if self._mean.count and not self._recent:
                    log.warning("%s was made with other prompts, so it starts afresh", self._path)
                self._prompts = prompts
                self._mean = self._empty
                self._to_refresh = list(self._recent)
            vectors = embed(self._remembered(images) if learn else images)
            refreshed = max(len(vectors), _MIN_REFRESHED)
            if old := self._to_refresh[-refreshed:]:
                self._mean = self._mean.updated(embed(old), _HORIZON)
                del self._to_refresh[-refreshed:]
            if learn:
                self._mean = self._mean.updated(vectors, _HORIZON)
            if time.monotonic() - self._saved_at >= _SAVE_EVERY_S:
                try:
                    self._save()
                except FedPromptError as error:  # a full disk must not stop serving
                    log.warning("%s", error)
            return self._mean.standardise(vectors)

    def save(self) -> None:
        """Store the mean. Calls do this once a minute. Do it once more before exiting."""
        with self._lock:
            self._save()

    def _remembered(self, images: Images) -> Iterator[np.ndarray]:
        for image in each_image(images):
            self._recent.append(to_pixels(open_image(image), self._embedder.bundle.architecture))
            yield self._recent[-1]

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._path:
            fingerprint = self._embedder.bundle.manifest.fingerprint
            header = _Header(fingerprint=fingerprint, prompts=self._prompts, count=self._mean.count)
            write_atomically(self._path, encode_tensors(header, {"total": self._mean.total}))

    def _restore(self, path: Path) -> None:
        remedy = "Name another file for this camera's mean."
        header, tensors = decode_tensors(_Header, read_bytes(path), path, remedy)
        if header.fingerprint != self._embedder.bundle.manifest.fingerprint:
            raise FedPromptError(f"{path} was made with another bundle. {remedy}")
        self._prompts = header.prompts
        self._mean = CameraMean(tensors["total"], header.count)
