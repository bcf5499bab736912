"""`fedprompt serve`"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.protocol.mqtt.defaults import DEFAULT_PORT, LOOPBACK
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET

_BARE_MQTT = "fedprompt.bare_mqtt"


class ServeCommand(TyperCommand):
    """Lets --mqtt stand without a URL, which typer's options cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], "-"]
        kept = [
            word
            for word, after in zip(args, following, strict=False)
            if word != "--mqtt" or not after.startswith("-")
        ]
        ctx.meta[_BARE_MQTT] = kept != args
        return super().parse_args(ctx, kept)


def serve(
    context: typer.Context,
    config: options.ConfigFile = None,
    check: options.Check = False,
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="[URL]",
            help="The broker, as mqtt[s]://HOST:PORT. Without a URL, one is embedded, on loopback.",
        ),
    ] = None,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    state: options.AggregatorState = options.DEFAULT_STATE,
    rounds: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Stop after this round. Default: never, or 1 for gpr-niam."
        ),
    ] = None,
    min_clients: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="K",
            help="Devices that a round needs. Default: 1; 3 if robust or --secure.",
        ),
    ] = None,
    deadline: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="Seconds that a round waits for a silent device."),
    ] = 600,
    devices_per_round: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Devices drawn for each round. Default: all."),
    ] = None,
    aggregation: Annotated[
        str,
        typer.Option(metavar="RULE", help="mean, or the robust trimmed, median or clip."),
    ] = "mean",
    trim: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="What trimmed leaves out at each end. Default: 0.2."),
    ] = None,
    secure: Annotated[
        bool, typer.Option("--secure", help="Devices mask their updates, so only the sum is seen.")
    ] = False,
    keep_rounds: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Rounds kept for a rollback. Default: 100."),
    ] = None,
    max_devices: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Devices beyond this many are turned away. Default: 10,000."
        ),
    ] = None,
    max_samples: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The most samples that an update may claim. Default: 1,000,000."
        ),
    ] = None,
    max_change: Annotated[
        float | None,
        typer.Option(
            metavar="RMS", help="The most that an update may change a tensor. Default: 100."
        ),
    ] = None,
    status_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where the status page listens.")
    ] = LOOPBACK,
    status_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            metavar="N",
            help="The status page's port. Default: 9583, or any if that is taken.",
        ),
    ] = None,
    status_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Holds the page's token. Default: FEDPROMPT_STATUS_TOKEN."
        ),
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option(
            "--allow-unauthenticated", help="Serve the page beyond loopback with no token."
        ),
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            metavar="N",
            help=f"The embedded broker's port. Default: {DEFAULT_PORT}.",
        ),
    ] = None,
    fleet: options.Fleet = DEFAULT_FLEET,
    credentials: options.Credentials = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A new run's options, such as mask=none."),
    ] = None,
    json_logs: options.JsonLogs = False,
) -> None:
    """Run rounds: average the devices' prompts and send the result back.

    \b
    Example: fedprompt serve --mqtt --bundle bundle --rounds 8
    Example: fedprompt serve --config aggregator.toml
    """
    from fedprompt.broker.process import prepare_process

    prepare_process()

    from fedprompt.broker.app import AggregatorApp
    from fedprompt.broker.config import AggregatorConfig

    start_logging(as_json=json_logs)
    flags = options.given_flags(context)
    if context.meta[_BARE_MQTT]:
        flags.setdefault("mqtt", None)
    aggregator_config = AggregatorConfig.load(config, flags)
    start_logging(as_json=aggregator_config.json_logs)
    app = AggregatorApp(aggregator_config)
    if check:
        print("The settings are valid.")
        return
    with app:
        app.run()
