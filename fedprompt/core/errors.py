"""Errors that a user can act on. Commands print them without a traceback."""

from collections.abc import Sequence
from importlib.util import find_spec

_TRAIN = ("torch", "timm", "open_clip", "onnx", "huggingface_hub", "packaging", "tokenizers")
_EXTRA_MODULES = {
    "cpu": ("onnxruntime",),
    "serve": ("amqtt",),
    "secure": ("cryptography", "Cryptodome"),
    "provision": ("cryptography",),
    "privacy": ("dp_accounting",),
    "clip": ("tokenizers",),
    "gallery": ("faiss",),
    "video": ("faiss", "av", "onnx", "trackforge"),
    "api": ("faiss", "argon2", "fastapi"),
    "detector": (*_TRAIN, "transformers"),
    "ray": ("ray",),
    "score": ("motrics",),
    "simulate": ("matplotlib",),
    "tune": ("torch",),
    "train": _TRAIN,
}


class FedPromptError(Exception):
    """Bad input or a bad environment. The message gives the place, the cause and the remedy."""


class BrokenImageError(FedPromptError):
    """One image cannot be read, which a caller may choose to survive."""


class TooFewImagesError(FedPromptError):
    """What is left to tune on is not enough."""


class DamagedError(FedPromptError):
    """Stored or received bytes are not as they were written."""


class StorageError(FedPromptError):
    """A file cannot be written, as on a full disk. Trying again later may work."""


class CancelledError(Exception):
    """Long work was asked to stop."""


def is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # of the package that would hold it
        return False


def has_extra(extra: str) -> bool:
    return all(map(is_installed, _EXTRA_MODULES[extra]))


def require_extra(extra: str, purpose: str) -> None:
    """Stop before any work when an optional dependency is missing."""
    missing = [module for module in _EXTRA_MODULES[extra] if not is_installed(module)]
    if missing:
        raise FedPromptError(
            f"{purpose} needs the '{extra}' extra ({', '.join(missing)} not found). "
            f"In the fedprompt folder, run: pip install '.[{extra}]'"
        )


def brief_list(names: Sequence[object], limit: int = 8) -> str:
    """Join names for a message, however many there are."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def root_cause(error: BaseException) -> BaseException:
    """Return the system's error that a library has wrapped, or else the error itself."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return cause or error


def first_line(error: BaseException) -> str:
    """The part of a library's error that fits inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".: ") if lines else type(error).__name__
