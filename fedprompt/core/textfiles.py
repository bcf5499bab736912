"""Text files as editors and spreadsheets save them."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import chardetng_py
import webencodings

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, reading

log = logging.getLogger(__name__)

_WESTERN_ANSI = "windows-1252"
_WESTERN_DOMAIN = b"fr"  # chardetng's hint; without it, short Western files pass for other ANSIs
_BLOCK_BYTES = 2**20
_REMEDY = "Save it as UTF-8."


def read_text(path: Path) -> str:
    """Decode as a browser does, but refuse other ANSIs, which a short file cannot tell apart."""
    text = "".join(_decoded(path, iter([read_bytes(path)])))
    return "\n".join(text.rstrip("\x1a").splitlines())


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, without spaces at their ends."""
    return list(_numbered(read_text(path).splitlines()))


def streamed_lines(path: Path) -> Iterator[tuple[int, str]]:
    """As `numbered_lines`, for a file of any size. Its first megabyte decides its encoding."""
    with reading(path), path.open("rb") as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        yield from _numbered(_lines_in(path, _decoded(path, blocks)))


def _decoded(path: Path, blocks: Iterator[bytes]) -> Iterator[str]:
    first = next(blocks, b"")
    # A block may end within a letter, but not within a line's end.
    sample = first.rpartition(b"\n")[0] if len(first) == _BLOCK_BYTES else first
    guess = chardetng_py.detect(sample, allow_utf8=True, tld=_WESTERN_DOMAIN)
    unmarked = _WESTERN_ANSI if guess == _WESTERN_ANSI else "utf-8"  # a byte order mark wins
    unreadable = FedPromptError(f"{path} is not text in UTF-8, UTF-16 or Western ANSI. {_REMEDY}")
    try:
        texts, encoding = webencodings.iter_decode(chain([first], blocks), unmarked, "strict")
        for text in texts:
            if "\0" in text:
                raise unreadable
            yield text
    except UnicodeDecodeError as error:
        raise unreadable from error
    if encoding.name == _WESTERN_ANSI:
        log.warning("%s was read as Western ANSI, which garbles other alphabets. %s", path, _REMEDY)


def _lines_in(path: Path, texts: Iterable[str]) -> Iterator[str]:
    rest = ""
    for text in texts:
        *lines, rest = (rest + text).splitlines(keepends=True) or [""]
        if len(rest) > _BLOCK_BYTES:
            raise FedPromptError(
                f"{path} has a line of over a megabyte. Check that it is the file."
            )
        yield from lines
    yield rest.rstrip("\x1a")


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        is_hint = number == 1 and re.fullmatch(r"sep=.[\r\n]*", line)  # Excel's, at the separator
        if not is_hint and line.strip().strip(' \t,;"'):
            yield number, line.strip()
