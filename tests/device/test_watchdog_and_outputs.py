"""A pipeline that hangs, with our own socket in the place of systemd's, and outputs that fail."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import watchdog
from fedprompt.edge_runtime.job_queue import JobQueue, under_way
from fedprompt.edge_runtime.video.pipeline import Pipeline
from tests.support.scenes import Walk, film
from tests.support.waiting import PATIENCE_S, wait_until


@pytest.fixture
def systemd(monkeypatch):
    with (
        tempfile.TemporaryDirectory() as folder,  # tmp_path is too long for a socket
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listening,
    ):
        listening.bind(f"{folder}/notify")
        listening.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", f"{folder}/notify")
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
        yield listening


@pytest.fixture
def camera(tmp_path):
    film(tmp_path / "a.mkv", Walk(0, 1))
    table = {"source": str(tmp_path / "a.mkv"), "detections": tmp_path / "a.txt"}
    return {"cameras": {"door": table}, "stay": True}


def heard_within(listening, seconds):
    listening.settimeout(seconds)
    try:
        return listening.recv(99)
    except TimeoutError:
        return None


def test_the_pings_stop_while_the_pipeline_hangs(
    device_app, camera, systemd, monkeypatch, quick_retries
):
    released, step = threading.Event(), Pipeline.step
    monkeypatch.setattr(Pipeline, "step", lambda own: released.wait(PATIENCE_S) and step(own))
    with device_app(**camera) as (app, client):
        try:
            assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
            (problem,) = wait_until(app.problems)
            assert "has hung" in problem and "test_watchdog" in problem
            assert client.get("/v1/health").status_code == 503
            while heard_within(systemd, 0.01):
                pass
            assert heard_within(systemd, 0.5) is None
        finally:
            released.set()
        assert heard_within(systemd, PATIENCE_S) == b"WATCHDOG=1"
        wait_until(lambda: not app.problems())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("key", ["mot_out", "video_out"])
def test_a_full_disk_under_an_output_shows_and_stops_no_camera(device_app, camera, tmp_path, key):
    (tmp_path / "full.mp4").symlink_to("/dev/full")
    camera["cameras"]["door"][key] = tmp_path / "full.mp4"
    with (
        pytest.raises(Exception, match="The results are incomplete"),
        device_app(**camera, events=tmp_path / "events") as (_, client),
    ):
        wait_until(lambda: "No space left" in client.get("/v1/health").text)
        wait_until(lambda: '"left"' in (tmp_path / "events").read_text())


@pytest.mark.parametrize("is_repairing", [False, True])
def test_a_job_that_hangs_beside_the_steps_counts_unless_the_gallery_is_rescued(
    monkeypatch, is_repairing
):
    monkeypatch.setattr(watchdog, "HUNG_AFTER_S", 0.05)
    dog, supervisor = watchdog.Watchdog(lambda: is_repairing), Supervisor()
    jobs, release = JobQueue("jobs"), threading.Event()

    def problems_after_a_step():
        with dog.watching():
            pass
        with (worker := supervisor.worker("watchdog")).attempt():
            dog._check(worker)
        return supervisor.problems()

    jobs.add(release.wait)
    wait_until(lambda: any(time.monotonic() - at > 0.05 for at in under_way.values()))
    assert ("has hung" in str(problems_after_a_step())) != is_repairing
    release.set()
    jobs.close()
    assert not problems_after_a_step()


def test_in_a_container_a_device_that_hangs_exits():
    script = """
import time
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import watchdog
watchdog.HUNG_AFTER_S = 0.2
dog = watchdog.Watchdog()
with dog.running(Supervisor()), dog.watching():
    time.sleep(50)
"""
    environment = os.environ | {watchdog.EXIT_VARIABLE: "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 1 and b"Timeout" in done.stderr
