"""Text files as editors and spreadsheets save them."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import chardetng_py
import webencodings

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes

log = logging.getLogger(__name__)

_MAX_BYTES = 250 * 10**6
_WESTERN_ANSI = "windows-1252"
_WESTERN_DOMAIN = b"fr"  # a hint, without which short Western files pass for other ANSIs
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


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, without spaces at their ends."""
    for number, line in enumerate(_lines(path), 1):
        is_hint = number == 1 and re.fullmatch(r"sep=.", line)  # Excel's, at the separator
        if not is_hint and line.strip().strip(' \t,;"'):
            yield number, line.strip()


def _lines(path: Path) -> list[str]:
    """Decode as a browser does, but refuse other ANSIs, which a short file cannot tell apart."""
    content = read_bytes(path, _MAX_BYTES)
    guess = chardetng_py.detect(content, allow_utf8=True, tld=_WESTERN_DOMAIN)
    with suppress(UnicodeDecodeError):
        text, encoding = webencodings.decode(
            content, guess if guess == _WESTERN_ANSI else "utf-8", "strict"
        )
        if encoding.name == _WESTERN_ANSI:
            log.warning(
                "%s was read as Western ANSI, which garbles other alphabets. %s", path, _REMEDY
            )
        if "\0" not in text:
            return text.rstrip("\x1a").splitlines()
    raise FedPromptError(f"{path} is not text in UTF-8, UTF-16 or Western ANSI. {_REMEDY}")
