"""Events as HTTP requests."""

import base64
import json
from contextlib import closing, suppress
from http import HTTPStatus

import httpx

from fedprompt import __version__
from fedprompt.core.errors import FedPromptError, root_cause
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
    """POSTs each event as JSON, on httpx's bare transport.

    That takes no proxy, logs no URL, and follows no redirect, which could lead anywhere.
    """

    def __init__(self, url: WebhookUrl, credentials: Credentials) -> None:
        self.name = str(url)
        self._target = url.target.encode()
        if credentials.tls:
            credentials.tls.load_default_certs()  # the folder's ca.crt may be meant for a broker
        self._transport = httpx.HTTPTransport(verify=credentials.tls or True, trust_env=False)
        self._headers = {
            "Connection": "close",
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
        request = httpx.Request(
            "POST",
            self.name,
            content=body,
            headers=self._headers | {"Idempotency-Key": json.loads(body)["id"]},
            extensions={"target": self._target, "timeout": httpx.Timeout(TIMEOUT_S).as_dict()},
        )
        try:
            answer = self._transport.handle_request(request)
        except httpx.ProtocolError as error:
            raise FedPromptError("It gave no answer in HTTP. Check the scheme and port.") from error
        except httpx.TransportError as error:
            raise unreachable(root_cause(error)) from error
        with closing(answer), suppress(httpx.TransportError):
            next(answer.iter_raw(_MAX_READ_BYTES), None)  # or its server would see a broken pipe
        return answer.status_code
