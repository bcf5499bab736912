import os

import pytest


@pytest.fixture(autouse=True)
def _usual_umask():
    """The one under which everyone may read a new file."""
    before = os.umask(0o022)
    yield
    os.umask(before)
