"""`fedprompt serve`"""

from typing import Any

import typer

from fedprompt.broker.process import prepare_process
from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.cli.flags import ConfigCommand


class ServeCommand(ConfigCommand):
    """Takes the aggregator's settings as flags, and lets --mqtt stand without a URL."""

    def model(self) -> Any:
        from fedprompt.broker.config import AggregatorConfig

        return AggregatorConfig

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        prepare_process()  # before the model loads numpy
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
    context: typer.Context, config: options.ConfigFile = None, check: options.Check = False
) -> None:
    """Run rounds: average the devices' prompts and send the result back.

    \b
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
