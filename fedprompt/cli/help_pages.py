"""How --help is laid out: commands and flags under headings, and examples on one line each."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup

_EXAMPLE = re.compile(r"^Example: (.*)$", re.MULTILINE)


class Command(TyperCommand):
    """A command. `sections` gives each heading's flags, and the rest are "Options"."""

    sections: ClassVar[Mapping[str, str]] = {}

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = flag_sections(self, self.params).get("Arguments", ())
        pieces = (written(own) if own.required else f"[{written(own)}]" for own in arguments)
        return ["[OPTIONS]", *pieces]

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(description_of(self))
        with formatter.section("Examples"):
            for example in examples_of(self):
                formatter.write(f"  {example}\n")  # never wrapped, so that it can be pasted

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, params in flag_sections(self, self.get_params(ctx)).items():
            with formatter.section(heading):
                formatter.write_dl([(written(own), _meaning(own)) for own in params])


class Group(TyperGroup):
    """A set of commands. `sections` gives each heading's, and the rest are "Commands"."""

    sections: ClassVar[Mapping[str, str]] = {}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, commands in command_sections(self).items():
            rows = [(own.name.ljust(width), summary_of(own)) for own in commands]
            with formatter.section(heading):
                formatter.write_dl(rows)


class App(typer.Typer):
    """A Typer whose help pages are laid out as above."""

    def __init__(self, description: str, cls: type[Group] = Group, **settings: Any) -> None:
        super().__init__(
            help=description, cls=cls, no_args_is_help=True, rich_markup_mode=None, **settings
        )

    def command(self, name: str | None = None, *, cls: Any = Command, **settings: Any) -> Any:
        return super().command(name, cls=cls, **settings)


def description_of(command: Any) -> str:
    return _EXAMPLE.sub("", inspect.cleandoc(command.help)).replace("\b\n", "").strip()


def summary_of(command: Any) -> str:
    """Return the first sentence of its description."""
    return re.split(r"(?<=\.) ", " ".join(description_of(command).split()))[0]


def examples_of(command: Any) -> list[str]:
    return _EXAMPLE.findall(inspect.cleandoc(command.help))


def command_sections(group: Group) -> dict[str, list[Any]]:
    return _arranged(group.commands, group.sections, "Commands")


def flag_sections(command: Command, params: Sequence[Any]) -> dict[str, list[Any]]:
    arguments = [own for own in params if own.param_type_name == "argument"]
    flags = {max(own.opts, key=len)[2:]: own for own in params if own not in arguments}
    rest = "Other options" if command.sections else "Options"
    sections = _arranged(flags, command.sections, rest)
    return {"Arguments": arguments, **sections} if arguments else sections


def written(param: Any) -> str:
    """Show how a flag or an argument is typed."""
    if param.param_type_name == "argument":
        return param.metavar or f"{param.name.upper()}{'...' if param.nargs == -1 else ''}"
    names = " / ".join([", ".join(sorted(param.opts, key=len)), *param.secondary_opts])
    return names if param.is_flag else f"{names} {param.metavar}"


def _meaning(param: Any) -> str:
    text = param.help or ""  # an argument's is lost between typer 0.24 and click 8.5
    if param.required:
        return text if param.param_type_name == "argument" else f"{text} Required."
    has_default = param.default is not None and param.default is not False
    return f"{text} Default: {param.default}." if has_default else text


def _arranged(
    named: Mapping[str, Any], sections: Mapping[str, str], rest: str
) -> dict[str, list[Any]]:
    left = dict(named)
    arranged = {
        heading: [left.pop(name) for name in names.split()] for heading, names in sections.items()
    }
    return arranged | ({rest: list(left.values())} if left else {})
