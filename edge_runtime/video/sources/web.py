"""HTTP requests, made here so that each one's certificate and login are under our control."""

import ssl
from functools import partial
from http import HTTPStatus
from http.client import HTTPResponse
from http.cookiejar import CookieJar
from urllib import request
from urllib.parse import urljoin, urlsplit

from fedprompt.edge_runtime.video.sources import timing
from fedprompt.edge_runtime.video.sources.failures import NoVideoError, refusal
from fedprompt.edge_runtime.video.sources.logins import authorization
from fedprompt.edge_runtime.video.sources.origin import Origin
from fedprompt.edge_runtime.video.sources.timing import Watchdog
from fedprompt.edge_runtime.video.sources.tls import Trust
from fedprompt.edge_runtime.video.sources.urls import escaped, may_share_login

_MAX_REDIRECTS = 5


class WebClient:
    """One connection's requests. FFmpeg's callbacks must not raise, so `failure` keeps errors."""

    def __init__(self, origin: Origin, trust: Trust, watchdog: Watchdog) -> None:
        self.watchdog = watchdog
        self.failure: NoVideoError | None = None
        self._origin = origin
        self._trust = trust
        self._cookies = CookieJar()

    def get(self, url: str, offset: int = 0) -> HTTPResponse:
        """Follow redirects, and log in only where the user's own URL leads."""
        headers = {"User-Agent": "fedprompt"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        for _ in range(_MAX_REDIRECTS):
            response = self._get_logging_in(url, headers)
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            response.close()
            if response.status >= HTTPStatus.BAD_REQUEST or "Location" not in response.headers:
                raise refusal(response.status)
            url = urljoin(url, response.headers["Location"])
        raise NoVideoError("it redirects without end", "Check its URL.")

    def _get_logging_in(self, url: str, headers: dict[str, str]) -> HTTPResponse:
        if urlsplit(url).scheme not in ("http", "https"):
            raise NoVideoError("it points to something other than HTTP", "Check its URL.")
        asked = request.Request(escaped(url), headers=headers)
        response = self._trust.connect(partial(self._send, asked))
        has_login = self._origin.user is not None and may_share_login(self._origin.place, url)
        if response.status != HTTPStatus.UNAUTHORIZED or not has_login:
            return response
        response.close()
        challenges = response.headers.get_all("WWW-Authenticate", [])
        if login := authorization(self._origin, challenges, "GET", asked.selector):
            asked = request.Request(asked.full_url, headers=headers | {"Authorization": login})
            return self._trust.connect(partial(self._send, asked))
        return response

    def _send(self, asked: request.Request, context: ssl.SSLContext) -> HTTPResponse:
        opener = request.OpenerDirector()  # the usual one follows redirects, and opens local files
        opener.add_handler(request.ProxyHandler())
        opener.add_handler(request.HTTPHandler())
        opener.add_handler(request.HTTPSHandler(context=context))
        opener.add_handler(request.HTTPCookieProcessor(self._cookies))
        return opener.open(asked, timeout=timing.PATIENCE_S)
