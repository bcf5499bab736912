"""The command and the config of the site's systemd unit, without systemd, and on loopback."""

import re
import ssl
from pathlib import Path

import httpx
import pytest

from fedprompt.broker.provisioning.folder import provision
from fedprompt.broker.transport.embedded import free_port
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.web.operators import Operators
from tests.manual.pages import ROOT
from tests.support.brokers import Capture, Mosquitto
from tests.support.waiting import wait_until

EXAMPLES = ROOT / "examples" / "systemd"
LOGIN = {"name": "ana", "password": "four quite random words"}


@pytest.mark.real
def test_a_site_on_its_own_broker_serves_operators_and_home_assistant(programs, tmp_path):
    out, broker, port = tmp_path / "credentials", Mosquitto(tmp_path), free_port()
    own_broker = {"site_hosts": [LOOPBACK], "own_broker": True, "site_port": broker.address.port}
    roster = provision(out, hosts=["hub.invalid"], site="shop", home_assistant=True, **own_broker)
    broker.use(out / "broker-shop" / "mosquitto.conf")

    def moved(text):
        for there, here in {
            "/opt/fedprompt/.venv/bin/": "",
            "/etc/fedprompt/site.toml": str(tmp_path / "site.toml"),
            "/etc/fedprompt/site": str(out / "site-shop"),
            "/var/lib": str(tmp_path),
            "mqtts://box1.local": roster.url_of("shop"),
            "0.0.0.0:8443": f"{LOOPBACK}:{port}",
        }.items():
            text = text.replace(there, here)
        return text

    config = moved((EXAMPLES / "site.toml").read_text())
    assert "0.0.0.0" not in config and "mqtts://box1" not in config
    Path(tmp_path, "site.toml").write_text(config)
    unit = moved((EXAMPLES / "fedprompt-site.service").read_text())
    Operators(tmp_path / "fedprompt-site").add(*LOGIN.values(), "admin")
    screen = Address(port=broker.address.port, tls=True).opened_by(
        Holder(fleet="default", device="home-assistant"), out / "home-assistant-shop"
    )
    trust = ssl.create_default_context(cafile=out / "site-shop" / "ca.crt")
    topics = SiteTopics("shop")
    with (
        broker,
        Capture(screen) as capture,
        httpx.Client(base_url=f"https://{LOOPBACK}:{port}", verify=trust, trust_env=False) as web,
    ):
        site = programs.start(*re.search(r"ExecStart=(.*)", unit)[1].split())
        site.wait_for("API: ")
        assert web.get("/v1/report").status_code == 401
        token = web.post("/v1/session", json=LOGIN).json()["token"]
        web.headers["Authorization"] = f"Bearer {token}"
        assert web.get("/v1/report").json()["people"] == 0
        wait_until(lambda: capture.on(topics.discovery("site")))
        wait_until(lambda: capture.on(topics.public("availability"))[-1:] == [b"online"])
        site.process.terminate()
        site.finish(143)
        wait_until(lambda: capture.on(topics.public("availability"))[-1] == b"offline")
    for name in (".", "gallery.sqlite", "events.jsonl"):
        assert not (tmp_path / "fedprompt-site" / name).stat().st_mode & 0o077
