"""Installs of the project outside the checkout."""

import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

UV = Path(sys.executable).with_name("uv")


def run(*words, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    words = list(map(str, words))
    done = subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Install:
    """A venv with the project alone, from a wheel or a URL."""

    def __init__(self, place, folder):
        run(UV, "venv", "--python", sys.executable, folder, cwd=folder.parent)
        run(UV, "pip", "install", "--python", folder, "--no-deps", place, cwd=folder)
        self.bin = folder / "bin"
        self.packages = next(folder.glob("lib/*/site-packages"))
        (self.project,) = metadata.distributions(path=[str(self.packages)])

    def borrow(self, extras):
        """Link in what these extras need, and no more, from the tests' own environment.

        With torch, a download would be 6 GB.
        """
        ours = Path(sysconfig.get_path("purelib"))
        for distribution in self._needed(extras):
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (link := self.packages / name).is_symlink():
                    link.symlink_to(ours / name)
        return self

    def _needed(self, extras):
        found = {"fedprompt": self.project}
        seen, waiting = set(), [("fedprompt", extra) for extra in ("", *extras)]
        while waiting:
            seen.add(wanted := waiting.pop())
            name, extra = wanted
            for own in map(Requirement, found[name].requires or ()):
                if own.marker and not own.marker.evaluate({"extra": extra}):
                    continue
                if own.name not in found:
                    found[own.name] = metadata.distribution(own.name)
                waiting += {(own.name, each) for each in ("", *own.extras)} - seen
        return [own for own in found.values() if own is not self.project]
