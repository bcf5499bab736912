"""What the aggregator shows of a device's cameras, workers, disk and gallery."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedprompt.broker.monitoring.metrics import metrics_of
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.broker.transport.embedded import free_port
from fedprompt.edge_runtime.crops.reembedding import Reembedder
from fedprompt.protocol.mqtt.health import MAX_LISTED, CameraHealth, Health
from fedprompt.protocol.mqtt.messages import Status, decode_message
from tests.manual.pages import ROOT
from tests.support.brokers import Capture
from tests.support.detectors import spot_detector
from tests.support.faults import failing
from tests.support.fleet import TOPICS, aggregator
from tests.support.scenes import PEOPLE
from tests.support.waiting import wait_until

ALERTS = ROOT / "examples" / "prometheus"
ONLINE = {"presence": "online", "instance": "1", "fingerprint": "1", "tunes": False}


def samples_of(snapshot):
    families = text_string_to_metric_families(metrics_of(snapshot).decode())
    return {(own.name, *own.labels.values()): own.value for f in families for own in f.samples}


def test_a_dead_camera_and_a_gallery_that_is_behind_show_and_nobody_does(
    device_app, bundle, mosquitto, tmp_path, command, quick_retries
):
    def view():
        return next(iter(read_snapshot(tmp_path / "hub").devices), None)

    settings = {
        "cameras": {"yard": {"source": f"rtsp://127.0.0.1:{free_port()}/live"}},
        "detector": spot_detector(tmp_path / "spots.onnx"),
        "mqtt": mosquitto.url,
        "no_tune": True,
    }
    with ExitStack() as stack:
        heard = stack.enter_context(Capture(mosquitto.address))
        app, _ = stack.enter_context(device_app(**settings))
        ana = app.gallery.enrol("Anastasia", PEOPLE[0])
        with failing(Reembedder, "_embed_some"):
            stack.enter_context(aggregator(bundle, tmp_path / "hub", mosquitto.address))
            wait_until(lambda: view() and view().serves == 0)
            wait_until(lambda: "gallery reindexing" in view().health.failed_workers)
            samples = samples_of(read_snapshot(tmp_path / "hub"))
            shown = command("fedprompt status --state hub")
        wait_until(lambda: view().health.gallery == 0)

    assert samples["fedprompt_camera_connected", "yard", "door"] == 0
    assert samples["fedprompt_device_serving_round", "door"] == 0
    assert samples["fedprompt_device_gallery_round", "door"] == -1
    assert samples["fedprompt_device_failed_workers", "door"] == 2
    assert samples["fedprompt_device_disk_free_bytes", "door"] > 0
    assert re.search(r"door +yard +DISCONNECTED +0\.0 +0", shown)
    assert re.search(r"door +bare +[\d,.]+ GB +gallery reindexing, source yard", shown)
    sent = b"".join(heard.on(TOPICS.status("door"))).decode()
    assert "yard" in sent and ana.name not in sent and ana.fleet_id not in sent


def test_a_heartbeat_too_large_for_the_aggregator_keeps_the_cameras_that_are_down():
    names = [f"{number:02}" + '"' * 62 for number in range(MAX_LISTED)]
    cameras = [
        CameraHealth(name=name, connected=name != names[-1], fps=9.5, dropped=0) for name in names
    ]
    status = Status(**ONLINE, health=Health(cameras=cameras, failed_workers=names))
    heard = decode_message(Status, status.within_limit().encode()).health
    assert 1 < len(heard.cameras) < MAX_LISTED
    assert [camera.name for camera in heard.cameras if camera.is_down] == names[-1:]


@pytest.mark.parametrize("more", [{}, {"health": {"cameras": "of a later release"}}])
def test_a_device_of_another_release_keeps_its_place(more):
    sent = json.dumps({"format_version": 1, **ONLINE, **more}).encode()
    assert decode_message(Status, sent) == Status(**ONLINE)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_each_alert_fires_on_its_fault_alone():
    subprocess.run(["promtool", "test", "rules", ALERTS / "alerts-test.yml"], check=True)
