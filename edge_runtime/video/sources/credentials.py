"""How a source trusts its server, and answers its request for a login, in HTTP and RTSP alike.

TLS is Python's, as FFmpeg's cannot pin a certificate or check HLS segments.
"""

import base64
import hashlib
import re
import ssl
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib import request
from urllib.error import URLError

from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources.origin import Origin

T = TypeVar("T")

_PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_CIPHERS_OF_OLD_CAMERAS = "DEFAULT:@SECLEVEL=1"


class Trust:
    """A server that shows the very certificate that was given is trusted under any name or date.

    Any other must be signed by the given authority, or else the system's, and name its host.
    """

    def __init__(self, origin: Origin) -> None:
        self._pinning: _PinningContext | None = None
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not origin.verify:
            _accept_any(self._context)
        elif origin.certificate:
            self._load(origin.certificate.expanduser(), origin.name)
        else:
            self._context.load_default_certs()

    def connect(self, attempt: Callable[[ssl.SSLContext], T]) -> T:
        """`attempt` makes a new connection with the context that it is given."""
        if self._pinning is None:
            return attempt(self._context)
        try:
            return attempt(self._pinning)
        except _NotPinnedError:
            return attempt(self._context)

    def _load(self, path: Path, name: str) -> None:
        try:
            certificates = _read_certificates(path)
            self._context.load_verify_locations(cadata=b"".join(certificates))
        except (ssl.SSLError, ValueError) as error:
            raise FedPromptError(
                f"{path}, given for {name}, holds no certificate. Export one as PEM or DER."
            ) from error
        except OSError as error:
            raise FedPromptError(
                f"Cannot read {path}, the certificate for {name}: {error.strerror}. Check the path."
            ) from error
        self._context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate will do
        self._pinning = _PinningContext(ssl.PROTOCOL_TLS_CLIENT)
        self._pinning.certificates = certificates
        _accept_any(self._pinning)


class _NotPinnedError(Exception):
    """The server's certificate is not one of those given."""


class _PinningContext(ssl.SSLContext):
    """Hangs up before anything is sent, unless the server has one of `certificates`."""

    certificates: list[bytes]

    def wrap_socket(self, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        connection = super().wrap_socket(*args, **kwargs)
        if connection.getpeercert(binary_form=True) not in self.certificates:
            connection.close()
            raise _NotPinnedError
        return connection

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        """Refuse TLS inside a proxy's TLS, whose certificate would never be compared."""
        raise _NotPinnedError


def _accept_any(context: ssl.SSLContext) -> None:
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_ciphers(_CIPHERS_OF_OLD_CAMERAS)


def _read_certificates(path: Path) -> list[bytes]:
    """As DER."""
    content = path.read_bytes()
    blocks = _PEM_BLOCK.findall(content)
    return [ssl.PEM_cert_to_DER_cert(block.decode()) for block in blocks] or [content]


def authorization(origin: Origin, challenges: Sequence[str], method: str, uri: str) -> str | None:
    """Answer WWW-Authenticate headers with an Authorization one, by Digest if offered."""
    schemes = set()
    for challenge in challenges:
        scheme, _, text = challenge.strip().partition(" ")
        schemes.add(scheme.lower())
        if scheme.lower() == "digest" and (answer := _digest(origin, text, method, uri)):
            return f"Digest {answer}"
    if "basic" in schemes:
        login = f"{origin.user}:{origin.password or ''}"
        return f"Basic {base64.b64encode(login.encode()).decode()}"
    return None


def _digest(origin: Origin, challenge: str, method: str, uri: str) -> str | None:
    passwords = request.HTTPPasswordMgrWithDefaultRealm()
    passwords.add_password(None, origin.place, origin.user or "", origin.password or "")
    asked = request.Request(origin.place, method=method)
    asked.selector = uri
    try:
        fields = request.parse_keqv_list(list(filter(None, request.parse_http_list(challenge))))
        fields["algorithm"] = fields.get("algorithm", "MD5").upper()
        return _Digest(passwords).get_authorization(asked, fields)
    except (ValueError, URLError):  # a rare variant; cameras offer MD5 beside it
        return None


class _Digest(request.HTTPDigestAuthHandler):
    """Python's own takes ASCII passwords only, and SHA-256 only from 3.14."""

    def get_algorithm_impls(
        self, algorithm: str
    ) -> tuple[Callable[[str], str], Callable[[str, str], str]]:
        def hashed(text: str) -> str:
            return hashlib.new(algorithm.replace("-", "").lower(), text.encode()).hexdigest()

        return hashed, lambda secret, data: hashed(f"{secret}:{data}")
