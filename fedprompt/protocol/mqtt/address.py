"""Where a broker is, and how to get in."""

import logging
import os
import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from fedprompt.core.errors import FedPromptError
from fedprompt.core.loopback import is_loopback
from fedprompt.protocol.mqtt.credentials import (
    PASSWORD,
    PASSWORD_VARIABLE,
    Credentials,
    Holder,
    read_credentials,
)
from fedprompt.protocol.mqtt.defaults import DEFAULT_PORT, DEFAULT_TLS_PORT, LOOPBACK
from fedprompt.protocol.mqtt.quotas import QUOTAS, Quotas, quotas_of_host

log = logging.getLogger(__name__)

MAX_NODES = 16
_USES_TLS = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}
_MAX_CLIENT_ID = 100  # characters, which leaves room for a role in the 128 of AWS IoT
_CLIENT_ID = re.compile(rf"[\w:.-]{{1,{_MAX_CLIENT_ID}}}", re.ASCII)
# A URL is never echoed, as any part of it could be a secret.
_MALFORMED = f"The broker URL is not valid. Write it like mqtt://192.168.1.10:{DEFAULT_PORT}"


@dataclass(frozen=True)
class Address:
    """A broker, or the nodes of a cluster, any of which will do."""

    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    tls: bool = False
    user: str | None = None
    credentials: Credentials = field(default=Credentials(), compare=False)
    other_nodes: tuple[tuple[str, int], ...] = ()  # hosts and ports
    client_id: str | None = None
    quotas: Quotas | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Read mqtt[s]://USER@HOST:PORT,HOST:PORT?OPTIONS, where all but one host is optional."""
        url = url.strip()
        scheme, _, rest = url.partition("://") if "://" in url else ("mqtt", "", url)
        rest = re.sub(rf",\s*{re.escape(scheme)}://", ",", rest, flags=re.IGNORECASE)
        if "://" in rest or ("," in rest.rpartition("@")[0] and rest.count("@") > 1):
            raise FedPromptError(
                "The nodes in a broker URL share one scheme and user. "
                "Write it like mqtts://door@hub1,hub2,hub3"
            )
        user, _, rest = rest.rpartition("@")
        if ":" in unquote(user):
            raise FedPromptError(
                "The broker URL holds a password, which others could read in the list of "
                f"processes. Put it in {PASSWORD_VARIABLE}, or in the file {PASSWORD!r} of "
                "--credentials."
            )
        if (tls := _USES_TLS.get(scheme.lower())) is None:
            raise FedPromptError(
                "The broker URL's scheme is not supported. "
                "Use mqtts://, or mqtt:// on a network that you trust."
            )
        places, _, query = rest.partition("?")
        (host, port), *others = _nodes(places, DEFAULT_TLS_PORT if tls else DEFAULT_PORT)
        options = _options(query)
        return cls(
            host,
            port,
            tls,
            unquote(user) or None,
            other_nodes=tuple(others),
            client_id=options.get("client_id"),
            quotas=QUOTAS[options["limits"]] if "limits" in options else quotas_of_host(host),
        )

    @property
    def nodes(self) -> list["Address"]:
        """An address for each, with the same login."""
        places = [(self.host, self.port), *self.other_nodes]
        return [replace(self, host=host, port=port, other_nodes=()) for host, port in places]

    def opened_by(
        self, holder: Holder, folder: str | os.PathLike[str] | None, *, is_shared: bool = False
    ) -> "Address":
        """With the credentials in `folder` and in the environment."""
        path = None if folder is None else Path(folder).expanduser()
        found = read_credentials(
            path, holder, tls=self.tls, logs_in=self.user is not None, is_shared=is_shared
        )
        is_local = all(is_loopback(node.host) for node in self.nodes)
        if found.password and not self.tls and not is_local:
            log.warning("Anyone on the way to %s can read the password. Use mqtts://", self)
        return replace(self, credentials=found)

    def for_role(self, role: str) -> "Address":
        """For a further connection, since two that share a client id evict each other."""
        return replace(self, client_id=self.client_id and f"{self.client_id}-{role}")

    def new_client_id(self) -> str:
        """The URL's, or else a random one of the 23 characters that every broker takes."""
        return self.client_id or f"fedprompt{secrets.token_hex(7)}"

    def check_topics(self, *topics: str) -> None:
        if self.quotas:
            for topic in topics:
                self.quotas.check_topic(topic)

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        places = ",".join(
            f"[{node.host}]:{node.port}" if ":" in node.host else f"{node.host}:{node.port}"
            for node in self.nodes
        )
        return f"{'mqtts' if self.tls else 'mqtt'}://{user}{places}"


def _nodes(places: str, usual_port: int) -> list[tuple[str, int]]:
    nodes = []
    for place in places.split(","):
        try:
            parts = urlsplit(f"//{place.strip()}")
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError as error:
            raise FedPromptError(_MALFORMED) from error
        if not host or " " in host or port == 0 or parts.path.strip("/"):
            raise FedPromptError(_MALFORMED)
        nodes.append((host, port or usual_port))
    if len(nodes) > MAX_NODES:
        raise FedPromptError(
            f"The broker URL names {len(nodes)} nodes. Give up to {MAX_NODES}, or one name for all."
        )
    return list(dict.fromkeys(nodes))


def _options(query: str) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        key, _, value = pair.partition("=")
        if key not in ("client_id", "limits") or key in options:
            raise FedPromptError(
                "The broker URL has an unknown or repeated option. It takes client_id and limits."
            )
        options[key] = unquote(value)
    if "client_id" in options and not _CLIENT_ID.fullmatch(options["client_id"]):
        raise FedPromptError(
            "The broker URL's client_id cannot be used. "
            f"Give 1 to {_MAX_CLIENT_ID} letters, digits and _ : . -"
        )
    if "limits" in options and options["limits"] not in QUOTAS:
        raise FedPromptError(f"The broker URL's limits are not known. Give {' or '.join(QUOTAS)}.")
    return options
