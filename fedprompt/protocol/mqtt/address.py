"""Where a broker is, and how to get in."""

import os
import re
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import check_plain_link, format_host, parse_host, parse_login
from fedprompt.protocol.mqtt.credentials import (
    PASSWORD,
    PASSWORD_VARIABLE,
    Credentials,
    Holder,
    read_credentials,
)
from fedprompt.protocol.mqtt.defaults import DEFAULT_PORT, DEFAULT_TLS_PORT, LOOPBACK

MAX_NODES = 16
_USES_TLS = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}
_MAX_CLIENT_ID = 100  # characters, which leaves room for a role within a common limit of 128
_CLIENT_ID = re.compile(rf"[\w:.-]{{1,{_MAX_CLIENT_ID}}}", re.ASCII)
# A URL is never echoed, as any part of it could be a secret.
_MALFORMED = f"The broker URL is not valid. Write it like mqtts://hub.local:{DEFAULT_TLS_PORT}"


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

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Read mqtt[s]://USER@HOST:PORT,HOST:PORT?client_id=ID. Only one host is required."""
        url = url.strip()
        scheme, _, rest = url.partition("://") if "://" in url else ("mqtt", "", url)
        rest = re.sub(rf",\s*{re.escape(scheme)}://", ",", rest, flags=re.IGNORECASE)
        if "://" in rest or ("," in rest.rpartition("@")[0] and rest.count("@") > 1):
            raise FedPromptError(
                "The nodes in a broker URL share one scheme and user. "
                "Write it like mqtts://door@hub1,hub2,hub3"
            )
        login, _, rest = rest.rpartition("@")
        if ":" in unquote(login):
            raise FedPromptError(
                "The broker URL holds a password, which others could read in the list of "
                f"processes. Put it in {PASSWORD_VARIABLE}, or in the file {PASSWORD!r} of "
                "--credentials."
            )
        if (tls := _USES_TLS.get(scheme.lower())) is None:
            raise FedPromptError(
                "The broker URL's scheme is not supported. Use mqtts://, or mqtt:// without TLS."
            )
        places, _, query = rest.partition("?")
        (host, port), *others = _nodes(places, DEFAULT_TLS_PORT if tls else DEFAULT_PORT)
        user, _ = parse_login(login)
        return cls(host, port, tls, user, other_nodes=tuple(others), client_id=_client_id(query))

    @property
    def nodes(self) -> list["Address"]:
        """An address for each, with the same login."""
        places = [(self.host, self.port), *self.other_nodes]
        return [replace(self, host=host, port=port, other_nodes=()) for host, port in places]

    def opened_by(
        self,
        holder: Holder,
        folder: str | os.PathLike[str] | None,
        *,
        is_shared: bool = False,
        is_trusted: bool = False,
    ) -> "Address":
        """Return it with the credentials in `folder` and in the environment.

        Beyond this machine it must use TLS, unless the network `is_trusted`.
        """
        path = None if folder is None else Path(folder).expanduser()
        found = read_credentials(
            path, holder, tls=self.tls, logs_in=self.user is not None, is_shared=is_shared
        )
        if not self.tls:
            remedy = "Use mqtts://, for which `fedprompt provision` makes the certificates."
            hosts = [node.host for node in self.nodes]
            check_plain_link(self, hosts, remedy, is_trusted=is_trusted)
        return replace(self, credentials=found)

    def for_role(self, role: str) -> "Address":
        """Return it for a further connection, as two that share a client id evict each other."""
        return replace(self, client_id=self.client_id and f"{self.client_id}-{role}")

    def new_client_id(self) -> str:
        """The URL's, or else a random one of the 23 characters that every broker takes."""
        return self.client_id or f"fedprompt{secrets.token_hex(7)}"

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        places = ",".join(format_host(node.host, node.port) for node in self.nodes)
        return f"{'mqtts' if self.tls else 'mqtt'}://{user}{places}"


def _nodes(places: str, usual_port: int) -> list[tuple[str, int]]:
    nodes = []
    for place in places.split(","):
        if (node := parse_host(place.strip().rstrip("/"))) is None:
            raise FedPromptError(_MALFORMED)
        nodes.append((node[0], node[1] or usual_port))
    if len(nodes) > MAX_NODES:
        raise FedPromptError(
            f"The broker URL names {len(nodes)} nodes. Give up to {MAX_NODES}, or one name for all."
        )
    return list(dict.fromkeys(nodes))


def _client_id(query: str) -> str | None:
    """Read the URL's one option."""
    options = [pair.partition("=") for pair in query.split("&") if pair]
    keys = [key for key, _, _ in options]
    if "limits" in keys:
        raise FedPromptError("The broker URL's option limits is gone. Remove it.")
    if not keys:
        return None
    if keys != ["client_id"]:
        raise FedPromptError(
            "The broker URL has an unknown or repeated option. It takes client_id."
        )
    if not _CLIENT_ID.fullmatch(client_id := unquote(options[0][2])):
        raise FedPromptError(
            "The broker URL's client_id cannot be used. "
            f"Give 1 to {_MAX_CLIENT_ID} letters, digits and _ : . -"
        )
    return client_id
