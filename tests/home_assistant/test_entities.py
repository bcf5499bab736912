"""What a site tells Home Assistant, and what the real one makes of it."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import pytest

from fedprompt.broker.provisioning.folder import provision, site_folder
from fedprompt.core.workers import Supervisor
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.connection import new_client
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.health import CameraHealth
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.site.home_assistant import REPEAT_S, HomeAssistant, last_will
from tests.reports.site import Site
from tests.support.brokers import Capture, Mosquitto
from tests.support.installs import UV, run
from tests.support.waiting import wait_until

SITE, ODD = "Café #1", "yard/+ {{ é }}"
TOPICS = SiteTopics(SITE)
PACKAGES = ["homeassistant==2026.12.4", "paho-mqtt==2.1.0", "aiohasupervisor==0.11.0"]


@pytest.fixture
def site(tmp_path):
    """Two people are there now, one of them on both cameras. A third left ten minutes ago."""
    hours_to_noon = 12 - datetime.now(timezone.utc).hour  # so that none of it was yesterday
    site, now = Site(tmp_path, f"Etc/GMT{-hours_to_noon:+d}"), time.time()
    site.see("left", "door", now - 630, 30, ("stay", "till", 0, 30), ("in", "gate", 1, 0))
    site.see("secret-id", "door", now - 20, 18, ("stay", "till", 2, 10), ("in", "gate", 1, 0))
    site.see("secret-id", ODD, now - 20, 18, ("out", ODD, 1, 0))
    site.see("waiting", "door", now - 300, 290, ("stay", "till", 0, 50))
    site.service.change(site.number("secret-id"), {"name": "Anastasia"})
    return site


@pytest.fixture
def cameras():
    return {
        "door": CameraHealth(name="door", connected=True, fps=9.8, dropped=0),
        ODD: CameraHealth(name=ODD, connected=True, fps=5, dropped=0, finds_nobody=True),
    }


def test_counts_are_sent_when_they_change_and_repeated_with_no_identity(site, cameras):
    sent = []
    worker = HomeAssistant(TOPICS, lambda *own: sent.append(own), site.service, lambda: cameras)

    def update(now):
        sent.clear()
        worker.update(now)
        public = {topic.removeprefix(TOPICS.public("")): payload for topic, payload in sent}
        return {kind: json.loads(own)["value"] for kind, own in public.items() if b'"value"' in own}

    first = update(0)
    assert first.items() >= {
        ("occupancy", 2),
        ("people", 3),
        ("cameras/door/zones/till/occupancy", 1),
        ("cameras/door/zones/till/visits", 3),
        ("cameras/door/lines/gate/in", 2),
        ("cameras/door/connected", True),
    }
    assert not any(word in payload for _, payload in sent for word in (b"Anastasia", b"secret-id"))
    everything = len(sent)
    assert update(1) == {} and sent == []

    del cameras["door"]  # its device is cut off
    site.see("new", ODD, time.time() - 5, 5)
    assert update(2) == {
        "occupancy": 3,
        "cameras/door/connected": False,
        "cameras/door/finds-nobody": None,
        "cameras/door/frame-rate": None,
    }
    assert update(REPEAT_S)["people"] == 4 and len(sent) == everything
    worker.repeat_soon()
    assert update(REPEAT_S + 1).keys() == first.keys()


@pytest.fixture
def home_assistants_python(tmp_path):
    if given := os.environ.get("FEDPROMPT_HOME_ASSISTANT"):  # a venv that is kept, to save time
        return Path(given, "bin", "python")
    if not (python := shutil.which("python3.14")):
        pytest.skip("needs Python 3.14")
    run(UV, "venv", "--python", python, venv := tmp_path / "venv", cwd=tmp_path)
    run(UV, "pip", "install", "--python", venv, *PACKAGES, cwd=tmp_path)
    return venv / "bin" / "python"


@pytest.mark.real
def test_home_assistant_itself_finds_the_site(home_assistants_python, site, cameras, tmp_path):
    out, broker = tmp_path / "credentials", Mosquitto(tmp_path)
    port = broker.address.port
    provision(out, hosts=[LOOPBACK], listen=LOOPBACK, port=port, site=SITE, home_assistant=True)
    broker.use(out / "broker" / "mosquitto.conf")
    holder = Holder(fleet="default", device=None, site=SITE)
    address = Address(port=port, tls=True).opened_by(holder, site_folder(out, SITE))
    script, login = Path(__file__).with_name("core.py"), site_folder(out, SITE, "home-assistant")
    with broker, ExitStack() as stack:
        link = stack.enter_context(Link(address, [TOPICS.from_devices], last_will(TOPICS)))
        wait_until(lambda: link.connected)
        publish = partial(link.publish, retain=True)
        worker = HomeAssistant(TOPICS, publish, site.service, lambda: cameras)
        worker.update(time.monotonic())  # before Home Assistant starts
        process = subprocess.Popen(
            [home_assistants_python, "-I", script, tmp_path, str(port), login],
            env=os.environ | {"TMPDIR": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)

        def shown(key="state"):
            print(file=process.stdin, flush=True)
            entities, complaints = json.loads(process.stdout.readline())
            assert complaints == []
            return {own["name"].removeprefix(f"{SITE} "): own[key] for own in entities}

        expected = {
            "Occupancy": "2",
            "People today": "3",
            "Visits today": "3",
            "Median dwell today": "30.0",
            "door Connected": "on",
            "door Finds nobody": "off",
            "door Frame rate": "10",
            "door till occupancy": "1",
            "door till visits today": "3",
            "door till median dwell today": "30.0",
            "door gate in today": "2",
            "door gate out today": "0",
            f"{ODD} Connected": "on",
            f"{ODD} Finds nobody": "on",
            f"{ODD} Frame rate": "5",
            f"{ODD} {ODD} in today": "0",
            f"{ODD} {ODD} out today": "1",
        }
        wait_until(lambda: shown() == expected)
        assert shown("id")["Occupancy"] == "sensor.cafe_1_occupancy"
        assert shown("via")["door Connected"] == SITE
        assert "T00:00:00" in shown("last_reset")["People today"]

        del cameras["door"]
        with worker.running(Supervisor()):
            wait_until(lambda: shown()["door Connected"] == "off")
            wait_until(lambda: shown()["door Frame rate"] == "unknown")
            wait_until(lambda: shown()["door Finds nobody"] == "unknown")
        wait_until(lambda: set(shown().values()) == {"unavailable"})


def test_the_broker_keeps_offline_for_a_site_that_it_has_lost(mosquitto):
    will = last_will(TOPICS)
    with Link(mosquitto.address, ["a"], will) as link, Capture(mosquitto.address) as capture:
        wait_until(lambda: link.connected)
        link._connection._client.socket().shutdown(socket.SHUT_RDWR)
        wait_until(lambda: capture.on(will.topic))
    kept = []
    late = new_client(mosquitto.address, "late")
    late.on_message = lambda _, __, message: kept.append(message.payload)
    late.connect(LOOPBACK, mosquitto.address.port)
    late.subscribe(will.topic)
    wait_until(lambda: late.loop(0.1) == 0 and kept == [b"offline"])
    late.disconnect()
