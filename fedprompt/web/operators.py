"""The people who may sign in to a console, as its state folder holds them."""

from __future__ import annotations

import fcntl
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from pydantic import Field

from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.files import make_private_folder, reading, write_atomically, writing
from fedprompt.core.records import Record, Versioned, read_record, suggest
from fedprompt.protocol.mqtt.topics import checked_name

if TYPE_CHECKING:
    from argon2 import PasswordHasher

Role: TypeAlias = Literal["viewer", "admin"]

OPERATORS = "operators.json"
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 12, 256

_MIN_DISTINCT_CHARACTERS = 5


class Operator(Record):
    """What one person may do, and the hash of their password."""

    role: Role
    password_hash: str = Field(repr=False)


class _File(Versioned):
    """What operators.json holds."""

    operators: dict[str, Operator] = Field(default_factory=dict)


class Operators:
    """The operators of one state folder. A server reads them anew, so a change holds at once."""

    def __init__(self, state: Path) -> None:
        self.path = state.expanduser() / OPERATORS
        self._were_set_up = False

    @property
    def are_set_up(self) -> bool:
        """Whether anyone was ever added, so that removing the last one opens nothing."""
        with reading(self.path):
            self._were_set_up = self._were_set_up or self.path.exists()
        return self._were_set_up

    def read(self) -> dict[str, Operator]:
        """Return them by name."""
        remedy = "Delete it, and add the operators again."
        stored = read_record(_File, self.path, remedy) if self.are_set_up else None
        return dict(stored.operators) if stored else {}

    def add(self, name: str, password: str, role: Role) -> bool:
        """Add one, or give them a new password and role. Return whether they are new."""
        name = operator_name(name)
        _check_password(password, name)
        operator = Operator(role=role, password_hash=_hasher().hash(_normalised(password)))
        with self._editing() as operators:
            is_new = name not in operators
            operators[name] = operator
        return is_new

    def remove(self, name: str) -> None:
        name = operator_name(name)
        if name not in (known := self.read()):
            raise FedPromptError(f"{self.path} has no operator {name!r}. {suggest(name, known)}")
        with self._editing() as operators:
            operators.pop(name, None)

    def verified(self, name: str, password: str) -> Operator | None:
        """Return the operator, if that is their password. It takes as long for an unknown name."""
        from argon2.exceptions import InvalidHashError, VerificationError

        if (operator := self.read().get(name)) is None:
            _hasher().hash(password)
            return None
        try:
            _hasher().verify(operator.password_hash, _normalised(password))
        except (VerificationError, InvalidHashError):
            return None
        return operator

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Operator]]:
        """Two commands take turns, or one could bring back whom the other has removed."""
        with writing(self.path):
            make_private_folder(self.path.parent)
            folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            operators = self.read()
            yield operators
            write_atomically(self.path, _File(operators=operators).encode())
        finally:
            os.close(folder)


def operator_name(typed: str) -> str:
    """Check a name, and spell it one way. A phone's keyboard would begin it with a capital."""
    return checked_name(typed.lower(), "operator's name")


@cache
def _hasher() -> PasswordHasher:
    """Return Argon2id, with the parameters of RFC 9106 for little memory."""
    require_extra("api", "An operator's password")
    from argon2 import PasswordHasher

    return PasswordHasher()


def _normalised(password: str) -> str:
    """Keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", password)


def _check_password(password: str, name: str) -> None:
    if not (MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH and password.isprintable()):
        raise FedPromptError(
            f"A password has {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} printable characters. "
            "Four random words make a good one."
        )
    if len(set(password.lower().replace(name, ""))) < _MIN_DISTINCT_CHARACTERS:
        raise FedPromptError("That password is easy to guess. Four random words make a good one.")
