"""What both programs share: logging, signals, and errors without tracebacks."""

import json
import logging
import signal
import sys
import traceback
from collections.abc import Mapping
from datetime import datetime, timezone
from types import FrameType
from typing import Annotated, Any

import typer

from fedprompt import __version__
from fedprompt.cli.help_pages import App, Group
from fedprompt.core.ctrl_c import release_ctrl_c
from fedprompt.core.errors import FedPromptError

log = logging.getLogger("fedprompt")

_RETRY_S = 0.05


def new_app(description: str, commands: type[Group]) -> App:
    app = App(
        description,
        commands,
        add_completion=False,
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
    try:
        stop_on_signals()
        app(prog_name=name)
    except KeyboardInterrupt:  # before a command has begun
        sys.exit(128 + signal.SIGINT)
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


def stop_on_signals() -> None:
    """Turn Ctrl-C and SIGTERM into exceptions that run the clean-ups, and are never lost."""
    signal.signal(signal.SIGTERM, _on_signal)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a script's background jobs have it
        signal.signal(signal.SIGINT, _on_signal)
    release_ctrl_c()


def _on_signal(number: int, frame: FrameType | None) -> None:
    """Run the clean-ups undisturbed. Only a second Ctrl-C cuts them short."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    stop = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
    if sys.platform == "win32":  # which has no timer signal
        raise stop
    report_unraisable = sys.unraisablehook

    def try_again() -> None:
        signal.setitimer(signal.ITIMER_REAL, _RETRY_S)

    def raise_outside_imports(_: int, frame: FrameType | None) -> None:
        # A compiled module would turn it into an ImportError, which reads as "not installed".
        if not _is_importing(frame):
            raise stop
        try_again()

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_value is stop:  # raised in a finaliser, where Python drops it
            try_again()
        else:
            report_unraisable(unraisable)

    sys.unraisablehook = on_unraisable
    signal.signal(signal.SIGALRM, raise_outside_imports)
    raise_outside_imports(number, frame)


def _is_importing(frame: FrameType | None) -> bool:
    callers = traceback.walk_stack(frame)
    return any(
        caller.f_code.co_filename == "<frozen importlib._bootstrap>" for caller, _ in callers
    )
