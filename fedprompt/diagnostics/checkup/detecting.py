"""A detector on each engine."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av

from fedprompt.core.errors import FedPromptError
from fedprompt.core.seeding import seeded_rng
from fedprompt.diagnostics.bench.figures import rate, take_turns
from fedprompt.diagnostics.checkup.results import Result, attempt
from fedprompt.edge_runtime.video.detectors import Detector
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.engines import ENGINES

_FRAME_SHAPE = (720, 1280, 3)
_TURNS = 7


def check_detector(path: Path, threads: int) -> Iterator[Result]:
    """A detector holds every engine to the CPU's outputs as it opens."""
    pixels = seeded_rng("checkup").integers(256, size=_FRAME_SHAPE, dtype="uint8")
    frame = Frame(av.VideoFrame.from_ndarray(pixels, "rgb24"), 1, 0)
    earlier: list[str] = []

    def check(engine: str) -> str:
        detector = Detector(path, engine=engine, threads=threads)
        if detector.engine.startswith(tuple(earlier)):
            raise FedPromptError(f"It gave way to {detector.engine}. The warnings say why.")
        earlier.append(detector.engine)
        times = take_turns("Detecting", {engine: partial(detector, [frame])}, _TURNS)
        return f"{rate(1, times[engine]).value:.1f} frames/s of 720p, with {detector.engine}"

    for engine in reversed(ENGINES):  # those that another gives way to come first
        yield attempt(f"{path.name}, {engine}", partial(check, engine))
