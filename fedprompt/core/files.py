"""Writing files so that a crash or a power cut leaves the old content or the new, never a mix.

Most of what is written here can identify people, so it is private to its owner unless the caller
says that it is public.
"""

import errno
import fcntl
import hashlib
import logging
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from filelock import AcquireReturnProxy, FileLock, Timeout

from fedprompt.core.errors import FedPromptError, StorageError

log = logging.getLogger(__name__)

MAX_READ_BYTES = 10**9

_SQLITE_HEADER = b"SQLite format 3\0"
_PRECIOUS_SUFFIXES = (".sqlite", ".toml", ".safetensors", ".onnx", ".xml", ".bin")
_PARTIAL_SUFFIX, _LOCK = ".partial", ".lock"
_SHARED = stat.S_IRWXG | stat.S_IRWXO
_PROBE_S = 0.3  # `is_held` takes the lock for an instant


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. Check the path, its rights and the free space."
        ) from error


def open_private(path: str | Path, flags: int) -> int:
    """Open a file that others must not read. Pass this as the `opener` of `open` or `io.FileIO`."""
    is_new = not os.path.lexists(path)
    descriptor = os.open(path, flags, 0o600)
    if is_new:
        _give_to_folders_owner(Path(path), descriptor)
    else:
        make_private(Path(path))
    return descriptor


def make_private(path: Path) -> None:
    """Leave to its owner a file or folder that everyone may read.

    One that was opened to a group alone stays so. So do pipes, devices and the likes of /tmp.
    """
    mode = path.stat().st_mode
    is_own = stat.S_ISREG(mode) or (stat.S_ISDIR(mode) and not mode & stat.S_ISVTX)
    if is_own and mode & stat.S_IRWXO:
        with suppress(OSError):
            path.chmod(stat.S_IMODE(mode) & ~_SHARED)
        if path.stat().st_mode & stat.S_IRWXO:  # it is another user's, or on FAT
            _warn_once_of(path)


@cache
def _warn_once_of(path: Path) -> None:
    log.warning("Every user can read %s. Have its owner run `chmod go=` on it, or move it.", path)


def make_private_folder(folder: Path) -> None:
    """Make a folder that others cannot enter, or close one that is there."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    make_private(folder)


def _give_to_folders_owner(path: Path, descriptor: int) -> None:
    """What root writes within a user's private folder is theirs, or their service would fail."""
    if os.geteuid() != 0:
        return
    folders = (folder.stat() for folder in path.resolve().parents)
    if private := next((own for own in folders if not own.st_mode & stat.S_IRWXO), None):
        with suppress(OSError):  # root in a container may lack the right
            os.fchown(descriptor, private.st_uid, private.st_gid)


@contextmanager
def atomic_file(path: Path, *, is_public: bool = False) -> Iterator[BinaryIO]:
    """Give a stream whose content replaces `path` only if the block ends without an error.

    A file that `is_public` holds nothing about people, and gets the rights that the umask allows.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb", opener=None if is_public else open_private) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        flush_to_disk(path.parent)


def write_atomically(path: Path, content: bytes, *, is_public: bool = False) -> None:
    with atomic_file(path, is_public=is_public) as stream:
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
def exclusive_folder(folder: Path, *, is_public: bool = False) -> Iterator[None]:
    """Hold a state folder for this process alone, and clear what a killed one left half written.

    Unless it `is_public`, other users are shut out, also from what an earlier release left there.
    """
    taken = f"{folder} is in use by another process. Stop it, or give each one its own --state."
    with _locked(folder / _LOCK, _PROBE_S, taken, f"keep state in {folder}", "--state"):
        if not is_public:
            make_private(folder)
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
