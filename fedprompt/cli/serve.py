"""`fedprompt serve`"""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from fedprompt.cli import options
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.mqtt.address import DEFAULT_PORT, Address
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, Topics


class ServeCommand(TyperCommand):
    """Lets --mqtt stand without a URL, which typer's options cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], "-"]
        kept = [
            word
            for word, after in zip(args, following, strict=False)
            if word != "--mqtt" or not after.startswith("-")
        ]
        return super().parse_args(ctx, kept)


def serve(
    mqtt: Annotated[
        str | None,
        typer.Option(
            metavar="[URL]",
            help="The broker, as mqtt[s]://HOST:PORT. Without a URL, one is embedded, on loopback.",
        ),
    ] = None,
    bundle: options.Bundle = options.DEFAULT_BUNDLE,
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Holds latest.safetensors. A run resumes from it.")
    ] = Path("state/aggregator"),
    rounds: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Stop after round N. Default: never, or 1 for gpr-niam."
        ),
    ] = None,
    min_clients: Annotated[
        int, typer.Option(min=1, metavar="K", help="Devices needed to open and close a round.")
    ] = 1,
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a round waits for a silent device.")
    ] = 600,
    port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, metavar="N", help=f"Of the embedded broker. Default: {DEFAULT_PORT}."
        ),
    ] = None,
    fleet: options.Fleet = DEFAULT_FLEET,
    credentials: options.Credentials = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="For a new run, such as mask=none."),
    ] = None,
) -> None:
    """Run rounds: average the devices' prompts and send the result back.

    Example: fedprompt serve --mqtt --bundle bundle --rounds 8
    """
    from fedprompt.broker.aggregator import Aggregator
    from fedprompt.broker.embedded import embedded_broker
    from fedprompt.broker.rounds import Rules
    from fedprompt.broker.store import Store
    from fedprompt.core.bundle import WEIGHTS, Bundle
    from fedprompt.core.files import exclusive_folder
    from fedprompt.core.mqtt.credentials import Holder
    from fedprompt.core.records import parse_settings
    from fedprompt.methods import method_of, options_of

    if mqtt is not None and port is not None:
        raise FedPromptError("--port is for the embedded broker. Put the port in the URL instead.")
    topics, values = Topics(fleet), options.parse_assignments(settings)
    if mqtt is None and credentials:
        raise FedPromptError("The embedded broker has no login. Give your broker as --mqtt URL.")
    broker = (
        embedded_broker(port or DEFAULT_PORT)
        if mqtt is None
        else nullcontext(
            Address.parse(mqtt).opened_by(Holder(fleet=topics.fleet, device=None), credentials)
        )
    )
    opened = Bundle.open(bundle)
    method = method_of(opened)
    limits = {"min_clients": min_clients, "deadline_s": deadline}
    rules = parse_settings(Rules, {**limits, "rounds": rounds or method.default_rounds})
    opened.check_present_files()
    with exclusive_folder(state):
        store = Store(state, opened, values)
        if method.aggregates_with_torch(options_of(opened, store.latest)):
            for extra in ("tune", "clip") if method.uses_text else ("tune",):
                require_extra(extra, f"The aggregator of {method.name}")
            opened.checked_path(WEIGHTS)
        with broker as address:
            Aggregator(opened, store, rules, address, topics).run()
