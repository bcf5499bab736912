"""Connections to several nodes, to a name, and to a broker with the quotas of AWS IoT."""

import socket
from contextlib import ExitStack

import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime.event_outputs import EventOutputs
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.link import Link
from fedprompt.site.delivery.destinations import parse_destination
from tests.support.aws_limits import AwsLimits
from tests.support.brokers import Capture
from tests.support.fleet import aggregator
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


def test_a_burst_and_a_long_topic_breach_no_limit(mosquitto, capture):
    with AwsLimits(mosquitto.address) as proxy:
        with Capture(Address.parse(f"{proxy.url}?limits=aws-iot")) as paced:
            paced.link.publish("x" * 257, b"hello")
            for _ in range(110):
                paced.link.publish("paced", b"hello")
            wait_until(lambda: len(capture.on("paced")) == 110)
        assert not proxy.breaches
        publish = b"\x30\x03\x00\x01x"  # unpaced, the same burst would lose ten
        assert proxy.filter_for_connection()(UP, publish * 110) == publish * 100


def test_a_round_keeps_within_the_limits_under_pinned_client_ids(
    bundle, device, embedder, mosquitto, state
):
    with AwsLimits(mosquitto.address, client_ids=["hub", "door"]) as proxy:
        url = f"{proxy.url}?limits=aws-iot&client_id="
        hub = Address.parse(f"{url}hub")
        with aggregator(bundle, state, hub, rounds=1), device(mqtt=f"{url}door") as running:
            assert running.wait(PATIENCE_S)
    assert embedder.round == 1
    assert not proxy.breaches


def test_events_on_the_fleets_broker_have_a_client_id_of_their_own(mosquitto, capture):
    with AwsLimits(mosquitto.address, client_ids=["door*"]) as proxy:
        url = parse_destination(f"{proxy.url}/events")
        fleet_broker = f"{proxy.url}?limits=aws-iot&client_id=door"
        holder = Holder(fleet="default", device="door")
        publisher = EventOutputs([url], holder, fleet_broker=fleet_broker)._receivers[url](False)
        publisher.keep_connected()
        publisher.close()
    assert list(proxy.connected_at) == ["door-events1"]


def test_names_that_make_too_long_a_topic_are_refused_before_connecting(device):
    with pytest.raises(FedPromptError, match="aws-iot allows 256"):
        device(mqtt=f"mqtt://{LOOPBACK}?limits=aws-iot", fleet="é" * 20, id="é" * 20)
