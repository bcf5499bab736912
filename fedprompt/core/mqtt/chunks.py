"""Prompts and updates in pieces that fit any common broker (AWS IoT Core takes 128 KB)."""

import hashlib
import math
import struct
import zlib

from fedprompt.core.errors import FedPromptError

CHUNK_BYTES = 96 * 1024
_VERSION = 1
_MAGIC = b"FPCH"
# Magic, version, index, count, SHA-256 of the whole, CRC-32 of this chunk's data.
_HEADER = struct.Struct(">4sHII32sI")


def split(content: bytes) -> list[bytes]:
    whole = hashlib.sha256(content).digest()
    pieces = [content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES)]
    return [
        _HEADER.pack(_MAGIC, _VERSION, index, len(pieces), whole, zlib.crc32(piece)) + piece
        for index, piece in enumerate(pieces)
    ]


class Assembler:
    """Joins one sender's chunks, in any order and with repeats. A new transfer ends the last."""

    def __init__(self, max_bytes: int) -> None:
        self._max_chunks = math.ceil(max_bytes / CHUNK_BYTES)
        self._transfer: tuple[bytes, int] | None = None
        self._pieces: dict[int, bytes] = {}

    def add(self, chunk: bytes) -> bytes | None:
        """Return the content once this chunk completes it."""
        if len(chunk) <= _HEADER.size or not chunk.startswith(_MAGIC):
            raise FedPromptError("It is not a fedprompt chunk.")
        _, version, index, count, whole, checksum = _HEADER.unpack_from(chunk)
        piece = chunk[_HEADER.size :]
        if version != _VERSION:
            raise FedPromptError(f"It has chunk format {version}. Upgrade fedprompt here.")
        if count > self._max_chunks or len(piece) > CHUNK_BYTES:
            raise FedPromptError(
                f"It is larger than this bundle's limit of {self._max_chunks} chunks "
                f"of {CHUNK_BYTES:,} bytes."
            )
        if index >= count or zlib.crc32(piece) != checksum:
            raise FedPromptError("It was damaged on the way.")
        if self._transfer != (whole, count):
            self._transfer, self._pieces = (whole, count), {}
        self._pieces[index] = piece
        if len(self._pieces) < count:
            return None
        content = b"".join(self._pieces.pop(number) for number in range(count))
        if hashlib.sha256(content).digest() != whole:
            raise FedPromptError("Its transfer was damaged on the way.")
        return content
