"""The parts that the URLs of cameras, brokers and webhooks share: a login, a host and a port."""

import ipaddress
import re
from urllib.parse import unquote, urlsplit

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
