"""Another system that takes events, as a courier sees it."""

import ssl
from typing import Protocol

from fedprompt.core.errors import FedPromptError, first_line

TIMEOUT_S = 10.0  # for a connection, and for each answer


class RejectedError(FedPromptError):
    """The receiver works, and will not take this one event."""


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
