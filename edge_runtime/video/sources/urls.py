"""Taking the login out of a URL as people type it, and saying where that login may be sent."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "rtmp": 1935, "srt": None}

_HOST_AND_PORT = re.compile(r"(\[[\w:.%]+\]|[\w.-]+)(:(?P<port>[0-9]{0,5}))?")
_MAX_PORT = 65535


class UrlError(ValueError):
    """What is wrong with a URL, and the remedy. It repeats no part of it."""


@dataclass(frozen=True, repr=False)
class TypedUrl:
    """A URL without its login, and the login, decoded."""

    url: str
    user: str | None
    password: str | None


def split_login(typed: str) -> TypedUrl:
    scheme, _, rest = typed.partition("://")
    scheme = scheme.lower()
    if scheme not in DEFAULT_PORTS:
        raise UrlError(f"is a URL of an unknown kind. Use {', '.join(DEFAULT_PORTS)} or a path.")
    if not rest.isprintable():
        raise UrlError("has a line break or a hidden character in its URL. Type it again.")
    login, address = _at_the_login(rest)
    if not _is_host(_authority(address)):
        raise UrlError(
            f"has no usable host and port. Write it as {scheme}://USER:PASSWORD@HOST:PORT/PATH, "
            "leaving out what is not needed."
        )
    user, has_password, password = login.partition(":")
    return TypedUrl(
        f"{scheme}://{address}",
        unquote(user) if login else None,
        unquote(password) if has_password else None,
    )


def with_login(url: str, login: str) -> str:
    return url.replace("://", f"://{login}@", 1)


def escaped(url: str) -> str:
    """With spaces and letters beyond ASCII percent-encoded, as a request needs them."""
    parts = urlsplit(url)
    start = len(f"{parts.scheme}://{parts.netloc}")
    return url[:start] + quote(url[start:], safe="%/:=&?~#+!$,;'@()*[]")


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or DEFAULT_PORTS.get(parts.scheme) or 0


def may_share_login(given: str, other: str) -> bool:
    """Only with the very same server, or when that moves from its plain port to its TLS one."""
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
    if rest.count("@") == 1 and not _is_host(authority):
        return before, after
    raise UrlError(
        "has a URL that can be read in two ways, as an @ follows a /, ? or #. Percent-encode those "
        "in a password (%2F, %3F and %23). If the @ is the path's, put another straight after "
        "the ://, and give any login separately."
    )


def _authority(rest: str) -> str:
    return re.split(r"[/?#]", rest, maxsplit=1)[0]


def _is_host(authority: str) -> bool:
    found = _HOST_AND_PORT.fullmatch(authority)
    return found is not None and int(found["port"] or 0) <= _MAX_PORT
