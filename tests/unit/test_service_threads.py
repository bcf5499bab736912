"""Services keep numpy on one thread. More would spin while the engines need the cores."""

import os
import subprocess
import sys

import pytest

_COUNT_THREADS = """
import os, sys
from fedprompt.cli.{module} import app
app([sys.argv[1], "--help"], standalone_mode=False)
import numpy
numpy.linalg.svd(numpy.eye(300))
print(len(os.listdir("/proc/self/task")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("command", ["edge run", "main site", "main serve"])
def test_numpy_starts_no_threads_in_a_service(command):
    module, name = command.split()
    environment = {key: value for key, value in os.environ.items() if "_NUM_THREADS" not in key}
    words = [sys.executable, "-c", _COUNT_THREADS.format(module=module), name]
    assert subprocess.check_output(words, env=environment, text=True).split()[-1] == "1"
