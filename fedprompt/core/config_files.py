"""TOML files as people write them, and a command's settings from such a file and its flags."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record, explain, suggest
from fedprompt.core.textfiles import read_secret, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

C = TypeVar("C", bound="Config")

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")  # ${NAME} or ${file:PATH}; $${ stays text
_FROM_FILE = "file:"
_LONGEST_NAME_BYTES = 255


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:  # also for a number of 5,000 digits
        raise FedPromptError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and use / in paths."
        ) from error


@contextmanager
def inside(place: object) -> Iterator[None]:
    """Say where the errors of this block were found."""
    try:
        yield
    except FedPromptError as error:
        raise FedPromptError(f"{place}: {error}") from error


def tidy_key(key: str) -> str:
    """Normalise a key, which may be spelt as its flag is, or with underscores, in any case."""
    return key.strip().lower().lstrip("-").replace("-", "_")


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def as_list(value: Any) -> list[Any]:
    """Make a list for a flag that repeats, whose key may hold one value."""
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_assignments(assignments: Any) -> dict[str, Any]:
    """Read the values of --set KEY=VALUE, or of a [set] table."""
    if not isinstance(assignments, Mapping):
        pairs = [str(text).partition("=") for text in as_list(assignments or [])]
        for key, equals, _ in pairs:
            if not equals:
                raise FedPromptError(f"--set {key!r} has no value. Write it as KEY=VALUE.")
        assignments = {key: value for key, _, value in pairs}
    return {  # true becomes text, as in a flag, so that it cannot pass for 1
        tidy_key(key): str(value).strip().lower() if isinstance(value, str | bool) else value
        for key, value in assignments.items()
    }


def beside(folder: Path, path: Any) -> Any:
    """Resolve a path written in a file of that folder. What is no path is left for validation."""
    if isinstance(path, list):
        return [beside(folder, each) for each in path]
    if not isinstance(path, str) or not path.strip():
        return path
    return str(folder / os.path.expanduser(path.strip()))  # noqa: PTH111 (it never raises)


def checked_path(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("this must be a path, in quotes")
    if any(ord(letter) < 32 for letter in str(value)):
        raise ValueError(r"a \ in this path was read as an escape. Use / instead")
    if any(len(os.fsencode(name)) > _LONGEST_NAME_BYTES for name in Path(value).parts):
        raise ValueError(f"a name in this path is over {_LONGEST_NAME_BYTES} bytes long")
    return value


Word: TypeAlias = Annotated[str, AfterValidator(lambda text: text.strip().lower())]
Assignments: TypeAlias = Annotated[dict[str, Any], BeforeValidator(parse_assignments)]
UserPath: TypeAlias = Annotated[
    Path,
    BeforeValidator(checked_path),
    AfterValidator(lambda path: Path(os.path.expanduser(path))),  # noqa: PTH111
]


def flag(metavar: str, meaning: str, default: Any = None, **more: Any) -> Any:
    """Declare a setting that is also a flag. `more` is for pydantic's `Field`, such as bounds."""
    if "default_factory" not in more:
        more["default"] = default
    return Field(title=metavar, description=meaning, **more)


def switch(meaning: str) -> Any:
    """Declare a setting that is also a flag without a value."""
    return Field(default=False, description=meaning)


class Config(Record):
    """A command's settings, or one table of them. Keys are the flags' names."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)
    removed: ClassVar[Mapping[str, str]] = {}  # former keys, each with the reason that it went
    _home: Path = PrivateAttr(default=Path())

    def model_post_init(self, home: Path | None, /) -> None:
        self._home = home or Path()

    @property
    def home(self) -> Path:
        """The folder that default paths start from: the file's, or else the working one."""
        return self._home

    @classmethod
    def flags(cls) -> dict[str, FieldInfo]:
        """Return the fields that its command's flags are made from, in the order of its help."""
        return dict(cls.model_fields)

    @classmethod
    def load(cls: type[C], path: Path | None = None, flags: Mapping[str, Any] | None = None) -> C:
        """Read a file, whose paths are relative to itself, and the flags that override it."""
        if path is None:
            return cls.checked(flags or {})
        stored = read_toml(path)
        with inside(path):
            stored = cls.located(_expanded(stored, path.parent), path.parent)
            return cls.checked(cls.overridden(stored, flags or {}), path.parent)

    @classmethod
    def checked(cls: type[C], values: Mapping[str, Any], home: Path | None = None) -> C:
        try:
            return cls.model_validate(values, context=home)
        except ValidationError as error:
            raise FedPromptError(f"Bad setting: {explain(error)}.") from error

    @classmethod
    def with_tidy_keys(cls, table: Mapping[str, Any]) -> dict[str, Any]:
        """Normalise a table's keys. An unknown one stays as typed, for the message about it."""
        tidied: dict[str, Any] = {}
        for typed, value in table.items():
            key = tidy_key(typed) if tidy_key(typed) in cls.setting_names() else typed
            if key in tidied:
                raise FedPromptError(f"The key {key!r} is given twice. Keep one.")
            tidied[key] = value
        return tidied

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Return the table with its paths made relative to the folder."""
        paths = {key for key, field in cls.model_fields.items() if holds(field.annotation, Path)}
        return {
            key: beside(folder, value) if key in paths else value
            for key, value in cls.with_tidy_keys(table).items()
        }

    @classmethod
    def overridden(cls, stored: dict[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """Let each flag replace its key, but --set only the settings that it names."""
        merged = stored | dict(flags)
        if "set" in stored and "set" in flags:
            merged["set"] = parse_assignments(stored["set"]) | parse_assignments(flags["set"])
        return merged

    @classmethod
    def prepared(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Change the table one last time before its fields are validated."""
        return table

    @classmethod
    def advice_on(cls, unknown_key: str) -> str:
        return suggest(unknown_key, cls.setting_names())

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            raise ValueError("this must be a table of KEY = VALUE lines")
        for key in table:
            if reason := cls.removed.get(tidy_key(key)):
                raise FedPromptError(f"The key {key!r} is gone, as {reason}. Remove it.")
            if tidy_key(key) not in cls.setting_names():
                raise FedPromptError(f"Unknown key {key[:40]!r}. {cls.advice_on(tidy_key(key))}")
        return cls.prepared(cls.with_tidy_keys(table))

    @field_validator("*", mode="before")
    @classmethod
    def _check_number(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would read true as 1."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and holds(annotation, int, float):
            raise ValueError(f"this must be a number, not {str(value).lower()}")
        return value


def holds(annotation: Any, *types: type) -> bool:
    """Whether a field's type is one of these, or is made of one."""
    return annotation in types or any(holds(part, *types) for part in get_args(annotation))


def _expanded(value: Any, folder: Path) -> Any:
    """Replace each reference to the environment, or to a file, by what that holds."""
    if isinstance(value, dict):
        return {key: _expanded(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, folder) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda reference: _resolved(reference, folder), value)
    return value


def _resolved(reference: re.Match[str], folder: Path) -> str:
    is_escaped, name = reference[1], reference[2].strip()
    if is_escaped:
        return reference[0][1:]
    if name.startswith(_FROM_FILE):
        path = Path(beside(folder, name.removeprefix(_FROM_FILE)))
        if "\0" in name:
            raise FedPromptError(r"A \ in a ${file:} was read as an escape. Use / instead.")
        return read_secret(path, "secret")
    if not os.environ.get(name):
        raise FedPromptError(
            f"The environment variable {name[:40]!r} is not set. Set it, or write $${{ for ${{."
        )
    return os.environ[name]
