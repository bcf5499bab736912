"""A site and its devices in this process, over a real broker, with drawn people on film."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime, timezone

import httpx
import pytest

from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.site.app import SiteApp
from fedprompt.site.config import SiteConfig
from tests.support.insides import contents_of
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until

NINE = datetime(2026, 3, 1, 9, tzinfo=timezone.utc).timestamp()
GATE = {"gate": [[0.2, 1], [0.2, 0]]}


class Shop:
    def __init__(self, folder, broker, bundle, name="shop"):
        self.folder, self.broker, self.bundle, self.name = folder, broker, bundle, name
        self.site = None
        self._open = ExitStack()

    def open(self, **settings):
        usual = {"name": self.name, "mqtt": self.broker.url, "state": self.folder / self.name}
        usual |= {"api": "0", "events": self.folder / f"{self.name}.jsonl"}
        self.site = self._open.enter_context(SiteApp(SiteConfig(**usual | settings)))
        client = httpx.Client(base_url=self.site.api_url, trust_env=False, timeout=30)
        self.api = self._open.enter_context(client)
        self.service = self.site.service
        return self

    def close(self):
        self._open.close()

    def config(self, device, people=(), at=0, *, walks=None, **settings):
        """Those people pass its one camera, each 5 s after the last, from `at` seconds after 9."""
        video = self.folder / f"{device}-{at}.mkv"
        if not video.exists():
            film(video, *walks or [Walk(one, 1 + 50 * turn) for turn, one in enumerate(people)])
        camera = {"source": str(video), "detections": video.with_suffix(".txt"), "lines": GATE}
        camera["start"] = datetime.fromtimestamp(NINE + at, timezone.utc)
        usual = {"id": device, "bundle": self.bundle.folder, "engine": "cpu", "threads": 1}
        usual |= {"site": self.name, "site_mqtt": self.broker.url, "cameras": {"cam": camera}}
        usual |= {"state": self.folder / device, "events": self.folder / f"{device}.jsonl"}
        return DeviceConfig(**{k: v for k, v in (usual | settings).items() if v is not None})

    def run(self, *args, **settings):
        """Run a device until its film ends."""
        with DeviceApp(self.config(*args, **settings)) as app:
            app.run()

    def run_alone(self, *args, **settings):
        self.run(*args, site=None, site_mqtt=None, **settings)

    @contextmanager
    def staying(self, *args, **settings):
        """Run a device, which stays after its film."""
        config = self.config(*args, stay=True, **settings)
        with DeviceApp(config) as app, ThreadPoolExecutor(1) as pool:
            run = pool.submit(app.run)
            try:
                wait_until(lambda: app.pipeline.has_ended or run.done())
                app.member.uplink.catch_up(10)
                yield app
            finally:
                app.stop()
            run.result()

    def counts(self):
        self.service.review(settles=True)
        report = self.service.report()
        crossings = sum(line.crossed_in + line.crossed_out for line in report.lines)
        return report.people, crossings

    def events(self, of, kind):
        lines = (self.folder / f"{of}.jsonl").read_text().splitlines()
        return [own for own in map(json.loads, lines) if own["event"] == kind]

    def holds(self, content, *names):
        patterns = [pattern for name in names for pattern in (f"{name}*", f"{name}/**/*")]
        return any(content in contents_of(self.folder.glob(pattern)) for pattern in patterns)


@pytest.fixture
def new_shop(tmp_path, mosquitto, bundle, monkeypatch, quick_retries):
    monkeypatch.setattr("fedprompt.edge_runtime.membership.uplink.HEARTBEAT_S", 0.5)
    with ExitStack() as stack:

        def new(name="shop"):
            stack.callback((shop := Shop(tmp_path, mosquitto, bundle, name)).close)
            return shop

        yield new


@pytest.fixture
def shop(new_shop):
    return new_shop().open()
