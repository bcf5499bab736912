"""Tests on pretrained weights and real crops. FEDPROMPT_DATA names their folder."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        root = os.environ.get("FEDPROMPT_DATA")
        if not root or not (Path(root) / name).is_dir():
            pytest.skip(f"needs {name} in the folder that FEDPROMPT_DATA names")
        return (Path(root) / name).resolve()

    return find
