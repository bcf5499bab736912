"""Nothing leaves the machine unencrypted by default. These read settings, and never connect."""

import pytest

from fedprompt import FedPromptError
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.site.delivery.destinations import parse_destination
from fedprompt.web.server import Endpoint

TOKEN = "0123456789abcdef"


def broker(url, is_trusted):
    Address.parse(url).opened_by(Holder(fleet="a", device="b"), None, is_trusted=is_trusted)


def webhook(url, is_trusted):
    parse_destination(url).check_link(is_trusted=is_trusted)


def api(address, is_trusted):
    Endpoint.parse(address, None, is_trusted=is_trusted)


@pytest.fixture(autouse=True)
def _tokens(monkeypatch):
    monkeypatch.setenv("FEDPROMPT_API_TOKEN", TOKEN)
    monkeypatch.setenv("FEDPROMPT_STATUS_TOKEN", TOKEN)


@pytest.mark.parametrize(
    ("read", "typed"),
    [
        (broker, "mqtt://hub.invalid"),
        (broker, "hub.invalid:1883"),
        (broker, "tcp://192.0.2.1"),
        (broker, "mqtt://127.0.0.1,192.0.2.1"),
        (broker, "mqtt://localhost.invalid"),
        (broker, "mqtt://[2001:db8::1]"),
        (webhook, "http://me:secret@hub.invalid/secret"),
        (webhook, "http://localhost@hub.invalid/"),
        (api, "0.0.0.0:8000"),
        (api, "[::]:8000"),
    ],
)
def test_a_plain_link_beyond_loopback_needs_a_trusted_network(read, typed):
    with pytest.raises(FedPromptError, match=r"not encrypted.*--trusted-network") as refusal:
        read(typed, is_trusted=False)
    assert "secret" not in str(refusal.value)
    read(typed, is_trusted=True)


@pytest.mark.parametrize(
    ("read", "typed"),
    [
        (broker, "mqtt://LocalHost,127.0.0.2,[::1]"),
        (broker, "mqtts://hub.invalid"),
        (webhook, "http://127.0.0.1:9/hook"),
        (webhook, "https://hub.invalid/hook"),
        (api, "8000"),
    ],
)
def test_loopback_and_tls_need_no_trust(read, typed):
    read(typed, is_trusted=False)


@pytest.mark.parametrize("flags", ["--mqtt mqtt://hub.invalid", "--status-host 0.0.0.0"])
def test_the_aggregator_refuses_before_it_starts(command, flags):
    assert "--trusted-network" in command(f"fedprompt serve --check {flags}", status=1)
    assert "valid" in command(f"fedprompt serve --check {flags} --trusted-network")
