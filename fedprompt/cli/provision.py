"""`fedprompt provision`"""

import shlex
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import brief_list, require_extra
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, checked_name


def provision(
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name or address at which devices reach the broker."),
    ] = None,
    device: Annotated[list[str] | None, typer.Option(metavar="ID", help="A device to add.")] = None,
    revoke: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A device to shut out.")
    ] = None,
    renew_aggregator: Annotated[
        bool,
        typer.Option(
            "--renew-aggregator", help="Replace the aggregator's key, and shut the old one out."
        ),
    ] = False,
    share: Annotated[
        bool | None,
        typer.Option("--share/--no-share", help="Let devices use `run --share`. Default: no."),
    ] = None,
    events: Annotated[
        str | None,
        typer.Option(
            metavar="TOPIC", help="Let devices publish events on it, and a listener read."
        ),
    ] = None,
    no_events: Annotated[
        bool, typer.Option("--no-events", help="Undo --events, and shut the listener out.")
    ] = False,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Holds every key. Run again on it to change it.")
    ] = Path("credentials"),
    fleet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The fleet's name. Default: {DEFAULT_FLEET}."),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where Mosquitto listens. Default: all.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, metavar="N", help=f"The broker's port. Default: {DEFAULT_TLS_PORT}."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Make a fleet's certificates, and a Mosquitto configuration that admits only them.

    Example: fedprompt provision --host hub.local --device door --device yard
    """
    require_extra("provision", "Provisioning")
    from fedprompt.broker.provisioning import folder

    out = out.expanduser()
    roster = folder.provision(
        out,
        hosts=host or (),
        add=device or (),
        revoke=revoke or (),
        fleet=fleet,
        listen=listen,
        port=port,
        renew_aggregator=renew_aggregator,
        share=share,
        events=events,
        no_events=no_events,
    )
    configuration = out / folder.BROKER / folder.CONFIGURATION
    devices = {name: str(folder.device_folder(out, name)) for name in roster.devices}
    if json:
        places = {"mosquitto": str(configuration), "aggregator": str(out / folder.AGGREGATOR)}
        if roster.events:
            places |= {"events": roster.events, "listener": str(out / folder.LISTENER)}
        print_json({"url": roster.url, "fleet": roster.fleet, **places, "devices": devices})
        return
    shared = ["--mqtt", roster.url]
    if roster.fleet != DEFAULT_FLEET:
        shared += ["--fleet", roster.fleet]
    commands = [
        ["mosquitto", "-c", str(configuration)],
        ["fedprompt", "serve", *shared, "--credentials", str(out / folder.AGGREGATOR)],
    ]
    for name in (checked_name(typed, "device id") for typed in device or ()):
        commands.append(
            ["edge_runtime", "run", *shared, "--id", name, "--credentials", devices[name]]
        )
    print(f"Devices in {out}: {brief_list(list(devices)) or 'none'}")
    if roster.events:
        url = shlex.quote(f"{roster.url}/{quote(roster.events, safe='/{}')}")
        print(f"Devices may use --events {url}, which {out / folder.LISTENER} may read.")
    print("Give each its own folder alone. Restart Mosquitto if it runs already.\n")
    print(*map(shlex.join, commands), sep="\n")
