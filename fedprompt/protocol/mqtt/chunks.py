"""Prompts and updates in pieces that fit a broker whose messages may have 128 KB."""

import struct
from dataclasses import dataclass

import xxhash

from fedprompt.core.errors import FedPromptError

CHUNK_BYTES = 96 * 1024
_VERSION = 1
_MAGIC = b"FPCH"
_HEADER = struct.Struct(">4sH16sII")  # magic, version, the transfer's name and size, the index
_CHECKSUM_BYTES = 8  # at the end: XXH3-64 of all before it


def chunk_count(size: int) -> int:
    return -(-size // CHUNK_BYTES)


@dataclass(frozen=True)
class Transfer:
    """Prompts or an update, to be sent in chunks."""

    name: str  # 32 hex digits that change with the content
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> "Transfer":
        return cls(xxhash.xxh3_128_hexdigest(content), content)

    @property
    def indices(self) -> range:
        return range(chunk_count(len(self.content)))

    def chunk(self, index: int) -> bytes:
        header = _HEADER.pack(_MAGIC, _VERSION, bytes.fromhex(self.name), len(self.content), index)
        data = memoryview(self.content)[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES]
        checksum = xxhash.xxh3_64(header)
        checksum.update(data)
        return b"".join((header, data, checksum.digest()))


@dataclass(frozen=True)
class Chunk:
    """One received piece of a transfer."""

    transfer: str
    size: int  # of the whole transfer
    index: int
    data: memoryview

    @property
    def offset(self) -> int:
        return self.index * CHUNK_BYTES

    @classmethod
    def read(cls, payload: bytes, max_size: int) -> "Chunk":
        if len(payload) <= _HEADER.size + _CHECKSUM_BYTES or not payload.startswith(_MAGIC):
            raise FedPromptError("It is not a fedprompt chunk.")
        _, version, name, size, index = _HEADER.unpack_from(payload)
        checked = memoryview(payload)[:-_CHECKSUM_BYTES]
        data = checked[_HEADER.size :]
        if version != _VERSION:
            raise FedPromptError(f"It has chunk format {version}. Upgrade fedprompt here.")
        if size > max_size or len(data) > CHUNK_BYTES:
            raise FedPromptError(
                f"It is larger than this bundle's limit of {max_size:,} bytes, "
                f"in chunks of {CHUNK_BYTES:,}."
            )
        fits = len(data) == min(CHUNK_BYTES, size - index * CHUNK_BYTES)
        if not fits or xxhash.xxh3_64_digest(checked) != payload[-_CHECKSUM_BYTES:]:
            raise FedPromptError("It was damaged on the way.")
        return cls(name.hex(), size, index, data)


class Assembler:
    """Joins chunks in memory, in any order and with repeats. A new transfer ends the last."""

    def __init__(self) -> None:
        self._transfer: tuple[str, int] | None = None
        self._pieces: dict[int, memoryview] = {}

    def add(self, chunk: Chunk) -> bytes | None:
        """Return the content once this chunk completes it."""
        if self._transfer != (chunk.transfer, chunk.size):
            self._transfer, self._pieces = (chunk.transfer, chunk.size), {}
        self._pieces[chunk.index] = chunk.data
        if len(self._pieces) < (count := chunk_count(chunk.size)):
            return None
        return b"".join([self._pieces.pop(index) for index in range(count)])

    def missing(self, transfer: str, size: int) -> list[int]:
        held = self._pieces if self._transfer == (transfer, size) else {}
        return [index for index in range(chunk_count(size)) if index not in held]
