"""Text files as editors and spreadsheets save them."""

import codecs
import re
from pathlib import Path

from fedprompt.core.files import read_bytes


def read_text(path: Path) -> str:
    content = read_bytes(path)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")  # what Windows calls ANSI
    return "\n".join(text.rstrip("\x1a").splitlines())


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, without spaces at their ends."""
    text = re.sub(r"\Asep=.\n", "\n", read_text(path))  # Excel's hint at the separator
    lines = enumerate(text.splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip().strip(' \t,;"')]
