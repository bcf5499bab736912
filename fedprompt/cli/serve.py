"""`fedprompt serve`"""

from __future__ import annotations

import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from fedprompt.cli import options
from fedprompt.cli.app import start_logging
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.mqtt.defaults import DEFAULT_PORT, LOOPBACK
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, Topics

if TYPE_CHECKING:
    from fedprompt.core.records import R

log = logging.getLogger(__name__)

_TO_OUTVOTE_ONE = 3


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
    state: options.AggregatorState = options.DEFAULT_STATE,
    rounds: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Stop after round N. Default: never, or 1 for gpr-niam."
        ),
    ] = None,
    min_clients: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="K",
            help="Devices that a round needs. Default: 1; 3 if robust.",
        ),
    ] = None,
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a round waits for a silent device.")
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
    keep_rounds: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Rounds kept for a rollback. Default: 100."),
    ] = None,
    max_devices: Annotated[
        int | None, typer.Option(metavar="N", help="More are turned away. Default: 10,000.")
    ] = None,
    max_samples: Annotated[
        int | None, typer.Option(metavar="N", help="That an update may claim. Default: 1,000,000.")
    ] = None,
    max_change: Annotated[
        float | None,
        typer.Option(metavar="RMS", help="That an update may make to a tensor. Default: 100."),
    ] = None,
    status_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where the status page listens.")
    ] = LOOPBACK,
    status_port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, metavar="N", help="Default: 9583, or any if that is taken."),
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Let the status page listen beyond loopback."),
    ] = False,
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
    json_logs: options.JsonLogs = False,
) -> None:
    """Run rounds: average the devices' prompts and send the result back.

    Example: fedprompt serve --mqtt --bundle bundle --rounds 8
    """
    from fedprompt.broker.limits import Limits
    from fedprompt.broker.monitoring.server import status_page
    from fedprompt.broker.rounds.coordinator import Aggregator, Policy
    from fedprompt.broker.rounds.round import Rules
    from fedprompt.broker.storage.archive import DEFAULT_KEPT_ROUNDS
    from fedprompt.broker.storage.store import Store, first_prompts
    from fedprompt.broker.transport.embedded import embedded_broker
    from fedprompt.core.bundle import WEIGHTS, Bundle
    from fedprompt.core.config_files import parse_assignments
    from fedprompt.core.files import exclusive_folder
    from fedprompt.core.loopback import is_loopback
    from fedprompt.core.mqtt.address import Address
    from fedprompt.core.mqtt.credentials import Holder
    from fedprompt.core.mqtt.link import Link
    from fedprompt.core.prompts import LATEST
    from fedprompt.methods import method_of, options_of
    from fedprompt.methods.averaging import Averaging

    start_logging(as_json=json_logs)
    if not (is_loopback(status_host) or allow_unauthenticated):
        raise FedPromptError(
            f"The status page has no login, so anyone who reaches {status_host!r} could read it. "
            "Use an SSH tunnel or a proxy with a login, or add --allow-unauthenticated."
        )
    aggregation = aggregation.strip().lower()
    if trim is not None and aggregation != "trimmed":
        raise FedPromptError("--trim is for --aggregation trimmed. Add that, or leave --trim out.")
    averaging = _given(Averaging, aggregation=aggregation, trim=trim)
    fewest = 1 if aggregation == "mean" else _TO_OUTVOTE_ONE
    if min_clients and min_clients < fewest:
        raise FedPromptError(f"--aggregation {aggregation} needs --min-clients {fewest} or more.")
    if mqtt is not None and port is not None:
        raise FedPromptError("--port is for the embedded broker. Put the port in the URL instead.")
    topics, values = Topics(fleet), parse_assignments(settings)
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
    rounds = rounds or method.default_rounds
    policy = Policy(
        rules=_given(
            Rules,
            min_clients=min_clients or fewest,
            deadline_s=deadline,
            rounds=rounds,
            sample=devices_per_round,
        ),
        limits=_given(
            Limits, max_devices=max_devices, max_samples=max_samples, max_change=max_change
        ),
        averaging=averaging,
    )
    opened.check_present_files()
    with exclusive_folder(state):
        kept = keep_rounds or DEFAULT_KEPT_ROUNDS
        # A new run is written last, as its options cannot change afterwards.
        resumed = Store(state, opened, values, kept) if (state / LATEST).exists() else None
        latest = resumed.latest if resumed else first_prompts(opened, "", values)
        if method.aggregates_with_torch(options_of(opened, latest)):
            for extra in ("tune", "clip") if method.uses_text else ("tune",):
                require_extra(extra, f"The aggregator of {method.name}")
            opened.checked_path(WEIGHTS)
        with broker as address:
            store = resumed or Store(state, opened, values, kept)
            aggregator = Aggregator(store, policy, Link(address, [topics.from_devices]), topics)
            with status_page(status_host, status_port, aggregator.reporter.current) as url:
                log.info("The status page is at %s", url)
                aggregator.reporter.page = url
                aggregator.run()


def _given(kind: type[R], **values: object) -> R:
    from fedprompt.core.records import parse_settings

    return parse_settings(kind, {key: value for key, value in values.items() if value is not None})
