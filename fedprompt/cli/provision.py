"""`fedprompt provision`"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.cli.help_pages import Command
from fedprompt.cli.options import flag, switch
from fedprompt.core.errors import brief_list, require_extra
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, checked_name

if TYPE_CHECKING:
    from fedprompt.broker.provisioning.roster import Roster


class ProvisionCommand(Command):
    """Sorts the flags of `provision` by what they change."""

    sections = {
        "The fleet and its broker": "out fleet host listen port renew-aggregator",
        "Devices": "device revoke",
        "Sites": "site site-host own-broker site-port revoke-site",
        "Receivers": "events no-events home-assistant",
    }


def provision(
    host: list[str] | None = flag("NAME", "A name or address at which devices reach the broker."),
    device: list[str] | None = flag("ID", "A device to add, or to move to --site."),
    revoke: list[str] | None = flag("ID", "A device to shut out."),
    renew_aggregator: bool = switch(
        "--renew-aggregator", "Replace the aggregator's key, and shut the old one out."
    ),
    site: str | None = flag("NAME", "A site to add or change. Each --device joins it."),
    site_host: list[str] | None = flag("NAME", "A name or address of that site's machine."),
    own_broker: bool | None = switch(
        "--own-broker/--no-own-broker",
        "Give that site a broker on its own machine. Default: no.",
        None,
    ),
    site_port: int | None = flag(
        "N", f"That broker's port. Default: {DEFAULT_TLS_PORT}.", min=1, max=65535
    ),
    revoke_site: list[str] | None = flag("NAME", "A site to shut out. Its devices still learn."),
    home_assistant: bool | None = switch(
        "--home-assistant/--no-home-assistant",
        "A login that reads the counts of --site, or else of all. Default: no.",
        None,
    ),
    events: str | None = flag(
        "TOPIC", "Let devices and sites publish events there, and make a login to read them."
    ),
    no_events: bool = switch("--no-events", "Undo --events, and revoke that login."),
    out: Path = flag(
        "DIR", "The folder of keys. Run again on it to change the fleet.", Path("credentials")
    ),
    fleet: str | None = flag("NAME", f"The fleet's name. Default: {DEFAULT_FLEET}."),
    listen: str | None = flag("ADDRESS", "Where Mosquitto listens. Default: all."),
    port: int | None = flag(
        "N", f"The broker's port. Default: {DEFAULT_TLS_PORT}.", min=1, max=65535
    ),
    json: bool = options.JSON,
) -> None:
    """Make a fleet's certificates, and a Mosquitto configuration that admits only them.

    Example: fedprompt provision --host hub.local --device door --device yard
    Example: fedprompt provision --site shop --site-host box1.local --device door --device yard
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
        events=events,
        no_events=no_events,
        site=site,
        site_hosts=site_host or (),
        own_broker=own_broker,
        site_port=site_port,
        revoke_sites=revoke_site or (),
        home_assistant=home_assistant,
    )
    places = _places(out, roster)
    if json:
        print_json(places)
        return
    site = None if site is None else checked_name(site, "site name")
    devices = [checked_name(typed, "device id") for typed in device or ()]
    print(f"Devices in {out}: {brief_list(list(roster.devices)) or 'none'}")
    print(*_notes(roster, places, site), "", sep="\n")
    print(*map(shlex.join, _commands(roster, places, site, devices)), sep="\n")


def _places(out: Path, roster: Roster) -> dict[str, Any]:
    """Where each member's folder and each broker is, as --json prints it."""
    from fedprompt.broker.provisioning import folder
    from fedprompt.broker.provisioning.mosquitto import CONFIGURATION

    places: dict[str, Any] = {
        "url": roster.url,
        "fleet": roster.fleet,
        "mosquitto": str(out / folder.BROKER / CONFIGURATION),
        "aggregator": str(out / folder.AGGREGATOR),
        "devices": {name: str(folder.device_folder(out, name)) for name in roster.devices},
        "sites": {},
    }
    if roster.events:
        places |= {"events": roster.events, "listener": str(out / folder.LISTENER)}
    if roster.home_assistant:
        places["home_assistant"] = str(out / folder.HOME_ASSISTANT)
    for name, site in roster.sites.items():
        service = folder.site_folder(out, name)
        own = {"url": roster.url_of(name), "credentials": str(service), "devices": site.devices}
        if site.hosts:
            own["tls_cert"] = str(service / folder.CONSOLE_CERTIFICATE)
            own["tls_key"] = str(service / folder.CONSOLE_KEY)
        if site.has_broker:
            own["mosquitto"] = str(folder.site_folder(out, name, folder.BROKER) / CONFIGURATION)
        if site.home_assistant:
            own["home_assistant"] = str(folder.site_folder(out, name, folder.HOME_ASSISTANT))
        places["sites"][name] = own
    return places


def _notes(roster: Roster, places: dict[str, Any], site: str | None) -> Iterator[str]:
    if roster.sites:
        yield f"Sites: {brief_list(list(roster.sites))}"
    if roster.events:
        url = shlex.quote(f"{roster.url}/{quote(roster.events, safe='/{}')}")
        yield f"Devices may use --events {url}, which {places['listener']} may read."
    own = places["sites"][site] if site else places
    if "home_assistant" in own:
        yield f"Home Assistant connects to {own['url']} with the files in {own['home_assistant']}."
    yield "Give each its own folder alone. Restart Mosquitto if it runs already."
    if with_brokers := [name for name, each in roster.sites.items() if each.has_broker]:
        yield (
            f"At {brief_list(with_brokers)}, a change holds only once you have copied the folder "
            "broker-SITE to the same path on the site's machine, and restarted Mosquitto there."
        )


def _commands(
    roster: Roster, places: dict[str, Any], site: str | None, devices: Sequence[str]
) -> Iterator[list[str]]:
    """Give those that start the fleet, and the site and the devices that this run named."""
    fleet = [] if roster.fleet == DEFAULT_FLEET else ["--fleet", roster.fleet]
    joining = ["--mqtt", roster.url, *fleet]
    yield ["mosquitto", "-c", places["mosquitto"]]
    yield ["fedprompt", "serve", *joining, "--credentials", places["aggregator"]]
    if site:
        own = places["sites"][site]
        if "mosquitto" in own:
            yield ["mosquitto", "-c", own["mosquitto"]]
        login = ["--mqtt", own["url"], *fleet, "--credentials", own["credentials"]]
        yield ["fedprompt", "site", "--name", site, *login]
    for device in devices:
        words = ["--id", device, "--credentials", places["devices"][device]]
        if home := roster.site_of(device):
            words += ["--site", home]
            if roster.sites[home].has_broker:
                words += ["--site-mqtt", roster.url_of(home)]
        yield ["edge_runtime", "run", *joining, *words]
