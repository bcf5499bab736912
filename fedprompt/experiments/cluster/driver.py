"""Runs many trials at once, each in a thread that waits for the cluster's workers."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.files import read_bytes
from fedprompt.experiments.cluster.messages import Assignment
from fedprompt.experiments.cluster.pool import Cluster, Pool
from fedprompt.experiments.cluster.remote_steps import RemoteSteps
from fedprompt.experiments.cluster.shipping import encode_fleet, image_names, pack_images
from fedprompt.experiments.trial import Trial
from fedprompt.formats.bundle import Bundle

log = logging.getLogger(__name__)

_TASKS_PER_WORKER = 2  # so that there is work while a trial waits for its slowest device
_MIN_TRIALS = 2
_CHECK_S = 5.0
_REPORT_S = 30.0


class OnCluster:
    """An executor that starts only as many trials as keep the workers busy, to save memory."""

    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._cluster = cluster
        self._pool = pool
        self._files: dict[str, Any] = {}  # the cluster's handles, by SHA-256
        self._image_names: dict[Path, str] = {}
        self._image_packs: list[str] = []
        self._live: dict[str, Trial] = {}
        self._threads: list[threading.Thread] = []
        self._trial_ended = threading.Event()
        self._reported = time.monotonic()

    @contextmanager
    def running(self, images: Sequence[Path]) -> Iterator[None]:
        self._image_names = image_names(images)
        try:
            yield
        finally:
            self._pool.close()
            for thread in self._threads:
                thread.join()  # it may be writing its checkpoint

    def start(self, bundle: Bundle, trials: Sequence[Trial]) -> None:
        if not self._image_packs:
            self._image_packs = [self._share(pack) for pack in pack_images(self._image_names)]
        for name, entry in bundle.manifest.files.items():
            if entry.sha256 not in self._files:
                self._share(read_bytes(bundle.folder / name))
        header = first_prompts(bundle, "0", {}).header
        for trial in trials:
            assignment = Assignment(
                trial=trial.path.stem,
                run=trials[0].path.stem,
                manifest=bundle.manifest,
                recipe=trial.recipe,
                fleet=self._share(encode_fleet(trial.fleet, self._image_names)),
                images=self._image_packs,
            )
            of_bundle = (entry.sha256 for entry in bundle.manifest.files.values())
            needed = (*of_bundle, assignment.fleet, *assignment.images)
            steps = RemoteSteps(
                label=trial.label,
                header=header,
                bundle=bundle,
                assignment=assignment,
                files={sha256: self._files[sha256] for sha256 in needed},
                pool=self._pool,
                live_trials=lambda: list(self._live.copy()),
            )
            self._wait_until(self._has_room)
            self._live[assignment.trial] = trial
            self._threads.append(threading.Thread(target=self._run, args=(trial, steps)))
            self._threads[-1].start()

    def wait(self) -> None:
        self._wait_until(lambda: not self._live)

    def _share(self, content: bytes) -> str:
        sha256 = hashlib.sha256(content).hexdigest()
        if sha256 not in self._files:
            self._files[sha256] = self._cluster.share(content)
        return sha256

    def _run(self, trial: Trial, steps: RemoteSteps) -> None:
        try:
            trial.run(steps)
        except Exception as error:
            self._pool.fail(error)
        finally:
            del self._live[steps.assignment.trial]
            self._trial_ended.set()

    def _has_room(self) -> bool:
        live = self._live.copy().values()
        tasks = sum(trial.devices_per_round for trial in live)
        return len(live) < _MIN_TRIALS or tasks < _TASKS_PER_WORKER * self._pool.size

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while True:
            self._trial_ended.clear()
            is_met = condition()
            self._pool.raise_if_failed()  # afterwards, as a trial also ends by failing
            if is_met:
                return
            self._pool.grow()
            if time.monotonic() - self._reported >= _REPORT_S:
                log.info("%s", self._pool.describe())
                self._reported = time.monotonic()
            self._trial_ended.wait(_CHECK_S)
