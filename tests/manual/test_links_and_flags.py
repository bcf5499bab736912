import re
import subprocess
import sys

import pytest
import typer

from fedprompt.cli import edge, main
from tests.manual.pages import PAGES, ROOT, blocks_of, commands_of

REFERENCE = ROOT / "docs" / "reference"
PROGRAMS = {"fedprompt": main.app, "edge_runtime": edge.app}


def leaves(command, words):
    if not hasattr(command, "commands"):
        return {words: command}
    found = (leaves(own, (*words, name)) for name, own in command.commands.items())
    return {key: value for each in found for key, value in each.items()}


COMMANDS = {
    words: command
    for name, app in PROGRAMS.items()
    for words, command in leaves(typer.main.get_command(app), (name,)).items()
}


def assert_parses(words):
    (name,) = [name for name in COMMANDS if tuple(words[: len(name)]) == name]
    COMMANDS[name].make_context(name[-1], words[len(name) :])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    for words in (w for kind, text in blocks_of(page) if kind == "sh" for w in commands_of(text)):
        if words[0] in PROGRAMS:
            assert_parses(words)
        assert all((ROOT / word).exists() for word in words if word.startswith("benchmarks/"))


def test_the_files_on_the_paths_of_a_frame_and_a_prompt_exist():
    page = ROOT / "docs" / "internals" / "architecture.md"
    named = re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text())
    assert named
    for name in named:
        assert (ROOT / name).exists() or (ROOT / "edge_runtime" / name).exists(), name


@pytest.mark.parametrize(
    ("name", "heading"),
    [(("edge_runtime", "run"), "A device"), (("fedprompt", "serve"), "The aggregator")],
)
def test_every_key_of_a_config_file_is_documented(name, heading):
    section = (REFERENCE / "config.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    keys = {option.opts[0][2:] for option in COMMANDS[name].params} - {"config", "check"}
    assert keys <= set(re.findall(r"^\| `([\w-]+)`", section, re.M))


@pytest.mark.parametrize("name", COMMANDS, ids=" ".join)
def test_help_has_an_example_that_parses(name):
    examples = re.findall(r"Example: (.*)", COMMANDS[name].help)
    assert examples
    for words in commands_of("\n".join(examples)):
        assert_parses(words)


def test_help_loads_no_heavy_library():
    script = """
import sys
from fedprompt.cli import edge, main
assert not {"numpy", "PIL", "torch", "onnxruntime", "paho", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
