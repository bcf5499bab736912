"""The systems that take events: a topic on an MQTT broker, or a webhook."""

import base64
import json
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Protocol

import httpx
from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedprompt import __version__
from fedprompt.core.errors import FedPromptError, first_line, root_cause
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.connection import AT_LEAST_ONCE, KEEPALIVE_S, new_client
from fedprompt.protocol.mqtt.credentials import Credentials
from fedprompt.site.delivery.destinations import WebhookUrl

TIMEOUT_S = 10.0  # for a connection, and for each answer

SUBSCRIBERS_RETURN_S = 150.0  # common clients back off for up to 2 minutes

_POLL_S = 0.2
# Only MQTT 5 tells of a message that the ACL refused. Earlier ones acknowledge it, and drop it.
_VERSIONS = (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311)
_CHECK_LOGIN = "Check the URL's scheme, port and user, and the credentials."

_ABOUT_THE_EVENT = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_MAX_READ_BYTES = 64 * 1024
_BODY_S = 0.2  # for the rest of an answer, once its status has come
_LONGEST_WAIT_S = 3600.0  # that Retry-After can ask for


class RejectedError(FedPromptError):
    """The receiver works, and will not take this one event."""


class BusyError(FedPromptError):
    """The receiver has asked to be left alone for a while."""

    def __init__(self, status: int, wait_s: float) -> None:
        super().__init__(f"It answered {status}, and asked for a wait of {wait_s:.0f} s.")
        self.wait_s = wait_s


class Receiver(Protocol):
    """Used by one thread. A FedPromptError from it means that the event has not arrived."""

    name: str  # for logs and health reports, so without secrets

    def keep_connected(self) -> None:
        """Called before each event, and often between them."""

    def send(self, body: str) -> None:
        """Return once the receiver has acknowledged it."""

    def close(self) -> None: ...


def unreachable(error: BaseException) -> FedPromptError:
    """Explain why a connection could not be made."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return FedPromptError(
            f"It is not trusted ({error.verify_message.rstrip('.')}). "
            "Put its authority's ca.crt in the folder of --events-credentials."
        )
    cause = getattr(error, "strerror", None) or first_line(error)
    return FedPromptError(f"It is unreachable ({cause}). Check the URL, and that it runs.")


class Publisher:
    """Publishes one event at a time, and waits for the broker to acknowledge it.

    The fleet's `Link` may lose a message, and this may not.
    A broker that restarts may have forgotten its subscribers. So after an outage, an event that
    nobody subscribes to counts as undelivered until they have had time to return.
    """

    def __init__(self, address: Address, topic: str, *, had_outage: bool = False) -> None:
        self.name = f"{address}/{topic}"
        self._address = address
        self._topic = topic
        self._had_outage = had_outage
        self._subscribers_due_at = 0.0
        self._client: Client | None = None
        self._answer: ReasonCode | None = None

    def keep_connected(self) -> None:
        if self._client and self._client.loop(0) == MQTTErrorCode.MQTT_ERR_SUCCESS:
            return
        if self._client:
            self.close()
        try:
            self._connect()
        except BaseException:
            self.close()
            raise
        if self._had_outage:
            self._subscribers_due_at = time.monotonic() + SUBSCRIBERS_RETURN_S

    def send(self, body: str) -> None:
        assert self._client
        self._answer = None
        self._client.publish(self._topic, body, AT_LEAST_ONCE)
        answer = self._awaited_answer(self._client)
        if answer is None:
            self.close()
            raise FedPromptError("It did not acknowledge an event. Check the broker and its ACL.")
        if answer.is_failure:
            raise FedPromptError(
                f"It refused an event ({answer}). Allow the topic in its ACL, "
                "as `fedprompt provision --events TOPIC` does."
            )
        if answer == "No matching subscribers" and time.monotonic() < self._subscribers_due_at:
            raise FedPromptError("The broker is back, but nobody has subscribed to the topic yet.")

    def close(self) -> None:
        self._had_outage = True
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                client.disconnect()

    def _connect(self) -> None:
        *others, last = self._address.nodes
        for node in others:
            with suppress(FedPromptError):
                return self._connect_to(node)
        return self._connect_to(last)

    def _connect_to(self, node: Address) -> None:
        for version in _VERSIONS:
            self._client = new_client(node, node.new_client_id(), version)
            self._client.connect_timeout = TIMEOUT_S
            self._client.on_connect = self._client.on_publish = self._on_answer
            self._answer = None
            try:
                self._client.connect(node.host, node.port, KEEPALIVE_S)
            except OSError as error:
                raise unreachable(error) from error
            answer = self._awaited_answer(self._client)
            if answer is not None and not answer.is_failure:
                return
            if answer is not None and answer != "Unsupported protocol version":
                raise FedPromptError(f"It refused the connection ({answer}). {_CHECK_LOGIN}")
        raise FedPromptError(f"It closed the connection, or gave no answer. {_CHECK_LOGIN}")

    def _on_answer(self, _: Any, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        self._answer = reason

    def _awaited_answer(self, client: Client) -> ReasonCode | None:
        deadline = time.monotonic() + TIMEOUT_S
        while self._answer is None and time.monotonic() < deadline:
            if client.loop(_POLL_S) != MQTTErrorCode.MQTT_ERR_SUCCESS:
                break
        return self._answer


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
        answer = self._post(body)
        status = answer.status_code
        if status in (429, 503) and (wait_s := _retry_after_s(answer)):
            raise BusyError(status, wait_s)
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

    def _post(self, body: str) -> httpx.Response:
        line = _Line()
        request = httpx.Request(
            "POST",
            self.name,
            content=body,
            headers=self._headers | {"Idempotency-Key": json.loads(body)["id"]},
            extensions={
                "target": self._target,
                "timeout": httpx.Timeout(TIMEOUT_S).as_dict(),
                "trace": line.trace,
            },
        )
        with closing(line):
            try:
                with line.cut_after(2 * TIMEOUT_S):
                    answer = self._transport.handle_request(request)
            except httpx.ProtocolError as error:
                raise FedPromptError(
                    "It gave no answer in HTTP. Check the scheme and port."
                ) from error
            except httpx.TransportError as error:
                raise unreachable(root_cause(error)) from error
            with closing(answer), suppress(httpx.TransportError), line.cut_after(_BODY_S):
                next(
                    answer.iter_raw(_MAX_READ_BYTES), None
                )  # or its server would see a broken pipe
        return answer


class _Line:
    """One request's connection. httpx times each read, so an answer that drips would never end."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":  # a copy, as TLS takes the original
            self._socket = details["return_value"].get_extra_info("socket").dup()

    @contextmanager
    def cut_after(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self._cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _cut(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _retry_after_s(answer: httpx.Response) -> float:
    """Read the header, which gives seconds or a date. Without a sound one, give 0."""
    text = answer.headers.get("Retry-After", "").strip()
    try:
        wait_s = (
            int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except (ValueError, OverflowError):
        return 0.0
    return min(max(wait_s, 0.0), _LONGEST_WAIT_S)
