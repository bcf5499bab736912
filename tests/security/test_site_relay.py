"""How far a site's requests reach into a device, and a device's calls into the site."""

import threading

import pytest

from fedprompt import FedPromptError
from fedprompt.protocol.mqtt import exchange
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.exchange import Exchange
from fedprompt.protocol.mqtt.link import Message
from fedprompt.protocol.mqtt.topics import SiteTopics
from tests.sites.conftest import new_shop, shop
from tests.support.waiting import wait_until

__all__ = ["new_shop", "shop"]


def test_a_cameras_path_leads_to_no_other_route_of_its_device(shop):
    with shop.staying("door", [0]):
        assert shop.api.get("/v1/cameras/door/cam/view").is_success
        for method in ("GET", "DELETE"):
            answer = shop.api.request(method, "/v1/cameras/door/%2E%2E/people/1")
            assert "cameras and pictures alone" in answer.text


def test_requests_that_wait_are_limited_in_bytes(monkeypatch):
    monkeypatch.setattr(exchange, "_MAX_OPEN_BYTES", 100)
    topics, may_answer = SiteTopics("shop"), threading.Event()
    site = Exchange(
        None, topics.down, topics.sender, lambda *_: may_answer.wait() and None, threads=1
    )
    door, till = (
        Message(topics.up(device, "request/a"), Transfer.of(bytes(60)).chunk(0))
        for device in ("door", "till")
    )
    try:
        site._take(door)
        with pytest.raises(FedPromptError, match="Too much"):
            site._take(till)
    finally:
        may_answer.set()
    wait_until(lambda: not site._open)
    site._take(till)
    site._pool.shutdown()


def test_a_ticket_holds_for_one_device_and_a_search_earns_no_enrolment(shop):
    devices = shop.site.devices
    ticket = devices.new_ticket("door", may_enrol=False)
    with devices.acting_for("door", ticket, "search"):
        pass
    for device, method in (("till", "search"), ("door", "enrol")):
        with (
            pytest.raises(FedPromptError, match="through the site's console"),
            devices.acting_for(device, ticket, method),
        ):
            pass
