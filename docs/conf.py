"""The manual as a site, for `make docs`. Its root is the repository's, so links hold in both."""

import os
import re
import shutil
import subprocess
from itertools import groupby
from pathlib import Path

from sphinx.application import Sphinx

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = "docs/_site/examples"

# A page that is missing here fails the build. Each is a name in docs/, or TITLE <PATH>.
NAVIGATION = {
    "Guides": [f"guides/{name}" for name in ("demo", "one-box", "site", "jetsons", "experiment")],
    "Reference": [
        f"reference/{name}"
        for name in (
            *("cameras", "detectors", "people", "counts", "console", "events", "learning"),
            *("models", "deploying", "operations", "security", "experiments", "methods"),
            *("commands", "config", "python"),
        )
    ],
    "Results": ["results/ids", "results/gains", "results/speed", "tested"],
    "Internals": ["internals/architecture", "internals/linking", "internals/formats"],
    "More": [
        "glossary",
        "_site/examples",
        "../examples/jetson",
        "Changelog <CHANGELOG>",
        "credits",
    ],
}

project = html_title = "fedprompt"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "examples/*.md"]
exclude_patterns = list(
    {path.name for path in ROOT.iterdir()} - {"README.md", "CHANGELOG.md", "docs", "examples"}
)

extensions = ["myst_parser"]
myst_enable_extensions = ["html_image"]
myst_heading_anchors = 4
smartquotes = False  # they would turn --flag into a dash
suppress_warnings = ["misc.highlighting_failure"]  # a block in an unknown language stays plain

html_theme = "furo"
html_static_path = ["_site/style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_use_index = False


def setup(app: Sphinx) -> None:
    app.connect("source-read", _adapt)
    app.connect("build-finished", _copy_home)


def _adapt(app: Sphinx, page: str, source: list[str]) -> None:
    folder = (ROOT / page).parent
    source[0] = re.sub(r"(?<=\]\()[^)#:]+(?=\))", lambda link: _target(link[0], folder), source[0])
    if page == root_doc:
        source[0] += _navigation()
    if page == EXAMPLES:
        source[0] += _examples()


def _target(link: str, folder: Path) -> str:
    """A site has no folders to browse, so a link to one of examples leads to the list of them."""
    path = (folder / link).resolve()
    if not (path.is_dir() and path.is_relative_to(ROOT / "examples")):
        return link
    anchor = path.relative_to(ROOT / "examples").parts[:1]
    return "#".join([os.path.relpath(ROOT / f"{EXAMPLES}.md", folder), *anchor])


def _navigation() -> str:
    text = "\n```{toctree}\n:hidden:\n\nHome <self>\n```\n"
    for caption, pages in NAVIGATION.items():
        entries = "\n".join(page if "<" in page else f"docs/{page}" for page in pages)
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"
    return text


def _examples() -> str:
    """Only tracked files, since trying the examples leaves keys among them."""
    listed = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "examples", text=True)
    names = sorted(listed.splitlines(), key=lambda name: ("/" in name, name))
    text = ""
    for folder, own in groupby(names, key=lambda name: name.split("/")[0] if "/" in name else ""):
        text += f"\n## {folder}\n\n" if folder else "\n"
        text += "".join(f"- [{name}](../../examples/{name})\n" for name in own)
    return text


def _copy_home(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")
