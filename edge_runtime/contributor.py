"""A device's contribution to a round: tuned in the background, stored, and never tuned twice."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.core.bundle import Bundle
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.prompts import Prompts, Update, UpdateHeader
from fedprompt.core.records import Versioned
from fedprompt.core.tensorfile import Tensors, decode_tensors, encode_tensors

if TYPE_CHECKING:
    from fedprompt.edge_runtime.tuner import Tuner

log = logging.getLogger(__name__)

_SENT, _KEPT = "sent/", "kept/"


class _Header(Versioned):
    update: UpdateHeader


class Contributor:
    """The last update and the local state that came with it share one file, so they never part."""

    def __init__(
        self,
        state: Path,
        bundle: Bundle,
        make_tuner: Callable[[], Tuner],
        on_done: Callable[[], None],
    ) -> None:
        self._path, self._on_done = state / "tuned.safetensors", on_done
        self._update, self._local_state = self._load(bundle)
        self._worker = ThreadPoolExecutor(1, "tuning")
        self._tuner = self._worker.submit(make_tuner)  # torch loads while the device connects
        self._job: tuple[str, threading.Event, Future[None]] | None = None

    def update_for(self, start: Prompts | None) -> Update | None:
        """Work towards the update from `start`, and return it once ready. None stops the work."""
        if self._tuner.done():
            self._tuner.result()  # raises what the worker did
        if self._job:
            digest, cancelled, future = self._job
            if future.done():
                self._job = None
                future.result()
            else:
                if start is None or start.digest != digest:
                    cancelled.set()
                return None
        if start is None:
            return None
        if self._update and self._update.header.tuned_from == start.digest:
            return self._update
        cancelled = threading.Event()
        future = self._worker.submit(self._tune, start, cancelled)
        future.add_done_callback(lambda _: self._on_done())
        self._job = start.digest, cancelled, future
        return None

    def close(self) -> None:
        if self._job:
            self._job[1].set()
        self._worker.shutdown(cancel_futures=True)

    def _tune(self, start: Prompts, cancelled: threading.Event) -> None:
        number, began = start.header.round + 1, time.monotonic()
        log.info("Round %d: tuning", number)
        tuned = self._tuner.result().tune(start, self._local_state, cancelled.is_set)
        if tuned is None:
            log.info("Round %d: tuning stopped early", number)
            return
        tensors = _prefixed(_SENT, tuned.update.tensors) | _prefixed(_KEPT, tuned.local_state)
        write_atomically(self._path, encode_tensors(_Header(update=tuned.update.header), tensors))
        self._update, self._local_state = tuned.update, tuned.local_state
        seconds = time.monotonic() - began
        log.info("Round %d: tuned in %.0f s, mean loss %.3f", number, seconds, tuned.mean_loss)

    def _load(self, bundle: Bundle) -> tuple[Update | None, Tensors]:
        if not self._path.exists():
            return None, {}
        remedy = "Delete it to tune afresh, or give another --state."
        header, tensors = decode_tensors(_Header, read_bytes(self._path), self._path, remedy)
        if header.update.fingerprint != bundle.manifest.fingerprint:
            raise FedPromptError(f"{self._path} was made for another bundle. {remedy}")
        return Update(header.update, _under(_SENT, tensors)), _under(_KEPT, tensors)


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
