import re

import pytest
import typer
from typer.testing import CliRunner

from fedprompt.cli.help_pages import examples_of
from tests.manual.test_links_and_flags import COMMANDS, PROGRAMS


def help_of(program, *words):
    result = CliRunner().invoke(PROGRAMS[program], [*words, "--help"], terminal_width=78)
    assert result.exit_code == 0, result.exception
    return result.output


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_lists_each_command_once_by_who_needs_it(program):
    page = help_of(program)
    assert re.findall(r"^(\w.*):$", page, re.M) == [
        "Options",
        "Running a site",
        "Models",
        "Research",
    ]
    listed = page.partition("Running a site:")[2]
    commands = typer.main.get_command(PROGRAMS[program]).commands
    assert sorted(re.findall(r"^  ([\w-]+)", listed, re.M)) == sorted(commands)
    assert "..." not in listed


def test_every_gallery_command_is_under_a_heading():
    page = help_of("edge_runtime", "gallery")
    assert "Backups:" in page and "Commands:" not in page


@pytest.mark.parametrize("name", COMMANDS, ids=" ".join)
def test_a_page_has_each_flag_once_and_whole_examples(name):
    page, command = help_of(*name), COMMANDS[name]
    flags = [own.opts[0] for own in command.params if own.param_type_name == "option"]
    assert sorted(re.findall(r"^  (--[\w-]+)", page.partition("Examples:")[2], re.M)) == sorted(
        flags
    )
    assert all(f"  {example}\n" in page for example in examples_of(command))
    assert command.sections or len(flags) <= 15, "Sort so many flags into sections."
