"""Carrying a secure round's questions to devices, and their answers back."""

from collections.abc import Callable
from dataclasses import dataclass

from fedprompt.broker.rounds.secure import SecureCoordinator
from fedprompt.broker.transport.dispatcher import Dispatcher
from fedprompt.broker.transport.registry import DeviceRegistry
from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.mqtt.messages import Status
from fedprompt.protocol.secure.messages import Answer, framed, unframed

CANNOT_MASK = (
    "This fleet runs secure rounds, and this device cannot mask its update. "
    "It still serves the fleet's prompts. To tune, it needs a client that has secure rounds."
)

_FIRST_TIMEOUT_S = 8.0
_MAX_TIMEOUT_S = 64.0


@dataclass(frozen=True)
class _Asked:
    """When a device was last asked, and how long it then has."""

    at: float
    timeout_s: float


class SecureRelay:
    """Asks each device until it answers, less and less often."""

    def __init__(
        self,
        coordinator: SecureCoordinator,
        registry: DeviceRegistry,
        dispatcher: Dispatcher,
        refuse: Callable[[str, str], None],  # given a device and the reason
    ) -> None:
        self._coordinator = coordinator
        self._registry = registry
        self._dispatcher = dispatcher
        self._refuse = refuse
        self._attempt = coordinator.attempt
        self._asked: dict[str, _Asked] = {}

    def screened(self, device: str, status: Status) -> Status:
        """The status without what a secure round cannot use."""
        if status.heard is None:  # it has just connected or started, and may have lost the question
            self._asked.pop(device, None)
        offer = status.offer if self._coordinator.attempt.step == "masked" else None
        return status.model_copy(update={"tunes": status.tunes and status.masks, "offer": offer})

    def receive(self, device: str, payload: bytes) -> bool:
        """Return whether the answer was wanted."""
        answer = unframed(Answer, payload)
        try:
            return self._coordinator.take(device, answer)
        except FedPromptError as error:
            self._refuse(device, str(error))
            return False

    def ask(self, now: float) -> None:
        attempt = self._coordinator.attempt
        if attempt is not self._attempt:
            self._attempt = attempt
            self._asked = {}
        for device in sorted(self._coordinator.pending):
            peer = self._registry.peers.get(device)
            if not (peer and peer.online and peer.status):
                continue
            if attempt.step == "masked" and peer.status.offer:
                continue
            last = self._asked.get(device)
            if last and now - last.at < last.timeout_s:
                continue
            if not self._dispatcher.has_room:
                return
            timeout_s = min(2 * last.timeout_s, _MAX_TIMEOUT_S) if last else _FIRST_TIMEOUT_S
            self._asked[device] = _Asked(now, timeout_s)
            self._dispatcher.send(device, framed(attempt.question_for(device)))
