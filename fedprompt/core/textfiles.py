"""Text files as editors and spreadsheets save them."""

import codecs
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes

log = logging.getLogger(__name__)

_WESTERN_ANSI = "windows-1252"
_UNMARKED = ["utf-8", _WESTERN_ANSI]  # the encodings of a file without a byte order mark
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_REMEDY = "Save it as UTF-8."


def read_text(path: Path) -> str:
    """Read a text file, with \\n for any line end."""
    return "\n".join(_lines(path))


def read_secret(path: Path, name: str) -> str:
    """Read the one line of a file that is not blank. `name` says what it holds."""
    lines = [line for line in _lines(path) if line.strip()]
    if len(lines) != 1:
        raise FedPromptError(f"{path} has {len(lines)} lines. Put the {name} alone on one.")
    return lines[0]


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Read the lines that are not blank, without spaces at their ends."""
    return list(streamed_lines(path))


def streamed_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the `numbered_lines` one by one."""
    for number, line in enumerate(_lines(path), 1):
        is_hint = number == 1 and re.fullmatch(r"sep=.", line)  # Excel's, at the separator
        if not is_hint and line.strip().strip(' \t,;"'):
            yield number, line.strip()


def _lines(path: Path) -> list[str]:
    from bs4 import UnicodeDammit  # here, as it would slow every command's --help

    if (content := read_bytes(path)) in _EMPTY:
        return []
    decoded = UnicodeDammit(content, user_encodings=_UNMARKED)
    text, encoding = decoded.unicode_markup, decoded.original_encoding
    marked = decoded.detector.sniffed_encoding
    is_sound = encoding == marked if marked else encoding in _UNMARKED
    if not text or not is_sound or decoded.contains_replacement_characters or "\0" in text:
        raise FedPromptError(f"{path} is not text in UTF-8, UTF-16 or Western ANSI. {_REMEDY}")
    if encoding == _WESTERN_ANSI:
        log.warning("%s was read as Western ANSI, which garbles other alphabets. %s", path, _REMEDY)
    return text.rstrip("\x1a").splitlines()
