"""Every check, in order. One that fails does not stop the others."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fedprompt.core.errors import is_installed
from fedprompt.core.logged_warnings import collecting_warnings
from fedprompt.diagnostics.checkup.models import Baseline, random_bundle, require_weights
from fedprompt.diagnostics.checkup.results import Result, attempt
from fedprompt.diagnostics.checkup.serving import EngineCheck
from fedprompt.engines import ENGINES
from fedprompt.engines.base import USUAL_BATCH, cache_folder
from fedprompt.formats.bundle import Bundle, Precision


class Checkup:
    """Tries a user's bundle, or else a random model in fp32 and in the machine's fast precision."""

    def __init__(
        self, bundle: Bundle | None, detector: Path | None, *, has_gpu: bool, threads: int
    ) -> None:
        self._bundle = bundle
        self._detector = detector
        self._fast: Precision = "fp16" if has_gpu else "int8"
        self._threads = threads
        self.warnings: list[str] = []  # that were logged meanwhile

    def __iter__(self) -> Iterator[Result]:
        scratch = tempfile.TemporaryDirectory(prefix="fedprompt-doctor-")
        with scratch as name, collecting_warnings(self.warnings):
            folder = Path(name)
            if self._bundle:
                yield from self._check_bundle(self._bundle, folder, tunes=True)
            else:
                yield from self._check_random("fp32", folder / "fp32")
                yield from self._check_random(self._fast, folder / self._fast)
            yield from self._check_detector()

    def _check_random(self, precision: Precision, folder: Path) -> Iterator[Result]:
        exported = []

        def export() -> str:
            exported.append(random_bundle(precision, folder))
            return f"{exported[0].description}, with random weights"

        yield attempt(f"{precision}, export", export)
        for bundle in exported:
            yield from self._check_bundle(bundle, folder, tunes=precision == self._fast)

    def _check_bundle(self, bundle: Bundle, folder: Path, *, tunes: bool) -> Iterator[Result]:
        precision = bundle.manifest.precision
        baseline = Baseline(bundle, folder / "prompt-free")
        opened: dict[str, EngineCheck] = {}

        def load(engine: str) -> str:
            opened[engine] = EngineCheck(bundle, baseline, engine, self._threads)
            return f"gives the reference outputs, with {opened[engine].runner.engine}"

        def tune(serving: EngineCheck) -> str:
            require_weights(bundle, "torch")
            from fedprompt.diagnostics.checkup.tuning import check_tuning

            return check_tuning(serving, folder / "crops", self._threads)

        has_served = False
        for engine in ENGINES:
            name = f"{precision}, {engine}"
            yield attempt(name, partial(load, engine))
            if serving := opened.pop(engine, None):  # one at a time, for a small board's memory
                yield attempt(f"{name}, swaps", serving.swaps)
                for batch in (1, USUAL_BATCH):
                    yield attempt(f"{name}, batch {batch}", partial(serving.speed, batch))
                if tunes and not has_served:
                    yield attempt(f"{name}, tuning beside it", partial(tune, serving))
                has_served = True
        if not has_served:
            yield Result(f"{precision}, serving", "failed", "No engine here runs this bundle.")

    def _check_detector(self) -> Iterator[Result]:
        if not is_installed("av"):
            yield Result("detector", "skipped", "it needs the 'video' extra")
            return
        from fedprompt.diagnostics.checkup.detecting import check_detector
        from fedprompt.edge_runtime.video.detectors.default import DEFAULT, is_fetched

        if self._detector or is_fetched(DEFAULT):
            path = self._detector or cache_folder() / DEFAULT.name
            yield from check_detector(path, self._threads)
        else:
            yield Result("detector", "skipped", "the default is not fetched yet; give --detector")
