"""Which module writes which page."""

from tests.manual.pages import ROOT
from tests.reference import commands, config, python

FOLDER = ROOT / "docs" / "reference"
WRITERS = {"commands.md": commands.blocks, "config.md": config.blocks, "python.md": python.blocks}

_NOTICE = "<!-- Written from the code by `make reference`. Edit the help texts and docstrings. -->"


def text_of(name):
    return "\n\n".join([_NOTICE, *WRITERS[name]()]) + "\n"
