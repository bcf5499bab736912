"""Signing operators in, within limits on guessing. Sessions live in memory, on the server."""

import hashlib
import logging
import math
import secrets
import time
from dataclasses import asdict, dataclass

import anyio
from cachetools import LRUCache, TTLCache
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from fedprompt.core.errors import FedPromptError
from fedprompt.core.rate_limit import TokenBucket
from fedprompt.core.records import Record
from fedprompt.web.operators import Operator, Operators, Role, operator_name

log = logging.getLogger(__name__)

SESSION_S = 12 * 3600
MAX_SESSIONS = 1000

# Wrong passwords: how many a second, and at once. A name's allowance refills faster than an
# address's, so that no single machine can lock an operator out.
_FROM_AN_ADDRESS = (1 / 60, 5)
_FOR_A_NAME = (2 / 60, 20)
_MAX_ALLOWANCES = 10_000
_MAX_BODY_BYTES = 4096
_MAX_ADDRESS_LENGTH = 64  # a proxy may have set it


@dataclass(frozen=True)
class Caller:
    """Who makes a request. Only an operator has a name."""

    name: str | None
    role: Role


PROGRAM = Caller(None, "admin")  # with the server's token, or on a loopback server that needs none


class _Login(Record):
    """The body of a request to sign in."""

    name: str
    password: str


def address_of(scope: Scope) -> str | None:
    client = scope.get("client")
    return client[0][:_MAX_ADDRESS_LENGTH] if client else None


class Sessions:
    """The operators who are signed in. It belongs to the server's event loop."""

    def __init__(self, operators: Operators | None) -> None:
        self._operators = operators
        self._by_digest = TTLCache[bytes, tuple[str, Operator]](MAX_SESSIONS, SESSION_S, _now)
        self._allowances = LRUCache[tuple[str, str | None], TokenBucket](_MAX_ALLOWANCES)
        self._hashing = anyio.Lock()  # each hash takes 64 MB

    @property
    def are_required(self) -> bool:
        return self._operators is not None and self._operators.are_set_up

    def caller(self, token: bytes) -> Caller | None:
        """Whose session it is. None once it has expired, or they were removed or changed."""
        session = self._by_digest.get(_digest(token))
        if session is None or self._operators is None:
            return None
        name, operator = session
        return Caller(name, operator.role) if self._operators.read().get(name) == operator else None

    def end(self, token: bytes) -> None:
        self._by_digest.pop(_digest(token), None)

    async def sign_in(self, request: Request) -> Response:
        """Answer a name and a password with a session's token, or with why there is none."""
        if self._operators is None or not self.are_required:
            return _refusal(404, "This server has no operators. See `fedprompt operators add`.")
        if (login := await _read_login(request)) is None:
            return _refusal(422, 'Send JSON with a "name" and a "password".')
        address = address_of(request.scope)
        async with self._hashing:
            allowances = [
                self._allowances.setdefault(("address", address), TokenBucket(*_FROM_AN_ADDRESS)),
                self._allowances.setdefault(("name", login.name), TokenBucket(*_FOR_A_NAME)),
            ]
            if wait_s := math.ceil(max(own.wait_s(_now()) for own in allowances)):
                detail = f"There were too many wrong passwords. Try again in {wait_s} s."
                return JSONResponse({"detail": detail}, 429, {"Retry-After": str(wait_s)})
            verify = self._operators.verified
            operator = await anyio.to_thread.run_sync(verify, login.name, login.password)
            if operator is None:
                for allowance in allowances:
                    allowance.take(_now())
                log.warning("A sign-in from %r failed", address)  # the name may be a password
                return _refusal(401, "The name or the password is wrong.")
        token = secrets.token_urlsafe()
        self._by_digest[_digest(token.encode())] = login.name, operator
        log.info("%s signed in from %r, as %s", login.name, address, operator.role)
        caller = asdict(Caller(login.name, operator.role))
        return JSONResponse({"token": token, **caller, "expires_in_s": SESSION_S})


async def _read_login(request: Request) -> _Login | None:
    """Another site's page cannot send JSON's media type, and so cannot use up an allowance."""
    if request.headers.get("content-type", "").partition(";")[0].lower() != "application/json":
        return None
    body = b""
    try:
        async for piece in request.stream():
            if len(body := body + piece) > _MAX_BODY_BYTES:
                return None
        login = _Login.model_validate_json(body)
        return _Login(name=operator_name(login.name), password=login.password)
    except (ClientDisconnect, ValidationError, FedPromptError):
        return None


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)


def _digest(token: bytes) -> bytes:
    """Tokens are looked up by this, so that the time of a lookup tells nothing about them."""
    return hashlib.sha256(token).digest()


def _now() -> float:
    return time.monotonic()
