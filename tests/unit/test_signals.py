"""A signal stops a command cleanly wherever it lands."""

import signal
import subprocess
import sys

import pytest

from tests.support.waiting import PATIENCE_S

PROGRAM = """
import signal, time
from fedprompt.cli.app import stop_on_signals

class Finalised:
    def __del__(self):
        signal.raise_signal({number})

signal.signal(signal.SIGINT, signal.default_int_handler)  # as in a terminal
stop_on_signals()
try:
    {landing}
    time.sleep(600)
except KeyboardInterrupt:
    raise SystemExit(130)
finally:
    print("cleaned up")
"""
# As pybind11 does with whatever is raised while its module starts.
COMPILED = """
import signal
try:
    signal.raise_signal({number})
except BaseException as error:
    raise ImportError("initialization failed") from error
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("landing", ["import compiled", "Finalised()"])
def test_a_signal_is_neither_lost_nor_turned_into_an_error(stop, landing, tmp_path):
    (tmp_path / "compiled.py").write_text(COMPILED.format(number=stop.value))
    (program := tmp_path / "main.py").write_text(PROGRAM.format(number=stop.value, landing=landing))
    done = subprocess.run(
        [sys.executable, program], capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert (done.returncode, done.stdout, done.stderr) == (128 + stop, "cleaned up\n", "")
