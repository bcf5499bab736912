"""What each member of a fleet with two sites can see and say, on a real Mosquitto."""

import json
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.broker.provisioning.folder import provision
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.topics import SiteTopics, Topics, folder_name
from tests.support.brokers import Capture, Mosquitto
from tests.support.waiting import wait_until

ODD = "north/+ #é"
FLEET, SHOP, NORTH = Topics(), SiteTopics("shop"), SiteTopics(ODD)
HOMES = {"door": SHOP, "till": SHOP, "gate": NORTH}


def routes_of(site):
    """Each topic of a site, with who alone may write it, and who alone may read it."""
    service, devices = folder_name(site.site, "site"), [d for d in HOMES if HOMES[d] is site]
    screens = {folder_name(site.site, "home-assistant"), "home-assistant"}
    routes = {
        site.to_all("a"): (service, set(map(folder_name, devices))),
        site.public("a/b"): (service, screens),
        site.discovery("a"): (service, screens),
    }
    for device in devices:
        routes[site.up(device, "a/b")] = folder_name(device), {service}
        routes[site.down(device, "a")] = service, {folder_name(device)}
    return routes


LEARNING = {FLEET.prompts: ("aggregator", set(map(folder_name, HOMES)))} | {
    FLEET.update(device): (folder_name(device), {"aggregator"}) for device in HOMES
}
EVENTS = {f"events/{device}": (folder_name(device), {"listener"}) for device in HOMES} | {
    "events/shop": ("site-shop", {"listener"})
}
ALL = LEARNING | EVENTS | routes_of(SHOP) | routes_of(NORTH)
NOBODYS = [
    SHOP.up("gate", "a"),
    "homeassistant/sensor/a/config",
    "fedprompt/default/sightings/door",
]


@pytest.fixture
def fleet(tmp_path):
    out, hub = tmp_path / "credentials", Mosquitto(tmp_path)
    place = {"hosts": [LOOPBACK], "listen": LOOPBACK, "port": hub.address.port}
    provision(out, **place, events="events/{device}", home_assistant=True)
    provision(out, site="shop", add=["door", "till", "gate"], home_assistant=True)
    provision(out, site=ODD, add=["gate"], home_assistant=True)  # which moves it
    return out, hub


def addresses(out, port):
    """Of every client that has a folder, by that folder's name."""
    return {
        file.parent.name: Address(port=port, tls=True).opened_by(
            Holder.model_validate_json(file.read_bytes()), file.parent
        )
        for file in out.glob("*/holder.json")
    }


def crossings(broker, configuration, clients, expected):
    """All listen to everything, and say their name on every topic. Give what got through."""
    broker.use(configuration)
    with broker, ExitStack() as stack:
        captures = {name: stack.enter_context(Capture(own)) for name, own in clients.items()}

        def heard():
            return {
                (message.payload.decode(), message.topic, name)
                for name, capture in captures.items()
                for message in list(capture.messages)
            }

        for name, capture in captures.items():
            for topic in (*ALL, *NOBODYS):
                capture.link.publish(topic, name.encode())
        wait_until(lambda: not any(capture.link.backlog for capture in captures.values()))
        wait_until(lambda: heard() >= expected)
        for capture in captures.values():  # its receipt comes behind all that the broker passed on
            capture.link.publish("nowhere", b"")
        wait_until(lambda: not any(capture.link.backlog for capture in captures.values()))
    return heard()


def allowed(routes, without=()):
    return {
        (writer, topic, reader)
        for topic, (writer, readers) in routes.items()
        for reader in readers
        if not {writer, reader} & set(without)
    }


def test_a_site_sees_its_own_devices_alone_and_learning_is_fleet_wide(fleet):
    out, hub = fleet
    clients = addresses(out, hub.address.port)
    assert len(clients) == 10
    assert crossings(hub, out / "broker/mosquitto.conf", clients, allowed(ALL)) == allowed(ALL)


def test_a_site_with_its_own_broker_has_its_rights_there_and_none_at_the_hub(fleet, tmp_path):
    out, hub = fleet
    (tmp_path / "box").mkdir()
    own = Mosquitto(tmp_path / "box")
    provision(out, site="shop", site_hosts=[LOOPBACK], own_broker=True, site_port=own.address.port)
    expected = allowed(routes_of(SHOP) | EVENTS, without=["home-assistant", "device-gate"])
    clients = addresses(out, own.address.port)
    assert crossings(own, out / "broker-shop/mosquitto.conf", clients, expected) == expected
    expected = allowed(LEARNING | EVENTS | routes_of(NORTH), without=["site-shop"])
    clients = addresses(out, hub.address.port)
    assert crossings(hub, out / "broker/mosquitto.conf", clients, expected) == expected


def test_revoking_shuts_out_a_site_its_old_key_and_a_device(fleet):
    out, _ = fleet
    before = provision(out, site="shop", site_hosts=["box"], own_broker=True)
    after = provision(out, revoke_sites=["shop", ODD], site="shop", revoke=["till"])
    assert after.sites.keys() == {"shop"} and after.sites["shop"].devices == ("door",)
    acls = "".join(path.read_text() for path in out.glob("broker*/acl"))
    gone = [site.service for site in before.sites.values()]
    assert not any(login in acls for login in (*gone, before.devices["till"]))
    assert after.sites["shop"].service in acls and before.devices["gate"] in acls
    provision(out, revoke_sites=["shop"], home_assistant=False, no_events=True)
    folders = {path.name for path in out.iterdir() if path.is_dir()}
    assert folders == {"aggregator", "authority", "broker", "device-door", "device-gate"}


def test_a_device_keeps_its_key_when_it_joins_a_site_and_a_wrong_site_is_named(tmp_path):
    def read(folder, **who):
        holder = Holder(fleet="default", **who)
        return Address(tls=True).opened_by(holder, out / folder)

    provision(out := tmp_path / "out", hosts=["hub"], add=["door"])
    key = (out / "device-door/client.key").read_bytes()
    assert "site" not in (out / "device-door/holder.json").read_text()  # as 0.2 reads it
    read("device-door", device="door", site="shop")
    provision(out, site="shop", add=["door"])
    assert (out / "device-door/client.key").read_bytes() == key
    read("device-door", device="door")
    read("site-shop", device=None, site="shop")
    for folder, who, message in (
        ("device-door", {"device": "door", "site": "shpo"}, "is for --id 'door' at --site 'shop'"),
        ("site-shop", {"device": None}, "this is the aggregator"),
        ("aggregator", {"device": None, "site": "shop"}, "this is the site 'shop'"),
    ):
        with pytest.raises(FedPromptError, match=message):
            read(folder, **who)


def test_the_command_prints_how_to_start_a_site_and_keeps_its_consoles_key(command):
    flags = "--host hub --site shop --site-host box1 --own-broker --device door --home-assistant"
    said = command(f"fedprompt provision {flags}")
    assert "site --name shop --mqtt mqtts://box1:8883 --credentials credentials/site-shop" in said
    assert "--site shop --site-mqtt mqtts://box1:8883" in said
    key = Path("credentials/site-shop/console.key").read_bytes()
    site = json.loads(command("fedprompt provision --device yard --json"))["sites"]["shop"]
    assert site["devices"] == ["door"] and Path(site["tls_key"]).read_bytes() == key
    command("fedprompt provision --site shop --site-host 192.0.2.1")
    assert Path(site["tls_key"]).read_bytes() != key
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(site["tls_cert"], site["tls_key"])
    for flags, message in {
        "--own-broker": "need --site NAME",
        "--site new --own-broker": "Give --site-host",
        "--site new --site-port 1": "Add --own-broker",
        "--site Shop": "letter case",
        "--revoke-site shp": "Did you mean 'shop'",
        "--events fedprompt/default/sites/shop/public/events": "the fleet's own",
        "--events homeassistant/events": "Home Assistant's",
    }.items():
        assert message in command(f"fedprompt provision {flags}", status=1)
