"""Who may call a server, and what a browser may do with its answers.

A program has the server's token, and an operator gets one for a session by signing in. There is no
cookie. The console sends its token as any client does, so a browser never adds it to another
page's request.
"""

import base64
import logging
import os
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedprompt.core.errors import FedPromptError
from fedprompt.core.reminders import Reminders
from fedprompt.core.textfiles import read_text
from fedprompt.core.urls import is_loopback, parse_host
from fedprompt.web.operators import Operators
from fedprompt.web.sessions import PROGRAM, Caller, Sessions, address_of

SESSION_PATH = "/v1/session"

_READING = ("GET", "HEAD")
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

_reminders = Reminders(logging.getLogger(__name__))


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


def caller_of(scope: Scope) -> str | None:
    """Name who made a request that has passed the guard: their address, and any operator."""
    caller = scope.get("user")
    address = address_of(scope)
    return f"{caller.name} at {address}" if caller and caller.name else address


class Guard:
    """Middleware that refuses a request before its body is read, unless its path is public.

    With `operators`, it also answers at /v1/session, where they sign in and out. A viewer may only
    GET, and POST to the paths that are `only_reading`.

    With `takes_password`, a browser asks for the token as a password. It then adds that to any
    page's request, so this is only for a server on which no request changes anything.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        is_public: Callable[[str], bool],
        *,
        operators: Operators | None = None,
        only_reading: Collection[str] = (),
        takes_password: bool = False,
    ) -> None:
        self._app = app
        self._token = token
        self._is_public = is_public
        self._sessions = Sessions(operators)
        self._only_reading = only_reading
        self._takes_password = takes_password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            answer = await self._own_answer(Request(scope, receive))
        except FedPromptError as error:  # the operators' file is damaged, so they all wait
            _reminders.warn("operators", str(error))
            detail = "Nobody can sign in at present. The server's log has the cause."
            answer = JSONResponse({"detail": detail}, 503)
        await (answer or self._app)(scope, receive, send_with_headers)

    async def _own_answer(self, request: Request) -> Response | None:
        """A refusal, or an answer about a session. None lets the request through."""
        method, path = request.method, request.scope["path"]
        if method in _READING and self._is_public(path):
            return None
        if (method, path) == ("POST", SESSION_PATH):
            return await self._sessions.sign_in(request)
        given = self._given_token(request.headers)
        if not (self._token or self._sessions.are_required):
            if refusal := _refusal_unless_local(request):
                return refusal
            caller: Caller | None = PROGRAM
        elif self._token and secrets.compare_digest(given, self._token.encode()):
            caller = PROGRAM
        else:
            caller = self._sessions.caller(given)
        if caller is None:
            return self._challenge()
        request.scope["user"] = caller
        if path == SESSION_PATH and method == "DELETE":
            self._sessions.end(given)
            return Response(status_code=204)
        if path == SESSION_PATH and method == "GET":
            return JSONResponse(asdict(caller))
        only_reads = method in _READING or (method == "POST" and path in self._only_reading)
        if caller.role == "admin" or only_reads:
            return None
        return JSONResponse({"detail": "A viewer can change nothing. Ask an admin."}, 403)

    def _challenge(self) -> Response:
        detail, challenge = "Send the header Authorization: Bearer TOKEN.", "Bearer"
        ways = ["token"] if self._token else []
        if self._sessions.are_required:
            detail += f" An operator gets a token from POST {SESSION_PATH}."
            ways.insert(0, "password")
        if self._takes_password:
            detail += " In a browser, give the token as the password."
            challenge = 'Basic realm="fedprompt"'
        headers = {"WWW-Authenticate": challenge}
        return JSONResponse({"detail": detail, "sign_in": ways}, 401, headers)

    def _given_token(self, headers: Headers) -> bytes:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and self._takes_password:
            with suppress(ValueError):
                return base64.b64decode(given).partition(b":")[2].strip()
        return given.strip().encode() if scheme.lower() == "bearer" else b""


def _refusal_unless_local(request: Request) -> Response | None:
    """Refuse other names than loopback's, which a web site may have pointed at this machine."""
    headers, scope = request.headers, request.scope
    host = headers.get("host", "localhost")  # only a program leaves it out, never a browser
    named = parse_host(host)
    # Browsers set these headers, and a page cannot. An image's request has only the second.
    is_own_origin = headers.get("origin") in (None, f"{scope['scheme']}://{host}")
    is_own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    is_front_page = scope["path"] == "/"  # which holds no data, and which other pages may link to
    if named and is_loopback(named[0]) and is_own_origin and (is_own_site or is_front_page):
        return None
    detail = (
        "Without a token, only local programs and this server's own page may call, "
        "at localhost or 127.0.0.1."
    )
    return JSONResponse({"detail": detail}, 403)
