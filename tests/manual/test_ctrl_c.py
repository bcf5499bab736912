"""Ctrl-C in a terminal, which signals the whole process group, on each command that runs long."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from fedprompt.broker.transport.embedded import free_port
from tests.support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.real

_set_handler = signal.signal  # which the `command` fixture replaces

# Each command, and what it prints once it is at work.
COMMANDS = {
    "fedprompt demo": "Exporting",
    "fedprompt export --backbone reid.pth --out other": "Exporting",
    "fedprompt export-detector": "Exporting",
    "fedprompt pretrain --data crops --steps 99999 --out base.safetensors": "Step",
    "fedprompt starter --steps 99999 --set neck=8": "Step",
    "fedprompt simulate examples/compare.toml --data crops": "round 1",
    "fedprompt bench --model small --only memory": " ",
    "fedprompt serve --mqtt --port {port} --status-port {other_port}": "Connected",
    "edge_runtime run --mqtt 127.0.0.1:{port} --data crops": "unreachable",
    "edge_runtime run --source door.mp4 --detections door.txt --api 0 --stay": "identified",
}


def session_of(leader):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            members += [stat.parent.name] * (int(session) == leader and state != "Z")
    return members


@pytest.mark.parametrize("while_starting", [True, False])
@pytest.mark.parametrize("line", COMMANDS)
def test_ctrl_c_leaves_no_process_and_no_traceback(line, while_starting, reader, command):
    command("fedprompt export")
    program, *words = line.format(port=free_port(), other_port=free_port()).split()
    (temporary := Path("temporary").resolve()).mkdir()
    with (log := Path("log")).open("w") as stream:
        process = subprocess.Popen(
            [Path(sys.executable).parent / program, *words],
            stdout=stream,
            stderr=stream,
            env=os.environ | {"TMPDIR": str(temporary)},
            start_new_session=True,
            preexec_fn=lambda: _set_handler(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
        )
    try:
        if while_starting:
            time.sleep(2)  # among the heavy imports
        else:
            wait_until(lambda: COMMANDS[line] in log.read_text(), log.read_text)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE_S) == 130, log.read_text()
        wait_until(lambda: not session_of(process.pid))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in log.read_text()
    assert not [path for path in temporary.rglob("*") if path.suffix in (".onnx", ".safetensors")]
