"""Answering a server's request for a login, which HTTP and RTSP do alike."""

import base64
from collections.abc import Sequence
from urllib import request

from fedprompt.edge_runtime.video.sources.origin import Origin


def authorization(origin: Origin, challenges: Sequence[str], method: str, uri: str) -> str | None:
    """The Authorization header for these WWW-Authenticate ones. Digest is preferred to Basic."""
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
        return request.HTTPDigestAuthHandler(passwords).get_authorization(asked, fields)
    except ValueError:  # an algorithm that this Python lacks; cameras offer MD5 beside it
        return None
