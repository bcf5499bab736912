"""Taking the login out of a URL as people type it, and saying where that login may be sent."""

import re
from urllib.parse import urlsplit

from fedprompt.core.urls import parse_host, parse_login

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "rtmp": 1935, "srt": None}


class UrlError(ValueError):
    """What is wrong with a URL, and the remedy. It repeats no part of it."""


def split_login(typed: str) -> tuple[str, str | None, str | None]:
    """Return the URL without its login, and the decoded user and password."""
    scheme, _, rest = typed.partition("://")
    scheme = scheme.lower()
    if scheme not in DEFAULT_PORTS:
        raise UrlError(f"is a URL of an unknown kind. Use {', '.join(DEFAULT_PORTS)} or a path.")
    if not rest.isprintable():
        raise UrlError("has a line break or a hidden character in its URL. Type it again.")
    login, address = _at_the_login(rest)
    if not parse_host(_authority(address)):
        raise UrlError(
            f"has no usable host and port. Write it as {scheme}://USER:PASSWORD@HOST:PORT/PATH, "
            "leaving out what is not needed."
        )
    return f"{scheme}://{address}", *parse_login(login)


def with_login(url: str, login: str) -> str:
    return url.replace("://", f"://{login}@", 1)


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode()
    return host, parts.port or DEFAULT_PORTS.get(parts.scheme) or 0


def may_share_login(given: str, other: str) -> bool:
    """Whether `other` is the very same server, or its TLS port in place of its plain one."""
    scheme = urlsplit(given).scheme
    host, port = address_of(given)
    allowed: list[tuple[str, str, int | None]] = [(scheme, host, port)]
    if port == DEFAULT_PORTS[scheme]:
        allowed.append((f"{scheme}s", host, DEFAULT_PORTS.get(f"{scheme}s")))
    return (urlsplit(other).scheme, *address_of(other)) in allowed


def _at_the_login(rest: str) -> tuple[str, str]:
    """Cut what follows the scheme into the login, which may be empty, and the address."""
    if rest.startswith("@"):
        return "", rest[1:]
    authority = _authority(rest)
    before, _, after = rest.rpartition("@")
    if len(before) < len(authority):
        return before, after
    # There is an @ after the first /, ? or #. It is part of the path, or it ends a password.
    # It ends none if no colon comes before it, or if what follows it is plainly a query.
    may_be_hosts = map(_authority, rest[len(authority) :].split("@")[1:])
    if ":" not in before or all(re.search("[&=]", text) for text in may_be_hosts):
        login, _, host = authority.rpartition("@")
        return login, host + rest[len(authority) :]
    if rest.count("@") == 1 and not parse_host(authority):
        return before, after
    raise UrlError(
        "has a URL that can be read in two ways, as an @ follows a /, ? or #. Percent-encode those "
        "in a password (%2F, %3F and %23). If the @ is the path's, put another straight after "
        "the ://, and give any login separately."
    )


def _authority(rest: str) -> str:
    return re.split(r"[/?#]", rest, maxsplit=1)[0]
