"""The page of commands and flags, in the groups that --help has."""

import typer

from fedprompt.cli import help_pages
from tests.manual.test_links_and_flags import PROGRAMS
from tests.reference.markdown import bounds, default_and_meaning, prose, required, table

_INTRODUCTION = """\
There are two programs, and both take `--version`. Every command takes `-h` or `--help`.
`fedprompt serve`, `fedprompt site` and `edge_runtime run` also read their flags from
[a config file](config.md)."""


def blocks():
    yield from ("# Commands", _INTRODUCTION)
    sections = {}
    for program, app in reversed(PROGRAMS.items()):  # a device's come first
        group = typer.main.get_command(app)
        for heading, commands in help_pages.command_sections(group).items():
            for own in commands:
                sections.setdefault(heading, {}).update(_in_order(own, (program, own.name)))
    for heading, commands in sections.items():
        yield f"## {heading}"
        yield table(["command", "what it does"], [_summary(*own) for own in commands.items()])
        for name, command in commands.items():
            yield from _command(name, command)


def _in_order(command, words):
    """By name: the command, or each one that it holds."""
    if not isinstance(command, help_pages.Group):
        return {" ".join(words): command}
    sections = help_pages.command_sections(command).values()
    return {" ".join([*words, own.name]): own for commands in sections for own in commands}


def _summary(name, command):
    required(command.help, name)
    return f"[`{name}`](#{name.replace(' ', '-')})", prose(help_pages.summary_of(command))


def _command(name, command):
    yield f"### {name}"
    yield prose(help_pages.description_of(command))
    yield "\n".join(["```sh", *help_pages.examples_of(command), "```"])
    if not command.sections:
        yield _table(command.params, name)
        return
    for heading, params in help_pages.flag_sections(command, command.params).items():
        yield from (f"**{heading}**", _table(params, name))


def _table(params, command):
    return table(["flag", "default", "meaning"], [_row(own, command) for own in params])


def _row(own, command):
    written = f"`{help_pages.written(own)}`"
    default = "" if own.default is None or own.default is False else f"`{own.default}`"
    text = required(own.help, f"{written} of {command}")
    default, meaning = default_and_meaning("required" if own.required else default, text)
    if allowed := bounds(own.min, own.max):
        written += f" ({allowed})"
    if own.multiple and "Repeat" not in meaning:
        meaning += " Repeats."
    return written, default, meaning
