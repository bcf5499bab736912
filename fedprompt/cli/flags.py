"""Commands whose flags are made from a config model, so that each setting is declared once."""

from __future__ import annotations

import os
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, get_origin

import typer

from fedprompt.cli.app import start_logging
from fedprompt.cli.help_pages import Command
from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from fedprompt.core.config_files import Config


class ConfigCommand(Command):
    """Adds a flag for each setting, and leaves those that were typed in the context's `obj`.

    The model is imported only once this command is chosen, so that the others start quickly.
    """

    _has_settings = False

    def model(self) -> type[Config]:
        raise NotImplementedError

    @property
    def params(self) -> list[Any]:
        if not self._has_settings:
            self._params += _options_of(self.model())
            self._has_settings = True
        return self._params

    @params.setter
    def params(self, own_flags: list[Any]) -> None:
        self._params = own_flags

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Before numpy loads. A service's matrices are small, and numpy's other threads would spin
        # between them, and for whole seconds where they wait for a busy core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        model = self.model()
        for key, reason in model.removed.items():
            if any(word.partition("=")[0] == f"--{key}" for word in args):
                raise FedPromptError(f"--{key} is gone, as {reason}. Remove it.")
        rest = super().parse_args(ctx, args)
        values = {key: ctx.params.pop(key) for key in model.flags()}
        typed = [key for key in values if ctx.get_parameter_source(key).name == "COMMANDLINE"]
        ctx.obj = {key: values[key] for key in typed}
        return rest

    def invoke(self, ctx: Any) -> Any:
        start_logging(as_json="json_logs" in ctx.obj)  # already for a mistake in the settings
        return super().invoke(ctx)


def _options_of(model: type[Config]) -> list[Any]:
    """Have typer make the options, from a function that has a parameter for each setting."""

    def command() -> None: ...

    parameters = [_parameter(key, field) for key, field in model.flags().items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app = typer.Typer(add_completion=False)
    app.command()(command)
    return typer.main.get_command(app).params


def _parameter(key: str, field: FieldInfo) -> Parameter:
    """Typer reads numbers and lists, and leaves all other checks to the model."""
    from fedprompt.core.config_files import flag_of, holds

    repeats = get_origin(field.annotation) in (list, tuple, dict)
    kind = next((own for own in (bool, int, float) if holds(field.annotation, own)), str)
    explains_default = "Default:" in (field.description or "")
    option = typer.Option(
        None if repeats or explains_default else field.default,
        flag_of(key),
        metavar=field.title,
        help=field.description,
        min=next((own.ge for own in field.metadata if hasattr(own, "ge")), None),
        max=next((own.le for own in field.metadata if hasattr(own, "le")), None),
    )
    annotation = list[str] if repeats else kind
    return Parameter(key, Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
