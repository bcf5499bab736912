"""The installed commands, run as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import PATIENCE_S, wait_until

UNLINKED = "edge_runtime, with each track a person of its own"

_SCRIPT = Path(__file__).parents[2] / "benchmarks/unlinked.py"
_UNLINKED = f"import runpy; runpy.run_path({str(_SCRIPT)!r}, run_name='__main__')"


def _command(words):
    program, *arguments = words
    if program == UNLINKED:
        return [sys.executable, "-c", _UNLINKED, *map(str, arguments)]
    return [Path(sys.executable).parent / program, *map(str, arguments)]


class Running:
    def __init__(self, words, folder, log, prefix=()):
        self._log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(
                [*prefix, *_command(words)], cwd=folder, stdout=stream, stderr=subprocess.STDOUT
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None, self._describe)
        assert text in self.output, self.output

    def finish(self, status=0, timeout_s=PATIENCE_S):
        wait_until(lambda: self.process.poll() is not None, self._describe, timeout_s)
        assert self.process.returncode == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def _describe(self):
        return self.output


class Programs:
    def __init__(self, folder):
        self._folder, self._running = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for running in self._running:
            running.process.kill()
            running.process.wait()

    def start(self, *words, prefix=()):
        log = self._folder / f"program-{len(self._running)}.log"
        self._running.append(Running(words, self._folder, log, prefix))
        return self._running[-1]

    def run(self, *words, timeout_s=PATIENCE_S):
        return self.start(*words).finish(0, timeout_s)

    def json(self, *words, timeout_s=PATIENCE_S):
        """Standard output must be one JSON object and nothing else."""
        done = subprocess.run(
            _command([*words, "--json"]), cwd=self._folder, capture_output=True, timeout=timeout_s
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def error(self, *words):
        """The message of a command that must fail."""
        last = self.start(*words).finish(1).splitlines()[-1]
        assert last.startswith("Error: "), last
        return last
