"""`edge_runtime` with a clock around each stage. It leaves their times in times.json."""

import atexit
import json
import time
from collections import Counter
from pathlib import Path

from fedprompt.cli.edge import main
from fedprompt.edge_runtime.video.association import Associator
from fedprompt.edge_runtime.video.detectors.detector import Detector
from fedprompt.edge_runtime.video.feed import Feed
from fedprompt.edge_runtime.video.pipeline import Pipeline

STAGES = {
    "all": (Pipeline, "step"),
    "decoding": (Feed, "peek"),
    "detecting": (Detector, "__call__"),
    "embedding": (Associator, "embed"),
}


def clock(stage: str, wall_s: Counter, cpu_s: Counter) -> None:
    owner, name = STAGES[stage]
    method = getattr(owner, name)

    def clocked(*arguments: object) -> object:
        wall_s[stage] -= time.perf_counter()
        cpu_s[stage] -= time.process_time()
        try:
            return method(*arguments)
        finally:
            wall_s[stage] += time.perf_counter()
            cpu_s[stage] += time.process_time()

    setattr(owner, name, clocked)


if __name__ == "__main__":
    times = {"wall_s": Counter(), "cpu_s": Counter()}
    for each in STAGES:
        clock(each, **times)
    atexit.register(lambda: Path("times.json").write_text(json.dumps(times)))
    main()
