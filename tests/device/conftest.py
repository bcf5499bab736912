import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from tests.support.waiting import PATIENCE_S


@pytest.fixture
def device_app(bundle, tmp_path):
    """A whole device from a config, with no command line. Gives it and a client of its API."""

    @contextmanager
    def running(**settings):
        usual = {"bundle": bundle.folder, "state": tmp_path / "device", "id": "door"}
        config = DeviceConfig(**usual | {"api": "0", "engine": "cpu", "threads": 1} | settings)
        with DeviceApp(config) as app, ThreadPoolExecutor(1) as pool:
            run = pool.submit(app.run)
            try:
                with httpx.Client(base_url=app.api_url, trust_env=False, timeout=30) as client:
                    yield app, client
            finally:
                app.stop()
            run.result()

    threads = set(threading.enumerate())
    yield running
    left = [thread for thread in set(threading.enumerate()) - threads if not thread.daemon]
    for thread in left:
        thread.join(PATIENCE_S)  # the API's pool has told its own to end, and does not wait
    assert not [thread for thread in left if thread.is_alive()]
