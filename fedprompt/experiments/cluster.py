"""Experiments on a Ray cluster that is already running: one task for each trial.

The driver puts the images and each run's bundle in Ray's object store. A task writes them to a
temporary folder, and yields a checkpoint for each round, which the driver stores. Ray places the
tasks, and runs one again if its worker or its node dies.
"""

import hashlib
import logging
import math
import os
import re
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError, RayError, RayTaskError

import fedprompt
from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import read_bytes, writing
from fedprompt.core.logged_warnings import collecting_warnings
from fedprompt.core.progress import with_progress
from fedprompt.experiments.fleet import Fleet
from fedprompt.experiments.trial import ExportedRuns, Models, Trial
from fedprompt.formats.bundle import MANIFEST, Bundle

log = logging.getLogger(__name__)

_AUTO = "auto"  # Ray's word for the cluster that this machine is a node of
_DEFAULT_GPU_SHARE = 0.5
_RETRIES = 3
_IMAGES_A_PACK = 2000
_NAME_LENGTH = 80
_TIMEOUT_S = 10.0
_REPORT_S = 30.0
_REMEDY = "Start one with `ray start`, and run this command on one of its nodes."


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster whose head is at HOST:PORT, or with "auto" that of this machine."""
    if address != _AUTO:
        _check_reachable(address)
    # In effect a count of attempts, of which Ray would make 20 on a cluster that is gone.
    os.environ.setdefault("RAY_gcs_server_port_wait_time_s", "1")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise FedPromptError(
                "The Ray cluster needs its token, which is missing or wrong here. "
                "Copy ~/.ray/auth_token from its head."
            ) from error
        except (ConnectionError, RuntimeError, ValueError, RayError) as error:
            raise FedPromptError(
                f"Cannot join a Ray cluster: {first_line(error).split('. ')[0]}. {_REMEDY}"
            ) from error
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put in its own
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail at once if nothing listens there. Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise FedPromptError(
            f"--ray takes the HOST:PORT of a cluster's head, and {address!r} is not that. "
            "Leave the address out for the cluster that this machine is a node of."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise FedPromptError(
            f"No Ray cluster answers at {address}: {first_line(error)}. {_REMEDY}"
        ) from error


class Cluster:
    """Runs trials as Ray tasks. All ask for the same, so no result depends on where it ran."""

    def __init__(self, threads: int | None, gpu_share: float | None, workers: int | None) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if gpu_share is None:
            gpu_share = _DEFAULT_GPU_SHARE if any(node.get("GPU") for node in nodes) else 0
        self.cpus = threads or 1
        self.gpus = gpu_share
        self._workers = workers
        self._running: dict[Any, Trial] = {}  # by its task's stream of checkpoints
        if not workers and not any(
            node.get("CPU", 0) >= self.cpus and node.get("GPU", 0) >= self.gpus for node in nodes
        ):
            raise FedPromptError(
                f"No node of the Ray cluster has room for a trial (CPUs: {self.cpus}, "
                f"GPUs: {self.gpus:g}). Lower --threads or --gpu-share, or give --workers to "
                "wait for nodes that join later."
            )

    def run_trials(self, runs: ExportedRuns) -> None:
        """Run each trial to its end. A run is exported only once the one before has started."""
        task = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=_RETRIES)(run_job)
        put_images = cache(_put_images)  # most trials have the same
        try:
            for bundle, trials in runs:
                names = (MANIFEST, *bundle.manifest.files)
                files = ray.put(
                    {name: read_bytes(bundle.folder / name, math.inf) for name in names}
                )
                for trial in trials:
                    while len(self._running) >= self._most_at_once():
                        self._store_next_checkpoint()
                    fleet, images = portable(trial.fleet)
                    job = Job(
                        trial=replace(trial, fleet=fleet),
                        start=trial.stored(),
                        threads=self.cpus,
                        code_digest=code_digest(),
                    )
                    packs = put_images(tuple(images.items()))
                    self._running[task.remote(job, files, *packs)] = trial
            while self._running:
                self._store_next_checkpoint()
        finally:
            for stream in self._running:
                ray.cancel(stream)
            if ends := [stream.completed() for stream in self._running]:
                ray.wait(ends, num_returns=len(ends), timeout=_TIMEOUT_S)  # they delete their files

    def _most_at_once(self) -> int:
        return self._workers or max(1, int(ray.cluster_resources().get("CPU", 0)) // self.cpus)

    def _store_next_checkpoint(self) -> None:
        ready, _ = ray.wait(list(self._running), timeout=_REPORT_S)
        if not ready:
            cpus = ray.cluster_resources().get("CPU", 0)
            log.info("Waiting for %d trials, on a cluster of %d CPUs", len(self._running), cpus)
        for stream in ready:
            trial = self._running.pop(stream)
            if (reply := next(stream, None)) is not None:
                self._running[stream] = trial  # now last, so that every trial gets its turn
                checkpoint, warnings = _fetch(reply, trial)
                for warning in warnings:
                    log.warning("%s", warning)
                trial.store(checkpoint)


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a task needs, beside its files."""

    trial: Trial  # with a portable fleet
    start: bytes | None  # the checkpoint to resume from
    threads: int
    code_digest: str


def run_job(
    job: Job, bundle_files: dict[str, bytes], *image_packs: dict[str, bytes]
) -> Iterator[tuple[bytes, list[str]]]:
    """Run a trial on a worker. Yield each checkpoint, with the warnings of its round."""
    if job.code_digest != code_digest():
        raise FedPromptError(
            f"The node {socket.gethostname()} has other fedprompt code than this machine. "
            "Install the same on every node."
        )
    warnings: list[str] = []
    with tempfile.TemporaryDirectory(prefix="fedprompt-trial-") as scratch:
        folder = Path(scratch)
        with writing(folder):
            for pack in (bundle_files, *image_packs):
                for name, content in pack.items():
                    (folder / name).write_bytes(content)
        trial = replace(job.trial, fleet=_with_paths(job.trial.fleet, folder.joinpath))
        models = Models(Bundle.open(folder), trial.tuning, job.threads)
        with collecting_warnings(warnings):
            for checkpoint in trial.checkpoints(models, job.start):
                yield checkpoint, warnings.copy()
                warnings.clear()


def _fetch(reply: Any, trial: Trial) -> tuple[bytes, list[str]]:
    try:
        return ray.get(reply)
    except RayTaskError as error:
        if isinstance(error.cause, FedPromptError):
            raise FedPromptError(f"{trial.label}: {error.cause}") from error
        cause = str(error).strip().splitlines()[-1]
        raise FedPromptError(
            f"{trial.label} failed on its node: {cause}. On every node, install the same "
            "fedprompt, with its ray extra, in the environment that runs `ray start`."
        ) from error
    except RayError as error:
        raise FedPromptError(
            f"{trial.label}: Ray gave up on it: {first_line(error)}. If memory ran out, "
            "use fewer --workers. Run the command again to resume."
        ) from error


def portable(fleet: Fleet) -> tuple[Fleet, dict[str, Path]]:
    """Give the fleet with plain file names for its paths, and the path that each name stands for.

    The names sort as the paths do, since a crop's path may stand for its camera.
    """
    paths: set[Path] = set()
    _with_paths(fleet, paths.add)
    names = {}
    for number, path in enumerate(sorted(paths, key=str)):
        ending = re.sub(r"[^\w.-]", "_", path.name[-_NAME_LENGTH:], flags=re.ASCII)
        names[path] = f"{number:09d}-{ending}"
    renamed = _with_paths(fleet, lambda path: Path(names[path]))
    return renamed, {name: path for path, name in names.items()}


def _put_images(images: Sequence[tuple[str, Path]]) -> list[Any]:
    """Put the image files in the object store as they are, many to an object."""
    firsts = range(0, len(images), _IMAGES_A_PACK)
    return [
        ray.put({name: _content(path) for name, path in images[first : first + _IMAGES_A_PACK]})
        for first in with_progress(firsts, "Packs of images sent to the cluster")
    ]


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # a data set's root, or an image that is as broken there as it is here


def _with_paths(value: Any, change: Callable[[Path], object]) -> Any:
    """Copy nested dataclasses and containers, with each path in them changed."""
    if isinstance(value, Path):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **_with_paths(own, change))
    if isinstance(value, dict):
        return {key: _with_paths(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_paths(item, change) for item in value)
    return value


@cache
def code_digest() -> str:
    """Hash fedprompt's source, since a researcher's edit changes no version number."""
    root = Path(fedprompt.__file__).parent
    walk = os.walk(root, followlinks=True)  # a checkout links its four top-level folders
    paths = [Path(folder, name) for folder, _, names in walk for name in names]
    digest = hashlib.sha256()
    for path in sorted(path for path in paths if path.suffix == ".py"):
        digest.update(path.relative_to(root).as_posix().encode())
        digest.update(path.read_bytes())
    return digest.hexdigest()
