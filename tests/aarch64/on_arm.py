"""What only run.sh runs: the install itself, and int8 on Arm's own kernels."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import fedprompt
from fedprompt.core.errors import is_installed
from tests.aarch64.without_torch import PREPARED
from tests.support.scenes import Walk, film

INT8 = """
import json, sys
import numpy as np
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.reference import load_references
from fedprompt.edge_runtime import Embedder

embedder = Embedder(sys.argv[1], engine="cpu")
references = load_references(embedder.bundle, GRAPH)
here = np.load(sys.argv[2])
print(json.dumps({
    "errors": [own.at_batch(1).error_of(embedder._engine.run) for own in references],
    "tolerances": [own.tolerance for own in references],
    "least cosine with x86": float((embedder(here["pixels"]) * here["vectors"]).sum(1).min()),
}))
"""


def test_this_is_the_install_of_jetpack_6():
    assert (platform.machine(), sys.version_info[:2]) == ("aarch64", (3, 10))
    assert np.__version__.startswith("1.26.")
    assert "site-packages" in fedprompt.__file__
    assert not is_installed("torch")


@pytest.mark.parametrize("processor", ["cortex-a76", "cortex-a72"])  # with dot products, and not
def test_int8_gives_the_references_and_what_x86_gives(processor):
    program = [sys.executable, "-c", INT8, PREPARED / "full-size", PREPARED / "here.npz"]
    environment = os.environ | {"QEMU_CPU": processor}
    found = json.loads(subprocess.check_output(program, env=environment, timeout=3600))
    print(processor, found)
    assert np.less_equal(found["errors"], found["tolerances"]).all()
    assert found["least cosine with x86"] > 0.995


def test_a_device_identifies_people_in_a_video(command, tmp_path):
    film(tmp_path / "a.mkv", Walk(0, 1))
    assert '"identified"' in command("edge_runtime run --source a.mkv --detections a.txt")


def test_the_doctor_proves_the_cpu_engine(command):
    report = command("fedprompt doctor --full --bundle bundle")
    assert "passed   fp32, cpu, swaps" in report
    assert "skipped  fp32, cpu, tuning beside it: it needs torch" in report
