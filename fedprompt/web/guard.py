"""Who may call the API, and what a browser may do with its answers.

There is no cookie. The console sends the token as any client does, so a browser never adds it to
another page's request.
"""

from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedprompt.core.loopback import names_loopback
from fedprompt.web.tokens import bears_token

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


class Guard:
    """Middleware that refuses a request before its body is read, unless its path is public."""

    def __init__(self, app: ASGIApp, token: str | None, is_public: Callable[[str], bool]) -> None:
        self._app = app
        self._token = token
        self._is_public = is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        is_public = scope["method"] in ("GET", "HEAD") and self._is_public(scope["path"])
        refusal = None if is_public else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._token:
            if bears_token(headers.get("authorization", ""), self._token):
                return None
            detail = "Send the header Authorization: Bearer TOKEN."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if names_loopback(headers.get("host", "")) and not _is_from_another_page(headers):
            return None
        detail = (
            "Without a token, only local programs and the console may call, "
            "at localhost or 127.0.0.1."
        )
        return JSONResponse({"detail": detail}, 403)


def _is_from_another_page(headers: Headers) -> bool:
    """Browsers set these headers, and a page cannot. An image's request has only the second."""
    own = f"http://{headers['host']}"
    if headers.get("origin", own) != own:
        return True
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
