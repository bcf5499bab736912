"""A signal stops a command cleanly wherever it lands."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fedprompt.core.errors import FedPromptError
from fedprompt.demo.processes import Processes
from fedprompt.diagnostics.bench.fresh import in_fresh_process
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


@pytest.fixture
def at_startup(tmp_path, monkeypatch):
    """Have each new Python run a line first, with Ctrl-C set up as in a terminal."""

    def write(line):
        (tmp_path / "sitecustomize.py").write_text(
            "import signal, sys\n"
            "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
            f"def ctrl_c(): signal.raise_signal(signal.SIGINT)\n{line}"
        )

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    return write


@pytest.mark.parametrize("program", ["fedprompt", "edge_runtime"])
def test_ctrl_c_among_the_first_imports_ends_a_program_quietly(program, at_startup):
    at_startup(
        "sys.addaudithook(lambda e, given: e == 'import' and given[0] == 'typer' and ctrl_c())"
    )
    line = [Path(sys.executable).parent / program, "--version"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_ctrl_c_ends_a_child_quietly_while_python_itself_starts(at_startup, tmp_path):
    at_startup("ctrl_c()")
    with Processes(tmp_path) as processes, pytest.raises(FedPromptError, match="status 130"):
        processes.start("child", "fedprompt", ["--version"])
        processes.wait()
    assert (tmp_path / "child.log").read_text() == ""


def test_ctrl_c_ends_a_measuring_process_quietly_while_it_starts(at_startup, capfd):
    at_startup("'--multiprocessing-fork' in sys.argv and ctrl_c()")
    with pytest.raises(FedPromptError, match="was killed"):
        in_fresh_process(abs, -1)
    assert capfd.readouterr().err == ""
