"""The code blocks of the manual."""

import re
import shlex
import textwrap
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "examples" / "jetson.md"]


def blocks_of(page):
    found = re.findall(r"^ *```(sh|python)\n(.*?)^ *```", page.read_text(), re.S | re.M)
    return [(kind, textwrap.dedent(text)) for kind, text in found]


def files_of(page):
    """The TOML blocks whose first line names their file, joined where several name one."""
    files = defaultdict(str)
    block = r"^```toml\n# (?:more of )?(\S+\.toml)\n(.*?)^```"
    for name, text in re.findall(block, page.read_text(), re.S | re.M):
        files[name] += text
    return list(files.items())


def commands_of(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [[word for word in words if word != "&"] for words in lines if words]


def with_recordings(config):
    """A config file with recordings in place of its cameras, so that the run ends."""
    return re.sub(r'"rtsps?://.*?"', '"door.mp4"', config).replace("api = 8000", "api = 0")
