"""Events as HTTP requests."""

import base64
import json
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from fedprompt import __version__
from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.mqtt.credentials import Credentials
from fedprompt.site.delivery.destinations import WebhookUrl
from fedprompt.site.delivery.receiver import TIMEOUT_S, RejectedError, unreachable

_ABOUT_THE_EVENT = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_MAX_READ_BYTES = 64 * 1024


class Webhook:
    """POSTs each event as JSON. It follows no redirect, which could lead people's data anywhere."""

    def __init__(self, url: WebhookUrl, credentials: Credentials) -> None:
        self.name = str(url)
        self._url = url
        self._tls = credentials.tls
        if self._tls:
            self._tls.load_default_certs()  # the folder's ca.crt may be meant for a broker
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"fedprompt/{__version__}",
        }
        if url.user is not None:
            login = f"{url.user}:{url.password or credentials.password or ''}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def keep_connected(self) -> None:
        """Each request has a connection of its own."""

    def send(self, body: str) -> None:
        status = self._post(body)
        if status in _ABOUT_THE_EVENT:
            raise RejectedError(f"It answered {status} to an event. Its own log may say why.")
        if status // 100 == 3:
            raise FedPromptError(
                f"It answered {status}, a redirect. Give the URL that it leads to."
            )
        if status // 100 != 2:
            raise FedPromptError(f"It answered {status}. Check the URL, its login and its own log.")

    def close(self) -> None:
        """Nothing is held open."""

    def _post(self, body: str) -> int:
        headers = self._headers | {"Idempotency-Key": json.loads(body)["id"]}
        try:
            with closing(self._connection()) as connection:
                connection.request("POST", self._url.target, body.encode(), headers)
                with connection.getresponse() as answer, suppress(OSError, HTTPException):
                    answer.read(_MAX_READ_BYTES)  # or its server would see a broken connection
        except OSError as error:
            raise unreachable(error) from error
        except HTTPException as error:
            raise FedPromptError("Its answer is not HTTP. Check the scheme and port.") from error
        return answer.status

    def _connection(self) -> HTTPConnection:
        url = self._url
        if url.tls:
            return HTTPSConnection(url.host, url.port, timeout=TIMEOUT_S, context=self._tls)
        return HTTPConnection(url.host, url.port, timeout=TIMEOUT_S)
