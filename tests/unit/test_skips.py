"""CI fails on a skip that it does not expect."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import skips

SKIPPING = """
import pytest

def test_expected():
    pytest.skip("needs a GPU")

def test_in_its_body():
    pytest.skip("needs hadolint")

@pytest.mark.skipif(True, reason="needs promtool")
def test_by_a_mark():
    pass
"""


@pytest.mark.real
def test_an_unexpected_skip_fails_under_xdist(tmp_path):
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_all.py").write_text("import pytest\npytest.importorskip('absent')")
    settings = {
        skips.SWITCH: "1",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    words = [sys.executable, "-m", "pytest", "-p", skips.__name__, "-p", "xdist.plugin", "-n", "1"]
    run = subprocess.run(
        words, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 1
    assert "1 failed, 1 skipped, 2 errors" in run.stdout
    for reason in ("needs hadolint", "needs promtool", "could not import 'absent'"):
        assert f"Unexpected skip: {reason}" in run.stdout
