"""`edge_runtime` with a clock around each stage. It leaves what it saw in clock.json."""

import atexit
import json
import time
from collections import Counter
from pathlib import Path

from fedprompt.cli.edge import main
from fedprompt.edge_runtime.video.association import Associator
from fedprompt.edge_runtime.video.detectors.detector import Detector
from fedprompt.edge_runtime.video.lane import Feed
from fedprompt.edge_runtime.video.pipeline import Pipeline
from fedprompt.protocol.events import Event, FrameTracked
from fedprompt.site.delivery.json_lines import JsonLinesSink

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


def note_ids(frames: list[dict]) -> None:
    """Each frame's boxes that have a person. Events alone would miss a track that was mended."""
    write = JsonLinesSink.write

    def noting(sink: JsonLinesSink, event: Event) -> bool:
        if isinstance(event, FrameTracked):
            boxes = [track.box for track in event.tracks if track.person]
            times = {"decoded_at": event.time, "done_at": time.time()}
            frames.append({"camera": event.camera, "boxes": boxes} | times)
        return write(sink, event)

    JsonLinesSink.write = noting


if __name__ == "__main__":
    times = {"wall_s": Counter(), "cpu_s": Counter()}
    for each in STAGES:
        clock(each, **times)
    notes = times | {"frames": []}
    note_ids(notes["frames"])
    atexit.register(lambda: Path("clock.json").write_text(json.dumps(notes)))
    main()
