"""Where trials run. The default is this process; `simulation.cluster` has the other way."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from fedprompt.experiments.steps import LoadedBundle, LocalSteps
from fedprompt.experiments.trial import Trial
from fedprompt.formats.bundle import Bundle


class Executor(Protocol):
    """Runs trials, each of which leaves its result in its checkpoint."""

    def running(self, images: Sequence[Path]) -> AbstractContextManager[None]:
        """A block for trials on these images. None runs on after it."""

    def start(self, bundle: Bundle, trials: Sequence[Trial]) -> None:
        """Begin one run's trials. The bundle's folder may be deleted once this returns."""

    def wait(self) -> None:
        """Return when every trial is finished."""


class InProcess:
    """Runs each trial to its end, one after another."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads

    def running(self, images: Sequence[Path]) -> AbstractContextManager[None]:
        return nullcontext()

    def start(self, bundle: Bundle, trials: Sequence[Trial]) -> None:
        loaded = LoadedBundle(bundle, trials[0].recipe, self._threads)
        for trial in trials:
            trial.run(LocalSteps(loaded, trial.fleet, trial.recipe))

    def wait(self) -> None:
        pass
