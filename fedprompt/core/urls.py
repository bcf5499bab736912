"""What the URLs of cameras, brokers and webhooks share: their parts, and when they need TLS."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from fedprompt.core.errors import FedPromptError

TRUSTED_NETWORK_HELP = "Allow mqtt:// and http:// beyond this machine, as within a VPN."

_HOST_AND_PORT = re.compile(r"(\[[\w:.%]+\]|[^\s:/?#@\[\]]+)(:[0-9]*)?")


def parse_login(login: str) -> tuple[str | None, str | None]:
    """Decode USER:PASSWORD. A part that is absent is None."""
    user, has_password, password = login.partition(":")
    return unquote(user) if login else None, unquote(password) if has_password else None


def parse_host(authority: str) -> tuple[str, int | None] | None:
    """Read HOST or HOST:PORT. Return None if it is neither."""
    try:
        parts = urlsplit(f"//{authority}")
        host, port = parts.hostname or "", parts.port
        is_name = re.fullmatch(rb"[\w.:%-]+", host.encode("idna"))
    except ValueError:
        return None
    return (host, port) if is_name and port != 0 and _HOST_AND_PORT.fullmatch(authority) else None


def format_host(host: str, port: int) -> str:
    """Write HOST:PORT, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether it is this machine, which needs no login and no TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_plain_link(link: object, hosts: Iterable[str], remedy: str, *, is_trusted: bool) -> None:
    """Refuse a link without TLS that leaves this machine, unless the user trusts its network."""
    if not (is_trusted or all(map(is_loopback, hosts))):
        raise FedPromptError(
            f"{link} is not encrypted, so anyone on the way could read and change what it carries. "
            f"{remedy} If you trust everyone on that network, give --trusted-network "
            "(trusted_network=True in Python)."
        )
