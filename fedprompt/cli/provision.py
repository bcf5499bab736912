"""`fedprompt provision`"""

import shlex
from pathlib import Path
from urllib.parse import quote

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import brief_list, require_extra
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, checked_name


def provision(
    host: list[str] | None = flag("NAME", "A name or address at which devices reach the broker."),
    device: list[str] | None = flag("ID", "A device to add."),
    revoke: list[str] | None = flag("ID", "A device to shut out."),
    renew_aggregator: bool = switch(
        "--renew-aggregator", "Replace the aggregator's key, and shut the old one out."
    ),
    share: bool | None = switch(
        "--share/--no-share", "Let devices use `run --share`. Default: no.", None
    ),
    events: str | None = flag("TOPIC", "Let devices publish events on it, and a listener read."),
    no_events: bool = switch("--no-events", "Undo --events, and shut the listener out."),
    out: Path = flag("DIR", "Holds every key. Run again on it to change it.", Path("credentials")),
    fleet: str | None = flag("NAME", f"The fleet's name. Default: {DEFAULT_FLEET}."),
    listen: str | None = flag("ADDRESS", "Where Mosquitto listens. Default: all."),
    port: int | None = flag(
        "N", f"The broker's port. Default: {DEFAULT_TLS_PORT}.", min=1, max=65535
    ),
    json: bool = options.JSON,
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
