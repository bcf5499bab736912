"""Embedding a gallery's stored crops again, after new prompts, a new bundle or a rescue."""

import logging
import time
from collections import deque
from contextlib import suppress

from PIL import Image

from fedprompt.core.errors import BrokenImageError, StorageError
from fedprompt.core.vectors import unit
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime.crops.embedding import CropEmbedder, from_jpeg, version_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.identity.service import IdentityService
from fedprompt.protocol.tracks import Reembedded

log = logging.getLogger(__name__)

HEAD_START_S = 15.0  # of quicker work, in which a small gallery is done

_SLICE_S = 0.1  # of embedding, for each transaction
_REST_PER_WORK = 4  # so it takes a fifth of the engine's time at most
_REST_IN_HEAD_START = 1
_IDLE_S = 0.25
_PROGRESS_EVERY_S = 300.0
_FEW = 8  # sightings that came during a pass, for which the move need not wait


class Reembedder:
    """Brings the gallery to the live prompts. It goes on matching with the old until all is ready.

    The file alone says what is left, so the work goes on after a restart. A pass is finished even
    if newer prompts go live, or a large gallery with quick rounds would never move.
    On a site, the prompts are those that are `pinned`, and the site says when to move.
    """

    def __init__(self, crops: CropEmbedder, service: IdentityService) -> None:
        self._crops = crops
        self._service = service
        self._next: Embedder | None = None  # with the prompts that the gallery is moving to
        self._keys = deque[int]()
        self._began_at = self._reported_at = time.monotonic()

    @property
    def is_behind(self) -> bool:
        return self._is_on_old_prompts or self._service.may_lack_vectors()

    def take_head_start(self) -> None:
        """Make the vectors that the gallery lacks, at full speed, for a moment."""
        deadline = time.monotonic() + HEAD_START_S
        with suppress(StorageError):  # the worker will meet it, and say so
            while self._service.may_lack_vectors() and time.monotonic() < deadline:
                self._work()

    def step(self, worker: Worker) -> None:
        began = time.monotonic()
        has_worked = self._work()
        worker.recovered()
        share = _REST_IN_HEAD_START if began < self._began_at + HEAD_START_S else _REST_PER_WORK
        worker.rest(share * (time.monotonic() - began) if has_worked else _IDLE_S)

    @property
    def _is_on_old_prompts(self) -> bool:
        return version_of(self._crops.matching) != version_of(self._wanted)

    @property
    def _wanted(self) -> Embedder:
        return self._crops.pinned or self._crops.live

    def _work(self) -> bool:
        """Do one small piece of work, and return whether there was any."""
        crops = self._crops
        if self._next and self._is_rolled_back(self._next):
            self._next = crops.ready_for = None
            self._keys.clear()
        if self._keys:
            self._embed_some(self._next or crops.matching)
        elif self._next:
            return self._move_if_ready(self._next)
        elif self._service.may_lack_vectors():
            if not self._list_missing(crops.matching):
                self._service.finish_embedding(version_of(self._wanted))
        elif self._is_on_old_prompts:
            self._began_at = time.monotonic()
            self._next = crops.live.trying(self._wanted.prompts)
            count = self._list_missing(self._next)
            log.info("Gallery: embedding %d sightings for the new prompts", count)
        else:
            return False
        return True

    def _is_rolled_back(self, target: Embedder) -> bool:
        if (pinned := self._crops.pinned) and version_of(pinned) != version_of(target):
            return True
        live, wanted = self._crops.live.prompts, target.prompts
        was_undone = live and wanted and live.header.rollbacks > wanted.header.rollbacks
        return bool(was_undone and not pinned) or not self._is_on_old_prompts

    def _list_missing(self, target: Embedder) -> int:
        self._keys = deque(self._service.without_vectors(version_of(target)))
        return len(self._keys)

    def _move_if_ready(self, target: Embedder) -> bool:
        """Return False if it can only wait."""
        if self._list_missing(target) > _FEW:
            return True
        while self._keys:
            self._embed_some(target)
        if self._crops.pinned:
            self._crops.ready_for = version_of(target)
            return False
        self._crops.move_to(target)
        self._next = None
        log.info("Gallery: now on the new prompts")
        return True

    def _embed_some(self, embedder: Embedder) -> None:
        """After an error, they are still to do."""
        deadline = time.monotonic() + _SLICE_S
        made = []
        for key in self._keys:
            made.append(self._embedded(key, embedder))
            if time.monotonic() > deadline:
                break
        self._service.put_vectors(version_of(embedder), made)
        for _ in made:
            self._keys.popleft()
        if time.monotonic() - self._reported_at > _PROGRESS_EVERY_S:
            self._reported_at = time.monotonic()
            log.info("Gallery: %d sightings are still to be embedded again", len(self._keys))

    def _embedded(self, key: int, embedder: Embedder) -> Reembedded:
        images: list[Image.Image] = []
        whole, broken = [], []
        for jpeg in self._service.crops(key):
            try:
                images.append(from_jpeg(jpeg))
                whole.append(jpeg)
            except BrokenImageError as error:
                log.warning("%s. Sighting %d goes on without it.", error, key)
                broken.append(jpeg)
        return Reembedded(key, unit(embedder(images).mean(0)) if images else None, whole, broken)
