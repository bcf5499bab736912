"""The real programs as child processes, with their logs shown as they come."""

import logging
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from fedprompt.core.ctrl_c import ctrl_c_held
from fedprompt.core.errors import FedPromptError

log = logging.getLogger(__name__)

_MODULES = {"fedprompt": "fedprompt.cli.main", "edge_runtime": "fedprompt.cli.edge"}
_STOP_TIMEOUT_S = 15


class Processes:
    """A group of child processes. However its `with` block ends, none is left.

    Of a quiet group, only warnings and errors are shown. The files in `logs` get every line.
    """

    def __init__(self, logs: Path, *, is_quiet: bool = False) -> None:
        self._logs = logs
        self._is_quiet = is_quiet
        self._children: dict[str, subprocess.Popen[str]] = {}
        self._readers: list[threading.Thread] = []

    def __enter__(self) -> "Processes":
        self._logs.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            child.terminate()
        for child in self._children.values():
            try:
                child.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        for reader in self._readers:
            reader.join()

    def start(self, name: str, program: str, arguments: Sequence[object]) -> None:
        with ctrl_c_held():
            child = subprocess.Popen(
                [sys.executable, "-m", _MODULES[program], *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            self._children[name] = child
        self._readers.append(threading.Thread(target=self._relay, args=(name, child)))
        self._readers[-1].start()

    @property
    def are_running(self) -> bool:
        return any(child.poll() is None for child in self._children.values())

    def wait(self) -> None:
        """Wait for all to finish, or for the first to fail."""
        while self.are_running:
            self.check()
            time.sleep(0.1)
        self.check()

    def kill(self) -> None:
        for child in self._children.values():
            child.kill()

    def check(self) -> None:
        """Raise if one has failed."""
        for name, child in self._children.items():
            if code := child.poll():
                raise FedPromptError(
                    f"{name} stopped with status {code}. Its log is {self._logs / name}.log."
                )

    def _relay(self, name: str, child: subprocess.Popen[str]) -> None:
        assert child.stdout
        with child.stdout as lines, (self._logs / f"{name}.log").open("w", 1) as file:
            for line in lines:
                file.write(line)
                words = re.sub(r"^\d\d:\d\d:\d\d ", "", line.rstrip())
                if not self._is_quiet or words.startswith(("Warning: ", "Error: ")):
                    log.info("%-10s | %s", name, words)
