"""Where a broker is, and how to get in."""

import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from fedprompt.core.errors import FedPromptError
from fedprompt.core.loopback import is_loopback
from fedprompt.core.mqtt.credentials import (
    PASSWORD,
    PASSWORD_VARIABLE,
    Credentials,
    Holder,
    read_credentials,
)
from fedprompt.core.mqtt.defaults import DEFAULT_PORT, DEFAULT_TLS_PORT, LOOPBACK

log = logging.getLogger(__name__)

_USES_TLS = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}


@dataclass(frozen=True)
class Address:
    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    tls: bool = False
    user: str | None = None
    credentials: Credentials = field(default=Credentials(), compare=False)

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Read mqtt[s]://USER@HOST:PORT, where all but the host is optional."""
        url = url.strip()
        scheme, _, rest = url.partition("://") if "://" in url else ("mqtt", "", url)
        user, _, place = rest.rpartition("@")
        if ":" in unquote(user):
            raise FedPromptError(
                "The broker URL holds a password, which others could read in the list of "
                f"processes. Put it in {PASSWORD_VARIABLE}, or in the file {PASSWORD!r} of "
                "--credentials."
            )
        malformed = FedPromptError(  # it is never echoed, as any part of it could be a secret
            f"The broker URL is not valid. Write it like mqtt://192.168.1.10:{DEFAULT_PORT}"
        )
        try:
            parts = urlsplit(f"//{place}")
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError as error:
            raise malformed from error
        if (tls := _USES_TLS.get(scheme.lower())) is None:
            raise FedPromptError(
                "The broker URL's scheme is not supported. "
                "Use mqtts://, or mqtt:// on a network that you trust."
            )
        if not host or " " in host or port == 0 or parts.path.strip("/") or parts.query:
            raise malformed
        usual = DEFAULT_TLS_PORT if tls else DEFAULT_PORT
        return cls(host, port or usual, tls, unquote(user) or None)

    def opened_by(
        self, holder: Holder, folder: str | os.PathLike[str] | None, *, is_shared: bool = False
    ) -> "Address":
        """With the credentials in `folder` and in the environment."""
        path = None if folder is None else Path(folder).expanduser()
        found = read_credentials(
            path, holder, tls=self.tls, logs_in=self.user is not None, is_shared=is_shared
        )
        if found.password and not self.tls and not is_loopback(self.host):
            log.warning("Anyone on the way to %s can read the password. Use mqtts://", self)
        return replace(self, credentials=found)

    def __str__(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{user}{host}:{self.port}"
