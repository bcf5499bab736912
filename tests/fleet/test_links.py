"""Connections to several nodes, to a name, and under a given client id."""

import socket
from contextlib import ExitStack, closing

from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.link import Link
from fedprompt.site.delivery.destinations import parse_destination
from fedprompt.site.delivery.outputs import EventOutputs
from tests.support.narrow_link import UP, NarrowLink
from tests.support.waiting import PATIENCE_S, wait_until

FAST = 1e9  # bytes a second


def passes(link, capture, topic):
    link.publish(topic, b"hello")
    return capture.on(topic)


def test_a_link_moves_to_whichever_node_is_left(mosquitto, capture):
    with ExitStack() as stack:
        nodes = [stack.enter_context(NarrowLink(mosquitto.address, FAST)) for _ in range(3)]
        link = stack.enter_context(Link(Address.parse(",".join(n.url for n in nodes)), ["x"]))
        while nodes:
            wait_until(lambda: passes(link, capture, f"with {len(nodes)}"))
            (used,) = [node for node in nodes if node.carried]
            nodes.remove(used)
            used.cut(PATIENCE_S)


def test_a_link_follows_its_brokers_name(mosquitto, capture, monkeypatch):
    resolve = socket.getaddrinfo
    with NarrowLink(mosquitto.address, FAST) as old, NarrowLink(mosquitto.address, FAST) as new:
        named = [old]

        def look_up(host, port, *more, **options):
            port = named[0].address.port if host == "localhost" else port
            return resolve(LOOPBACK, port, *more, **options)

        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        with Link(Address("localhost", old.address.port), ["x"]) as link:
            wait_until(lambda: passes(link, capture, "before"))
            named[0] = new
            old.cut(PATIENCE_S)
            wait_until(lambda: passes(link, capture, "after"))
        assert new.carried[UP]


def test_what_a_broken_connection_had_queued_is_not_sent_later(mosquitto, capture):
    with NarrowLink(mosquitto.address, FAST) as relay, Link(relay.address, ["x"]) as link:
        wait_until(lambda: link.connected)
        relay.stall(PATIENCE_S)
        link.publish("stale", b"hello")
        relay.cut(0)
        wait_until(lambda: passes(link, capture, "fresh"))
    assert not capture.on("stale")


def test_events_on_the_fleets_broker_have_a_client_id_of_their_own(mosquitto):
    url = parse_destination(f"{mosquitto.url}/events")
    holder = Holder(fleet="default", device="door")
    outputs = EventOutputs([url], holder, fleet_broker=f"{mosquitto.url}?client_id=door")
    with closing(outputs._receivers[url](False)) as publisher:
        publisher.keep_connected()
        assert publisher._client._client_id == b"door-events1"
