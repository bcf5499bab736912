"""`fedprompt serve`"""

import ctypes
import platform
from pathlib import Path
from typing import Any

import typer

from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.cli.flags import ConfigCommand

# glibc's options, from malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


class ServeCommand(ConfigCommand):
    """Takes the aggregator's settings as flags, and lets --mqtt stand without a URL."""

    sections = {
        "The aggregator": "config check bundle state",
        "The broker": "mqtt port fleet credentials trusted-network",
        "Rounds": "rounds min-clients deadline devices-per-round secure keep-rounds set",
        "Guarding against harmful devices": "aggregation trim max-devices max-samples max-change",
        "The status page": "status-host status-port status-token-file allow-unauthenticated",
    }

    def model(self) -> Any:
        from fedprompt.broker.config import AggregatorConfig

        return AggregatorConfig

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _tune_memory()
        following = [*args[1:], "-"]
        kept = [
            word
            for word, after in zip(args, following, strict=False)
            if word != "--mqtt" or not after.startswith("-")
        ]
        has_bare_mqtt = kept != args
        rest = super().parse_args(ctx, kept)
        if has_bare_mqtt:
            ctx.obj.setdefault("mqtt", None)
        return rest


def serve(
    context: typer.Context, config: Path | None = options.CONFIG_FILE, check: bool = options.CHECK
) -> None:
    """Run the aggregator, which averages what a fleet's devices learn.

    Example: fedprompt serve --mqtt --bundle bundle --rounds 8
    Example: fedprompt serve --config aggregator.toml
    """
    from fedprompt.broker.app import AggregatorApp
    from fedprompt.broker.config import AggregatorConfig

    aggregator_config = AggregatorConfig.load(config, context.obj)
    start_logging(as_json=aggregator_config.json_logs)
    app = AggregatorApp(aggregator_config)
    if check:
        print("The settings are valid.")
        return
    with app:
        app.run()


def _tune_memory() -> None:
    """For a process that does nothing but aggregate."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # or each thread keeps the most memory that it ever took
        # Each update reuses the memory of the last, as fresh pages are slow.
        mallopt(_M_MMAP_THRESHOLD, 3 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
