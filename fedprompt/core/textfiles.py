"""Text files as editors and spreadsheets save them."""

import logging
import re
from pathlib import Path

import chardetng_py
import webencodings

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes

log = logging.getLogger(__name__)

_WESTERN_ANSI = "windows-1252"
_WESTERN_DOMAIN = b"fr"  # chardetng's hint; without it, short Western files pass for other ANSIs
_REMEDY = "Save it as UTF-8."


def read_text(path: Path) -> str:
    """Decode as a browser does, but refuse other ANSIs, which a short file cannot tell apart."""
    content = read_bytes(path)
    guess = chardetng_py.detect(content, allow_utf8=True, tld=_WESTERN_DOMAIN)
    unreadable = FedPromptError(f"{path} is not text in UTF-8, UTF-16 or Western ANSI. {_REMEDY}")
    try:
        unmarked = _WESTERN_ANSI if guess == _WESTERN_ANSI else "utf-8"  # a byte order mark wins
        text, encoding = webencodings.decode(content, unmarked, errors="strict")
    except UnicodeDecodeError as error:
        raise unreadable from error
    if "\0" in text:
        raise unreadable
    if encoding.name == _WESTERN_ANSI:
        log.warning("%s was read as Western ANSI, which garbles other alphabets. %s", path, _REMEDY)
    return "\n".join(text.rstrip("\x1a").splitlines())


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, without spaces at their ends."""
    text = re.sub(r"\Asep=.\n", "\n", read_text(path))  # Excel's hint at the separator
    lines = enumerate(text.splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip().strip(' \t,;"')]
