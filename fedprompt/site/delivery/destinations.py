"""What a value of --events names: a file, standard output, an MQTT topic or a webhook."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import quote, unquote

from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import check_plain_link, format_host, parse_host, parse_login
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.topics import checked_event_topic

MAX_DESTINATIONS = 16
STDOUT: Literal["-"] = "-"

# Also with a slash missing, or with no scheme at all: neither is meant as the name of a file.
_URL = re.compile(r"([a-z][a-z\d+.-]+):/|(?:mqtts?|https?)(?::|//)|[\w.-]+:\d+(?:/|$)", re.I)
_MQTT_SCHEMES = ("mqtt", "mqtts", "tcp", "ssl")
_WEB_PORTS = {"http": 80, "https": 443}
_FORMS = "Give a file, mqtt[s]://HOST:PORT/TOPIC, or a webhook's http[s]://HOST/PATH."


@dataclass(frozen=True)
class TopicUrl:
    """A topic on a broker."""

    address: Address
    topic: str

    def __str__(self) -> str:
        return f"{self.address}/{self.topic}"


@dataclass(frozen=True, kw_only=True)
class WebhookUrl:
    """A place to POST to. Its path is often its secret, so only its host is ever shown."""

    tls: bool
    host: str
    port: int
    target: str = field(repr=False)  # the path and the query
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{format_host(self.host, self.port)}"

    def check_link(self, *, is_trusted: bool) -> None:
        """Beyond this machine it must use TLS, unless the network `is_trusted`."""
        if not self.tls:
            check_plain_link(self, [self.host], "Use https://.", is_trusted=is_trusted)


Destination: TypeAlias = Path | Literal["-"] | TopicUrl | WebhookUrl


def names_a_file(text: str) -> bool:
    return text.strip() != STDOUT and not _URL.match(text.strip())


def parse_destination(text: str) -> Destination:
    """Read one value of --events. No error quotes a URL, as any part of it could be a secret."""
    if names_a_file(text):
        return Path(os.path.expanduser(text))  # noqa: PTH111 (it never raises)
    if (text := text.strip()) == STDOUT:
        return STDOUT
    scheme, _, rest = text.partition("://")
    if rest and scheme.lower() in _MQTT_SCHEMES:
        return _topic_url(scheme, rest)
    if rest and scheme.lower() in _WEB_PORTS:
        return _webhook_url(scheme.lower(), rest)
    raise FedPromptError(f"It looks like a URL, but not of a kind that takes events. {_FORMS}")


def _topic_url(scheme: str, rest: str) -> TopicUrl:
    broker, _, topic = rest.partition("/")
    address = Address.parse(f"{scheme}://{broker}")
    if "?" in rest:
        raise FedPromptError("An MQTT URL takes no options. Remove the ? and what follows it.")
    return TopicUrl(address, checked_event_topic(unquote(topic)))


def _webhook_url(scheme: str, rest: str) -> WebhookUrl:
    location, _, query = rest.partition("?")
    authority, _, path = location.partition("/")
    login, _, place = authority.rpartition("@")
    server = parse_host(place)
    if server is None or "#" in rest or not rest.isprintable():
        raise FedPromptError(
            "The webhook's URL is not valid. Write it like https://example.com/hook, "
            "with %23 for any # and %2F for a / in its password."
        )
    host, port = server
    user, password = parse_login(login)
    target = quote(f"/{path}", safe="%/:@!$&'()*+,;=")
    query = quote(query, safe="%/:@!$&'()*+,;=?[]")
    return WebhookUrl(
        tls=scheme == "https",
        host=host.encode("idna").decode(),
        port=port or _WEB_PORTS[scheme],
        target=f"{target}?{query}" if query else target,
        user=user,
        password=password,
    )
