"""The secret that an HTTP server asks for beyond loopback."""

import os
import secrets
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.textfiles import read_text

_MIN_LENGTH = 16


def read_token(file: Path | None, variable: str) -> str | None:
    """From the file, or else from the environment variable. None if neither is given."""
    token = (read_text(file) if file else os.environ.get(variable, "")).strip()
    is_usable = len(token) >= _MIN_LENGTH and token.isascii() and token.isprintable()
    if (token or file) and not is_usable:
        raise FedPromptError(
            f"The token in {file or variable} is not one line of {_MIN_LENGTH} or "
            "more ASCII characters. Make one with: openssl rand -hex 16"
        )
    return token or None


def bears_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header is `Bearer TOKEN`."""
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(
        given.strip().encode(), token.encode()
    )
