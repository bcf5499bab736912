"""Writing files so that a crash or a power cut leaves the old content or the new, never a mix."""

import errno
import fcntl
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import AcquireReturnProxy, FileLock, Timeout

from fedprompt.core.errors import FedPromptError, StorageError

MAX_READ_BYTES = 10**9

_SQLITE_HEADER = b"SQLite format 3\0"
_PRECIOUS_SUFFIXES = (".sqlite", ".toml", ".safetensors", ".onnx", ".xml", ".bin")
_PARTIAL_SUFFIX, _LOCK = ".partial", ".lock"
_PROBE_S = 0.3  # `is_held` takes the lock for an instant


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Check the path, its rights and the free space."
        ) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Give a stream whose content replaces `path` only if the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        flush_to_disk(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as stream:
        stream.write(content)


def check_writable(path: Path) -> None:
    """Fail as writing would for lack of rights or of a folder, without making anything."""
    with writing(path):
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if nearest != path and not nearest.is_dir():
            raise OSError(errno.ENOTDIR, f"{nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise OSError(errno.EACCES, f"{nearest} is read-only for this user")


def flush_to_disk(path: Path) -> None:
    """Make a file's content, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedPromptError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_bytes(path: Path, limit: float = MAX_READ_BYTES) -> bytes:
    """Read a whole file. One over the `limit` is surely not the one that was meant."""
    with reading(path):
        if (size := path.stat().st_size) > limit:
            raise FedPromptError(
                f"{path} has {size / 1e6:,.0f} MB, and such a file has {limit / 1e6:,.0f} MB at "
                "most. Check that it is the right one."
            )
        return path.read_bytes()


def check_replaceable(path: Path) -> None:
    """Refuse, as an output, what looks like a gallery, a backup, a config or a model."""
    is_precious = path.suffix.lower() in _PRECIOUS_SUFFIXES
    if path.is_file():
        with suppress(OSError), path.open("rb") as stream:
            is_precious |= stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    if is_precious:
        raise FedPromptError(
            f"{path} looks like a gallery, a config or a model, and would be overwritten. "
            "Give another file."
        )


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Keep other processes from making the same file, and fail now if it is out of reach."""
    lock = path.with_name(f".{path.name}.lock")
    taken = f"Another process is working on {path}. Stop it, or choose another --out."
    with _locked(lock, 0, taken, f"write {path}", "--out"):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def exclusive_folder(folder: Path) -> Iterator[None]:
    """Hold a state folder for this process alone, and clear what a killed one left half written."""
    taken = f"{folder} is in use by another process. Stop it, or give each one its own --state."
    with _locked(folder / _LOCK, _PROBE_S, taken, f"keep state in {folder}", "--state"):
        clear_partial_files(folder)
        yield


def _locked(
    path: Path, timeout_s: float, taken: str, purpose: str, flag: str
) -> AcquireReturnProxy:
    """Take a lock file, which `with` then releases. The other arguments word the errors."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path).acquire(timeout_s)
    except Timeout as error:
        raise FedPromptError(taken) from error
    except OSError as error:
        raise FedPromptError(
            f"Cannot {purpose}: {error.strerror}. Choose another {flag}."
        ) from error


def is_held(folder: Path) -> bool:
    """Whether a process has it through `exclusive_folder`. Reading rights are enough to ask."""
    try:
        with (folder / _LOCK).open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def clear_partial_files(folder: Path) -> None:
    for partial in folder.glob(f".{'[0-9a-f]' * 32}{_PARTIAL_SUFFIX}"):
        partial.unlink()
