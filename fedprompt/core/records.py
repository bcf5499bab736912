"""Validated, frozen records: the JSON in every file and message, and the settings users type."""

import difflib
import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes

log = logging.getLogger(__name__)

PRESET = "preset"

Presets: TypeAlias = Mapping[str, Mapping[str, Any]]


class Record(BaseModel):
    """A frozen, validated model that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    presets: ClassVar[Presets] = {}  # named sets of values, beside the defaults

    @classmethod
    def setting_names(cls) -> list[str]:
        """List the keys that a user may set."""
        return [*cls.model_fields, *([PRESET] if cls.presets else [])]


class Extensible(Record):
    """Part of a message. Later releases may add keys, so that a fleet can upgrade bit by bit."""

    model_config = ConfigDict(extra="ignore")


class Versioned(Record):
    """A record that is stored or sent. To change one's format, give it a higher default."""

    format_version: int = 1

    @classmethod
    def newest_version(cls) -> int:
        return cls.model_fields["format_version"].default

    def encode(self) -> bytes:
        return self.model_dump_json().encode()


R = TypeVar("R", bound=Record)
V = TypeVar("V", bound=Versioned)


def decode_record(kind: type[V], content: bytes | str, source: object, remedy: str = "") -> V:
    """Parse JSON from `source`. A newer format is reported as such, rather than as damage."""
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FedPromptError(f"{source} is not valid JSON. {remedy}".strip()) from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int) or version < 1:
        raise FedPromptError(f"{source} has no valid format_version. {remedy}".strip())
    check_not_newer(version, kind.newest_version(), source)
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise FedPromptError(f"{source} is invalid: {explain(error)}. {remedy}".strip()) from error


def read_record(kind: type[V], path: Path, remedy: str = "") -> V | None:
    """Read a stored record. Return None if there is no such file."""
    return decode_record(kind, read_bytes(path), path, remedy) if path.exists() else None


def check_not_newer(version: object, newest: int, source: object) -> None:
    if isinstance(version, int) and version > newest:
        raise FedPromptError(
            f"{source} has format version {version}, but this fedprompt reads up to "
            f"{newest}. Upgrade fedprompt here."
        )


def parse_settings(kind: type[R], values: Mapping[str, Any]) -> R:
    """Check settings as a user typed them; a misspelt key is answered with the nearest one."""
    for key in values:
        if key not in kind.setting_names():
            raise FedPromptError(f"Unknown setting {key!r}. {suggest(key, kind.setting_names())}")
    try:
        return kind.model_validate(expand_preset(kind, values))
    except ValidationError as error:
        raise FedPromptError(f"Bad setting: {explain(error)}.") from error


def expand_preset(kind: type[Record], values: Mapping[str, Any]) -> dict[str, Any]:
    """Put a preset's values in the place of its name. Those given beside it win."""
    if PRESET not in values or not kind.presets:
        return dict(values)
    defaults = {key: kind.model_fields[key].default for own in kind.presets.values() for key in own}
    name, presets = str(values[PRESET]), {"default": defaults, **kind.presets}
    if name not in presets:
        raise FedPromptError(f"Unknown preset {name!r}. {suggest(name, presets)}")
    return {**presets[name], **{key: value for key, value in values.items() if key != PRESET}}


def report_unused(typed: Iterable[str], reasons: Mapping[str, str], place: str = "") -> None:
    """Warn of each `typed` setting that `reasons` holds. An error would stop working commands."""
    prefix = f"{place}: " if place else ""
    for key in sorted(reasons.keys() & set(typed)):
        log.warning("%sThe setting %r has no effect, as %s. Remove it.", prefix, key, reasons[key])


def suggest(typed: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    nearest = difflib.get_close_matches(typed, choices, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Choose from: {', '.join(choices) or 'none'}."


def explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])[:80]
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{field!r}: {cause}" if field else cause
