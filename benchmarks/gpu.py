"""Run every check and measurement that a GPU needs, and print a report.

    python -m benchmarks.gpu BUNDLE VIDEO

Export BUNDLE with --precision fp16. Each part's whole output is kept in --out, and a part that
fails does not stop the others. The exit status is 1 if any did.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av

from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.errors import FedPromptError
from fedprompt.data.synthetic import draw_site
from fedprompt.demo.processes import Processes
from fedprompt.formats.prompts import LATEST, Prompts

_ROOT = Path(__file__).parents[1]
_TESTS = ("engines", "tensorrt", "precision", "replay", "fixed_models", "overnight")
_FEDPROMPT = ("-m", "fedprompt.cli.main")
_TEST_LINES = 15  # of pytest's last, which name what failed or was skipped
_PEOPLE = 32


@dataclass(frozen=True)
class Checks:
    """Each part yields the lines of its report."""

    bundle: Path
    video: Path
    out: Path
    engine: str
    camera_counts: list[int]

    def tests(self) -> Iterator[str]:
        files = (_ROOT / "tests" / "unit" / f"test_{name}.py" for name in _TESTS)
        yield from self._python("tests", "-m", "pytest", "-q", "-rfs", *files)[-_TEST_LINES:]

    def doctor(self) -> Iterator[str]:
        yield from self._python("doctor", *_FEDPROMPT, "doctor", "--full", "--bundle", self.bundle)

    def round(self) -> Iterator[str]:
        """A device tunes on synthetic crops while it watches the video."""
        port = free_port()
        with tempfile.TemporaryDirectory() as name, Processes(self.out / "round") as processes:
            hub, device, crops = (Path(name, own) for own in ("hub", "device", "crops"))
            draw_site(crops, people=_PEOPLE)
            serve = ["--mqtt", "--port", port, "--state", hub, "--rounds", 1]
            processes.start("aggregator", "fedprompt", ["serve", "--bundle", self.bundle, *serve])
            join = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--id", "gpu", "--state", device]
            work = ["--source", self.video, "--stay", "--data", crops]
            processes.start("device", "edge_runtime", ["run", *self._model, *join, *work])
            processes.wait()
            yield f"The device ends on round {Prompts.load(device / LATEST, None).header.round}"

    def cameras(self) -> Iterator[str]:
        for count in self.camera_counts:
            sources = (f"--source=camera{number}={self.video}" for number in range(count))
            with tempfile.TemporaryDirectory() as folder:
                run = ["-m", "benchmarks.stage_clock", "run", *self._model, *sources]
                self._python(f"cameras-{count}", *run, folder=Path(folder))
                clock = json.loads(Path(folder, "clock.json").read_text())
            stages = clock["wall_s"]
            all_s = stages.pop("all")
            shares = ", ".join(f"{name} {own / all_s:.0%}" for name, own in stages.items())
            speed = count * _frame_count(self.video) / all_s
            yield f"{count} files: {speed:.0f} frames a second in all ({shares})"

    def bench(self) -> Iterator[str]:
        yield from self._python("bench", *_FEDPROMPT, "bench", "--model", "base")

    @property
    def _model(self) -> list[object]:
        return ["--bundle", self.bundle, "--engine", self.engine]

    def _python(self, name: str, *words: object, folder: Path = _ROOT) -> list[str]:
        """Return the lines that it prints."""
        log = self.out / f"{name}.log"
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(_ROOT)},
            capture_output=True,
            text=True,
        )
        log.write_text(done.stderr + done.stdout)
        if done.returncode:
            last = "\n".join((done.stdout or done.stderr).splitlines()[-_TEST_LINES:])
            raise FedPromptError(f"It exited with {done.returncode}. See {log}.\n{last}")
        return done.stdout.splitlines()


PARTS = (Checks.tests, Checks.doctor, Checks.round, Checks.cameras, Checks.bench)


def _frame_count(path: Path) -> int:
    with av.open(str(path)) as video:
        return sum(1 for packet in video.demux(video=0) if packet.size)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("video", type=Path, help="with people in it")
    parser.add_argument("--out", type=Path, default=Path("gpu-report"))
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--cameras", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--only", choices=[part.__name__ for part in PARTS], action="append")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    paths = (path.resolve() for path in (given.bundle, given.video, given.out))
    checks = Checks(*paths, given.engine, given.cameras)
    failed = []
    for part in PARTS:
        if given.only and part.__name__ not in given.only:
            continue
        print(f"## {part.__name__}", flush=True)
        began = time.monotonic()
        try:
            for line in part(checks):
                print(line, flush=True)
        except FedPromptError as error:
            failed.append(part.__name__)
            print(f"FAILED. {error}")
        print(f"({time.monotonic() - began:.0f} s)\n", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
