"""Two real sites and three real devices, with what `provision` wrote, over TLS."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fedprompt.broker.provisioning.folder import provision
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.topics import Topics
from tests.security.test_site_rights import addresses
from tests.sites.conftest import Shop
from tests.support.brokers import Capture, Mosquitto
from tests.support.waiting import wait_until

NAME = "Anastasia"


@pytest.mark.real
@pytest.mark.usefixtures("quick_retries")
def test_nothing_of_a_person_leaves_their_shop_and_a_shop_outlasts_the_hub(bundle, tmp_path):
    (tmp_path / "box").mkdir()
    out, hub, box = tmp_path / "credentials", Mosquitto(tmp_path), Mosquitto(tmp_path / "box")
    provision(out, hosts=[LOOPBACK], listen=LOOPBACK, port=hub.address.port, home_assistant=True)
    own_broker = {"site_hosts": [LOOPBACK], "own_broker": True, "site_port": box.address.port}
    provision(out, site="south", add=["door", "till"], **own_broker)
    roster = provision(out, site="north", add=["gate"])
    hub.use(out / "broker/mosquitto.conf")
    box.use(out / "broker-south/mosquitto.conf")

    def login(device):
        return {"mqtt": roster.url, "no_tune": True, "credentials": out / f"device-{device}"}

    def opened(name):
        shop = Shop(tmp_path, SimpleNamespace(url=roster.url_of(name)), bundle, name)
        stack.callback(shop.close)
        return shop.open(credentials=out / f"site-{name}")

    def listening(broker, *names):
        clients = addresses(out, broker.address.port)
        return {name: stack.enter_context(Capture(clients[name])) for name in names}

    with hub, box, ExitStack() as stack:
        at_hub = listening(hub, "aggregator", "home-assistant", "site-south", "device-door")
        at_box = listening(box, "aggregator", "home-assistant", "site-north", "device-gate")
        south, north = opened("south"), opened("north")
        south.run("door", [0, 1], **login("door"))
        assert south.api.patch("/v1/people/1", json={"name": NAME}).is_success
        with north.staying("gate", [0, 2, 3], **login("gate")):  # one of whom was in the south
            wait_until(lambda: at_hub["aggregator"].on(Topics().status("gate")))
            assert north.counts() == (3, 3)
            ids = [
                {own["fleet_id"] for own in s.api.get("/v1/people").json()} for s in (south, north)
            ]
        wait_until(lambda: at_hub["home-assistant"].messages)

        hub.stop()
        with south.staying("till", [0, 1], at=20, **login("till")):
            assert south.counts() == (2, 4)
            wait_until(lambda: south.holds(NAME.encode(), "till"))

    assert not ids[0] & ids[1]
    assert not north.holds(NAME.encode(), "north", "gate")
    assert not any(north.holds(own.encode(), "north", "gate") for own in ids[0])
    assert not any(capture.messages for capture in at_box.values())
    heard = [message for capture in at_hub.values() for message in capture.messages]
    assert not [
        own.topic for own in heard if "/sites/" in own.topic and "/public/" not in own.topic
    ]
    for secret in (NAME, *ids[0], *ids[1]):
        assert not any(secret.encode() in own.payload for own in heard)
