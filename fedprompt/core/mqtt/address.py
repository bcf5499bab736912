"""Where a broker is."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from fedprompt.core.errors import FedPromptError

DEFAULT_PORT = 1883
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Address:
    host: str = LOOPBACK
    port: int = DEFAULT_PORT

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Read mqtt://HOST:PORT, where the scheme and the port are optional."""
        url = url.strip()
        if "@" in url:  # not echoed, since it may hold a password
            raise FedPromptError(
                "The broker URL has a user name, and logging in is not supported. "
                "Use a listener without one, on a network that you trust."
            )
        malformed = FedPromptError(
            f"{url!r} is not a broker URL. Write it like mqtt://192.168.1.10:{DEFAULT_PORT}"
        )
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            host, port = parts.hostname or "", parts.port
            host.encode("idna")
        except ValueError as error:
            raise malformed from error
        if parts.scheme not in ("mqtt", "tcp"):
            raise FedPromptError(
                f"The broker URL {url!r} uses {parts.scheme}://, which is not supported. "
                "Use mqtt://, on a network that you trust."
            )
        if not host or " " in host or port == 0 or parts.path.strip("/") or parts.query:
            raise malformed
        return cls(host, port or DEFAULT_PORT)

    def __str__(self) -> str:
        return f"mqtt://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"
