"""A worker's side: it fetches what a trial needs, keeps it loaded, and answers requests."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from fedprompt.core.errors import FedPromptError
from fedprompt.experiments.cluster.messages import (
    GLOBAL,
    LOCAL,
    Assignment,
    Reply,
    Request,
    update_prefix,
)
from fedprompt.experiments.cluster.node_folder import NodeFolder
from fedprompt.experiments.cluster.shipping import decode_fleet, unpack_images
from fedprompt.experiments.steps import LoadedBundle, LocalSteps
from fedprompt.formats.bundle import Bundle, Manifest
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under

Fetch: TypeAlias = Callable[[str], bytes]  # a file's content, by its SHA-256

_LOADED_RUNS = 2  # so that the end of one run and the start of the next do not take turns loading


class StepServer:
    """Computes steps for the driver. It keeps only caches, so losing it loses one task."""

    def __init__(self, folder: NodeFolder, threads: int) -> None:
        self._folder = folder
        self._threads = threads
        self._runs: dict[str, LoadedBundle] = {}  # the one used last comes last
        self._trials: dict[tuple[str, str], LocalSteps] = {}  # by run and trial

    def answer(self, message: bytes, fetch: Fetch) -> bytes:
        request, tensors = decode_tensors(Request, message, "The driver's request")
        with _warnings_collected() as warnings:
            try:
                reply, tensors = _compute(self._steps_for(request, fetch), request, tensors)
            except FedPromptError as error:
                reply, tensors = Reply(error=str(error)), {}
        return encode_tensors(reply.model_copy(update={"warnings": warnings}), tensors)

    def _steps_for(self, request: Request, fetch: Fetch) -> LocalSteps:
        assignment = request.assignment
        loaded = self._runs.pop(assignment.run, None) or LoadedBundle(
            self._fetch_bundle(assignment.run, assignment.manifest, fetch),
            assignment.recipe,
            self._threads,
        )
        self._runs[assignment.run] = loaded
        self._runs = dict(list(self._runs.items())[-_LOADED_RUNS:])
        self._trials = {
            (run, trial): steps
            for (run, trial), steps in self._trials.items()
            if run in self._runs and trial in request.live_trials
        }
        key = (assignment.run, assignment.trial)
        if key not in self._trials:
            self._trials[key] = self._join(assignment, loaded, fetch)
        return self._trials[key]

    def _join(self, assignment: Assignment, loaded: LoadedBundle, fetch: Fetch) -> LocalSteps:
        images = self._folder.path / "images"

        def unpack(pack: str) -> None:
            unpack_images(fetch(pack), images)

        for pack in assignment.images:
            self._folder.once(pack, partial(unpack, pack))
        classifies = bool(loaded.bundle.spec.classes)
        fleet = decode_fleet(fetch(assignment.fleet), images, classifies=classifies)
        return LocalSteps(loaded, fleet, assignment.recipe)

    def _fetch_bundle(self, run: str, manifest: Manifest, fetch: Fetch) -> Bundle:
        """Its files are links, as most runs have the same weights."""
        root = self._folder.path

        def store(sha256: str) -> None:
            (root / sha256).write_bytes(fetch(sha256))

        def link() -> None:
            (root / run).mkdir(exist_ok=True)
            for name, entry in manifest.files.items():
                self._folder.once(entry.sha256, partial(store, entry.sha256))
                (root / run / name).unlink(missing_ok=True)
                (root / run / name).hardlink_to(root / entry.sha256)

        self._folder.once(run, link)
        return Bundle(root / run, manifest)


def _compute(steps: LocalSteps, request: Request, tensors: Tensors) -> tuple[Reply, Tensors]:
    if request.step == "first_tensors":
        return Reply(), steps.first_tensors()
    prompts = Prompts.create(request.prompts, under(GLOBAL, tensors)) if request.prompts else None
    local_states = {request.subject: under(LOCAL, tensors)}
    if request.step == "score":
        return Reply(scores=steps.score(prompts, local_states)[request.subject]), {}
    assert prompts
    if request.step == "aggregate":
        updates = {
            name: Update(header, under(update_prefix(index), tensors))
            for index, (name, header) in enumerate(request.updates.items())
        }
        result = steps.aggregate(prompts, updates)
        return Reply(prompts=result.header), result.tensors
    ((_, tuned),) = steps.tune(prompts, local_states)
    reply = Reply(update=tuned.update.header, mean_loss=repr(tuned.mean_loss))
    sent = prefixed(update_prefix(0), tuned.update.tensors)
    return reply, sent | prefixed(LOCAL, tuned.local_state)


class _Collector(logging.Handler):
    """Keeps the text of warnings."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _warnings_collected() -> Iterator[list[str]]:
    """For the driver to show, since nobody watches a worker's log."""
    log = logging.getLogger("fedprompt")
    log.addHandler(collector := _Collector())
    try:
        yield collector.messages
    finally:
        log.removeHandler(collector)
