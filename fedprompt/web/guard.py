"""Who may call a server, and what a browser may do with its answers.

There is no cookie. The console sends the token as any client does, so a browser never adds it to
another page's request.
"""

import base64
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedprompt.core.errors import FedPromptError
from fedprompt.core.textfiles import read_text
from fedprompt.core.urls import is_loopback, parse_host

_MIN_TOKEN_LENGTH = 16
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-store",  # a forgotten person must not stay in a browser's cache
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def read_token(file: Path | None, variable: str) -> str | None:
    """Read a server's token from the file, or else the environment. None if neither has one."""
    token = (read_text(file) if file else os.environ.get(variable, "")).strip()
    is_usable = len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()
    if (token or file) and not is_usable:
        raise FedPromptError(
            f"The token in {file or variable} is not one line of {_MIN_TOKEN_LENGTH} or "
            "more ASCII characters. Make one with: openssl rand -hex 16"
        )
    return token or None


class Guard:
    """Middleware that refuses a request before its body is read, unless its path is public.

    With `takes_password`, a browser asks for the token as a password. It then adds that to any
    page's request, so this is only for a server on which no request changes anything.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        is_public: Callable[[str], bool],
        *,
        takes_password: bool = False,
    ) -> None:
        self._app = app
        self._token = token
        self._is_public = is_public
        self._takes_password = takes_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_public = scope["method"] in ("GET", "HEAD") and self._is_public(scope["path"])
        refusal = None if is_public else self._refusal(scope["path"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        if not self._token:
            return _refusal_unless_local(path, headers)
        if secrets.compare_digest(self._given_token(headers), self._token.encode()):
            return None
        detail, challenge = "Send the header Authorization: Bearer TOKEN.", "Bearer"
        if self._takes_password:
            detail += " In a browser, give the token as the password."
            challenge = 'Basic realm="fedprompt"'
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": challenge})

    def _given_token(self, headers: Headers) -> bytes:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and self._takes_password:
            with suppress(ValueError):
                return base64.b64decode(given).partition(b":")[2].strip()
        return given.strip().encode() if scheme.lower() == "bearer" else b""


def _refusal_unless_local(path: str, headers: Headers) -> Response | None:
    """Refuse other names than loopback's, which a web site may have pointed at this machine."""
    host = headers.get("host", "localhost")  # only a program leaves it out, never a browser
    named = parse_host(host)
    # Browsers set these headers, and a page cannot. An image's request has only the second.
    is_own_origin = headers.get("origin") in (None, f"http://{host}")
    is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    is_front_page = path == "/"  # which holds no data, and which other pages may link to
    if named and is_loopback(named[0]) and is_own_origin and (is_own_site or is_front_page):
        return None
    detail = (
        "Without a token, only local programs and this server's own page may call, "
        "at localhost or 127.0.0.1."
    )
    return JSONResponse({"detail": detail}, 403)
