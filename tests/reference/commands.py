"""The page of commands and flags."""

import re
from itertools import groupby

from tests.manual.test_links_and_flags import COMMANDS
from tests.reference.markdown import bounds, default_and_meaning, prose, required, table

_INTRODUCTION = """\
There are two programs, and both take `--version`. Every command takes `-h` or `--help`.
`fedprompt serve` and `edge_runtime run` also read their flags from [a config file](config.md)."""


def blocks():
    yield from ("# Commands", _INTRODUCTION)
    for program, own in groupby(COMMANDS, key=lambda words: words[0]):
        names = list(own)
        yield f"## {program}"
        yield table(["command", "what it does"], map(_summary, names))
        for words in names:
            yield from _command(words)


def _summary(words):
    link = f"[`{' '.join(words[1:])}`](#{'-'.join(words)})"
    return link, prose(COMMANDS[words].help.split("\n\n")[0])


def _command(words):
    name, command = " ".join(words), COMMANDS[words]
    text = required(command.help, name).replace("\b\n", "")
    yield f"### {name}"
    yield prose(re.sub(r"\s*Example: .*", "", text).strip())
    yield "\n".join(["```sh", *re.findall(r"Example: (.*)", text), "```"])
    rows = [_row(own, name) for own in command.params]
    yield table(["flag", "default", "meaning"], rows)


def _row(own, command):
    if own.param_type_name == "argument":
        written = f"`{own.name.upper()}{'...' if own.nargs == -1 else ''}`"
    else:
        value = "" if own.is_flag else f" {own.metavar or 'VALUE'}"
        written = f"`{' / '.join([*own.opts, *own.secondary_opts])}{value}`"
    default = "" if own.default is None or own.default is False else f"`{own.default}`"
    text = required(own.help, f"{written} of {command}")
    default, meaning = default_and_meaning("required" if own.required else default, text)
    if allowed := bounds(own.min, own.max):
        written += f" ({allowed})"
    if own.multiple and "Repeat" not in meaning:
        meaning += " Repeats."
    return written, default, meaning
