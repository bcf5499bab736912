"""Where video comes from, and how to get at it. No message repeats a URL: it may hold secrets."""

import os
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

from fedprompt.core.errors import FedPromptError
from fedprompt.core.urls import parse_host, parse_login
from fedprompt.protocol.mqtt.topics import checked_name

MAX_SOURCES = 32
MAX_RATE = 1000  # frames a second
TRANSPORTS = ("auto", "tcp", "udp")
HARDWARE_DECODERS = ("cuda", "vaapi", "videotoolbox", "d3d11va", "drm")  # as `auto` tries them
GSTREAMER_DECODERS = ("nvv4l2", "gstreamer")
DECODERS = ("auto", "software", *HARDWARE_DECODERS, *GSTREAMER_DECODERS)

_MIN_RATE = 0.001
_CAMERA_PREFIXES = ("/dev/video", "/dev/v4l/")
_SIGNS_OF_A_URL = re.compile(r"[@?&]|\w\w:[/\\]|^[\w.-]+:\d+/")
_MAX_LOGIN_CHARACTERS = 127  # FFmpeg cuts a longer one short

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "rtmp": 1935, "srt": None}


@dataclass(frozen=True, kw_only=True)
class Origin:
    """One source's settings, checked and in one spelling. A URL's login moves to its own fields."""

    name: str
    place: str = field(repr=False)  # a path, a camera's number or a URL
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    start: datetime | None = None  # of a recording
    frame_rate: float | None = None  # likewise, in place of its timestamps
    real_time: bool = False  # no frame of a recording is given before its time
    rotate: int = 0  # degrees clockwise
    certificate: Path | None = None  # the camera's own, or its authority's
    verify: bool = True
    transport: str = "auto"
    decoder: str = "auto"

    def __post_init__(self) -> None:
        self._set("name", checked_name(self.name, "camera name"))
        self._set("place", self.place.strip())
        if "://" in self.place:
            self._normalise_url()
        else:
            self._normalise_path()
        self._check_values()
        self._check_effects()
        self._check_login()

    @property
    def scheme(self) -> str | None:
        scheme, is_url, _ = self.place.partition("://")
        return scheme if is_url else None

    @property
    def is_camera(self) -> bool:
        return self.place.startswith(_CAMERA_PREFIXES)

    @property
    def is_live(self) -> bool:
        """A URL or a local camera, and not a file."""
        return not is_path(self.place)

    @property
    def may_be_recording(self) -> bool:
        """Whether an HTTP URL is a stream or a file shows only once it is connected."""
        return self.scheme in ("http", "https")

    @property
    def uses_tls(self) -> bool:
        """Whether `certificate` and `verify` apply."""
        return self.scheme in ("rtsps", "https")

    @property
    def url_login(self) -> str:
        """USER:PASSWORD, as FFmpeg reads it in a URL. It decodes RTSP's, but not RTMP's."""
        login = f"{self.user}:{self.password or ''}"
        return login if self.scheme == "rtmp" else quote(login, safe=":!$&'()*,;=")

    def logs_in_at(self, url: str) -> bool:
        """Whether it has a login that may be sent to this URL."""
        return self.user is not None and may_share_login(self.place, url)

    def _normalise_url(self) -> None:
        try:
            url, user, password = split_login(self.place)
        except UrlError as error:
            raise self._error(str(error)) from None
        self._set("place", url)
        for setting, value in (("user", user), ("password", password)):
            if value is None:
                continue
            if getattr(self, setting) not in (None, value):
                raise self._error(f"has one {setting} in its URL and another beside it. Give one.")
            self._set(setting, value)

    def _normalise_path(self) -> None:
        if not self.place:
            raise self._error("is empty. Give a video file, a URL or a camera's number.")
        if self.place.isdecimal():
            self._set("place", f"/dev/video{int(self.place)}")
        self._set("place", os.path.expanduser(self.place))  # noqa: PTH111 (Path's may raise)
        if _SIGNS_OF_A_URL.search(self.place) and not _exists(self.place):
            raise self._error("is no file. Begin a stream's URL with rtsp:// or http://.")

    def _check_values(self) -> None:
        for setting, choices in (("transport", TRANSPORTS), ("decoder", DECODERS)):
            self._set(setting, getattr(self, setting).strip().lower())
            if (value := getattr(self, setting)) not in choices:
                raise self._error(f"has the {setting} {value!r}. Use one of {', '.join(choices)}.")
        if self.rotate % 90:
            raise self._error(f"has rotate = {self.rotate}. Give 90, 180 or 270, clockwise.")
        self._set("rotate", self.rotate % 360)
        if self.frame_rate is not None and not _MIN_RATE <= self.frame_rate <= MAX_RATE:
            raise self._error(
                f"has the frame rate {self.frame_rate:g}. Give its frames a second, "
                f"from {_MIN_RATE} to {MAX_RATE}."
            )
        if self.start and self.start.utcoffset() is None:
            raise self._error("has a start with no time zone. Add one, as in 2026-03-01T08:00Z.")
        if self.certificate and not self.verify:
            raise self._error("has a certificate, but is told not to verify. Leave one out.")
        if self.scheme == "rtsps" and self.transport == "udp":
            raise self._error("is rtsps://, which runs over TCP only. Leave out the transport.")

    def _check_effects(self) -> None:
        has_login = self.user is not None or self.password is not None
        is_rtsp = self.scheme in ("rtsp", "rtsps")
        takes_start = self.may_be_recording or not self.is_live
        takes_login = self.scheme not in (None, "srt")
        for setting, is_given, applies, where in (
            ("a login", has_login, takes_login, "RTSP, HTTP and RTMP"),
            ("a start", self.start is not None, takes_start, "recordings"),
            ("a frame rate", self.frame_rate is not None, takes_start, "recordings"),
            ("real-time", self.real_time, takes_start, "recordings"),
            ("a certificate", self.certificate is not None, self.uses_tls, "rtsps:// and https://"),
            ("verifying turned off", not self.verify, self.uses_tls, "rtsps:// and https://"),
            ("a transport", self.transport != "auto", is_rtsp, "RTSP"),
            ("a decoder of GStreamer", self.decoder in GSTREAMER_DECODERS, self.is_live, "streams"),
        ):
            if is_given and not applies:
                raise self._error(f"has {setting}, which is only for {where}. Leave it out.")

    def _check_login(self) -> None:
        if self.user is None:
            if self.password is not None:
                raise self._error("has a password but no user. Give both.")
            return
        if not f"{self.user}{self.password}".isprintable():
            raise self._error("has a line break or a hidden character in its login. Remove it.")
        if ":" in self.user:
            raise self._error("has a colon in its user. Give the password separately.")
        if self.scheme == "rtmp" and re.search(r"[/?#]", self.url_login):
            raise self._error("has a /, ? or # in its login, which RTMP cannot send. Change it.")
        if self.scheme not in ("http", "https") and len(self.url_login) > _MAX_LOGIN_CHARACTERS:
            raise self._error(
                f"has a login of over {_MAX_LOGIN_CHARACTERS} characters once it is "
                "percent-encoded. Give the camera a shorter password."
            )

    def _set(self, setting: str, value: object) -> None:
        object.__setattr__(self, setting, value)

    def _error(self, complaint: str) -> FedPromptError:
        return FedPromptError(f"The source {self.name} {complaint}")


def split_name(text: str, position: int) -> tuple[str, str]:
    """Split a typed [NAME=]SOURCE into its name and place. `position` counts from 1."""
    text = text.strip()
    named = re.fullmatch(r"([^=/:]+)=\s*(.*)", text, re.DOTALL)
    if named is None or _exists(text):
        return f"camera{position}", text
    name, place = named.groups()
    if "?" in name and is_path(place) and not _exists(place):  # a URL without its scheme
        return f"camera{position}", text
    return checked_name(name, "camera name"), place


def is_path(place: str) -> bool:
    """Whether it names a file or pictures, and not a URL or a local camera."""
    place = place.strip()
    return not ("://" in place or place.isdecimal() or place.startswith(_CAMERA_PREFIXES))


def _exists(place: str) -> bool:
    """Numbered pictures count if their folder is there."""
    path = Path(place)
    is_numbered = bool(path.parent.name and re.search(r"%\d*d", path.name))
    return os.path.exists(path.parent if is_numbered else path)  # noqa: PTH110 (Path's may raise)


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
