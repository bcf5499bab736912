"""What both programs share: logging, signals, and errors without tracebacks."""

import json
import logging
import sys
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Annotated, Any

import typer

from fedprompt import __version__
from fedprompt.cli.signals import stop_on_signals
from fedprompt.core.errors import FedPromptError

log = logging.getLogger("fedprompt")


def new_app(description: str) -> typer.Typer:
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def options(
        version: Annotated[
            bool,
            typer.Option("--version", help="Print the version.", is_eager=True, callback=_version),
        ] = False,
    ) -> None:
        start_logging()

    return app


def run_app(app: typer.Typer, name: str) -> None:
    stop_on_signals()
    try:
        app(prog_name=name)
    except (FedPromptError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"fedprompt {__version__}")
        raise typer.Exit


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.levelno >= logging.ERROR:
            traceback = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
            return f"Error: {record.getMessage()}{traceback}"
        level = "Warning: " if record.levelno >= logging.WARNING else ""
        return f"{self.formatTime(record, '%H:%M:%S')} {level}{record.getMessage()}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc)
        line = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(*, as_json: bool = False) -> None:
    """Logs go to stderr, which leaves stdout to results."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    logging.getLogger().addHandler(logging.NullHandler())  # open_clip logs to the root logger
