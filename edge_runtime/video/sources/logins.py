"""Answering a server's request for a login, which HTTP and RTSP do alike."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from urllib import request
from urllib.error import URLError

from fedprompt.edge_runtime.video.sources.origin import Origin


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
