"""Sources on the network, through the whole device."""

import json
import signal
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.video.sources.opening import open_source
from fedprompt.edge_runtime.video.sources.origin import Origin
from tests.support.detectors import fixed_detector
from tests.support.rtsp import RtspServer
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until
from tests.support.web import Certificates, WebServer, behind_login


class Stand(Walk):
    """So that a fixed box shows the same person, whichever frames a live run takes crops from."""

    def corner(self, frame):
        return 48, 8


@pytest.fixture
def server(tmp_path):
    film(tmp_path / "a.mkv", Stand(0, 1))
    return RtspServer(tmp_path, tmp_path / "a.mkv")


def test_a_slow_reader_loses_the_oldest_frames(server):
    wake = threading.Event()
    with server, open_source(Origin(name="a", place=server.url), wake, Supervisor()) as source:
        first = wait_until(source.next_frame)
        for _ in range(17):
            wake.clear()
            assert wake.wait(30)
        assert source.next_frame().number >= first.number + 5


def test_a_stream_is_taken_up_again_after_its_server_restarts(server, programs, bundle, tmp_path):
    rows = np.zeros((1, 100, 5))
    rows[0, 0] = 0.2, 0.25, 0.1, 0.4, 0.9
    fixed_detector(tmp_path / "detector.onnx", {"people": rows})
    path = tmp_path / "events.jsonl"
    url = server.url.replace("//", "//me:secret@")
    flags = ["--bundle", bundle.folder, "--source", url, "--events", path]
    running = programs.start("edge_runtime", "run", *flags)
    running.wait_for("gives no video")
    for count in (1, 2):
        with server:
            wait_until(lambda n=count: path.exists() and path.read_text().count("identified") == n)
        wait_until(lambda n=count: path.read_text().count("disconnected") == n)
    running.process.send_signal(signal.SIGINT)
    assert "secret" not in running.finish(130)
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert [e["event"] for e in events] == ["connected", "identified", "left", "disconnected"] * 2
    assert {e["person"] for e in events if "person" in e} == {1}


def test_a_recording_behind_https_ends_the_run_and_keeps_its_own_time(command, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    film(Path("a.mkv"), Walk(0, 11))
    certificates = Certificates(Path("own"))
    start = datetime(2025, 3, 1, 8, tzinfo=timezone.utc)
    routes = {"/a.mkv": behind_login("me:secret#1", Path("a.mkv").read_bytes())}
    with WebServer(routes, certificates) as web:
        url = web.url.replace("//", "//me:secret#1@")
        output = command(
            f"edge_runtime run --engine cpu --source {url}/a.mkv --detections a.txt",
            *("--camera-certificate", certificates.own, "--start", start.isoformat()),
        )
    identified, left = map(json.loads, output.splitlines())
    assert (identified["event"], left["event"]) == ("identified", "left")
    assert (left["frame"], left["seconds"]) == (26, 2.5)
    recorded = datetime.fromisoformat(identified["time"].replace("Z", "+00:00"))
    assert recorded == start + timedelta(seconds=identified["seconds"])
