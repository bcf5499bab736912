"""Events as MQTT messages. The fleet's `Link` may lose a message, and this may not."""

import time
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.connection import AT_LEAST_ONCE, KEEPALIVE_S, new_client
from fedprompt.site.delivery.receiver import TIMEOUT_S, unreachable

SUBSCRIBERS_RETURN_S = 150.0  # common clients back off for up to 2 minutes

_POLL_S = 0.2
# Only MQTT 5 tells of a message that the ACL refused. Earlier ones acknowledge it, and drop it.
_VERSIONS = (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311)
_CHECK_LOGIN = "Check the URL's scheme, port and user, and the credentials."


class Publisher:
    """Publishes one event at a time, and waits for the broker to acknowledge it.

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
