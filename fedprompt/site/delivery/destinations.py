"""What a value of --events names: a file, standard output, an MQTT topic or a webhook."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias
from urllib.parse import quote, unquote, urlsplit

from fedprompt.core.errors import FedPromptError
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
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"


Destination: TypeAlias = Path | Literal["-"] | TopicUrl | WebhookUrl


def names_a_file(text: str) -> bool:
    return text.strip() != STDOUT and not _URL.match(text.strip())


def parse_destination(text: str) -> Destination:
    """No error quotes a URL, as any part of it could be a secret."""
    if names_a_file(text):
        return Path(os.path.expanduser(text))  # noqa: PTH111 (it never raises)
    if (text := text.strip()) == STDOUT:
        return STDOUT
    scheme, _, rest = text.partition("://")
    if rest and scheme.lower() in _MQTT_SCHEMES:
        return _topic_url(scheme, rest)
    if rest and scheme.lower() in _WEB_PORTS:
        return _webhook_url(text)
    raise FedPromptError(f"It looks like a URL, but not of a kind that takes events. {_FORMS}")


def _topic_url(scheme: str, rest: str) -> TopicUrl:
    broker, _, topic = rest.partition("/")
    address = Address.parse(f"{scheme}://{broker}")
    if "?" in rest:
        raise FedPromptError("An MQTT URL takes no options. Remove the ? and what follows it.")
    return TopicUrl(address, checked_event_topic(unquote(topic)))


def _webhook_url(text: str) -> WebhookUrl:
    malformed = FedPromptError(
        "The webhook's URL is not valid. Write it like https://example.com/hook, "
        "with %23 for any # and %2F for a / in its password."
    )
    try:
        parts = urlsplit(text)
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port
        target = quote(parts.path or "/", safe="%/:@!$&'()*+,;=")
        query = quote(parts.query, safe="%/:@!$&'()*+,;=?[]")
    except ValueError as error:
        raise malformed from error
    if not re.fullmatch(r"[\w.:%-]+", host) or port == 0 or "#" in text or not text.isprintable():
        raise malformed
    return WebhookUrl(
        tls=parts.scheme == "https",
        host=host,
        port=port or _WEB_PORTS[parts.scheme],
        target=f"{target}?{query}" if query else target,
        user=None if parts.username is None else unquote(parts.username),
        password=None if parts.password is None else unquote(parts.password),
    )
