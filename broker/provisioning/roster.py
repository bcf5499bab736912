"""Who belongs to a fleet and to each of its sites, and the changes that a user may ask for."""

import ipaddress
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pydantic import Field

from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record, Versioned, suggest
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT
from fedprompt.protocol.mqtt.topics import (
    DEFAULT_FLEET,
    checked_event_topic,
    checked_name,
)

_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[^\W\d][\w-]{0,62}", re.ASCII)


def new_login() -> str:
    """A certificate names its holder at random, so that one made again is not the revoked one."""
    return secrets.token_hex(16)


class Site(Record):
    """One site's members, and where its service runs."""

    service: str = Field(default_factory=new_login)
    devices: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # of its machine, for its console and any broker of its own
    has_broker: bool = False
    port: int = DEFAULT_TLS_PORT  # of that broker
    home_assistant: str | None = None  # the login that may read this site's counts


class Roster(Versioned):
    """A fleet's members, by their logins, and its broker's address, as roster.json holds them."""

    fleet: str = DEFAULT_FLEET
    hosts: tuple[str, ...] = ()
    listen: str | None = None
    port: int = DEFAULT_TLS_PORT
    aggregator: str = Field(default_factory=new_login)
    devices: dict[str, str] = Field(default_factory=dict)  # id to login
    sites: dict[str, Site] = Field(default_factory=dict)
    events: str | None = None  # the topic on which devices and sites may publish them
    listener: str | None = None  # the login that may read it
    home_assistant: str | None = None  # the login that may read the counts of every site here
    share: bool = False  # stored by 0.1 and 0.2, and grants nothing

    @property
    def url(self) -> str:
        return str(Address(self.hosts[0], self.port, tls=True))

    def url_of(self, site: str) -> str:
        """The broker that a site uses: its own, or the fleet's."""
        own = self.sites[site]
        return str(Address(own.hosts[0], own.port, tls=True)) if own.has_broker else self.url

    def site_of(self, device: str) -> str | None:
        return next((name for name, site in self.sites.items() if device in site.devices), None)


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What one run of `provision` asks for. What is left out stays as it is."""

    hosts: Sequence[str] = ()
    listen: str | None = None
    port: int | None = None
    fleet: str | None = None
    add: Sequence[str] = ()  # devices
    revoke: Sequence[str] = ()
    renew_aggregator: bool = False
    events: str | None = None
    no_events: bool = False
    site: str | None = None  # which the added devices join, and the next four are about
    site_hosts: Sequence[str] = ()
    own_broker: bool | None = None
    site_port: int | None = None
    home_assistant: bool | None = None  # without a site, for all those on the fleet's broker
    revoke_sites: Sequence[str] = ()

    def applied_to(self, before: Roster) -> Roster:
        hosts = _with_hosts(before.hosts, self.hosts)
        if not hosts:
            raise FedPromptError(
                "Give --host: the name or address at which devices reach the broker."
            )
        devices = self._devices(before.devices)
        events = None if self.no_events else before.events
        if self.events is not None:
            events = checked_event_topic(self.events)
        listener = None if self.no_events else before.listener
        return Roster(
            fleet=self._fleet(before),
            hosts=hosts,
            listen=_checked_host(self.listen, to_listen=True) if self.listen else before.listen,
            port=self.port or before.port,
            aggregator=new_login() if self.renew_aggregator else before.aggregator,
            devices=devices,
            sites=self._sites(before.sites, devices),
            events=events,
            listener=_login(listener, events is not None),
            home_assistant=_login(
                before.home_assistant, self.home_assistant if self.site is None else None
            ),
        )

    def _fleet(self, before: Roster) -> str:
        fleet = before.fleet if self.fleet is None else checked_name(self.fleet, "fleet name")
        if before.hosts and fleet != before.fleet:
            raise FedPromptError(
                f"This folder is of the fleet {before.fleet!r}. Choose another --out."
            )
        return fleet

    def _devices(self, before: dict[str, str]) -> dict[str, str]:
        devices = dict(before)
        for device in _names(self.revoke, "device id"):
            if devices.pop(device, None) is None:
                raise FedPromptError(f"No device {device!r} to revoke. {suggest(device, devices)}")
        for device in _names(self.add, "device id"):
            devices.setdefault(device, new_login())
        _check_letter_case(devices, "device")
        return devices

    def _sites(self, before: dict[str, Site], devices: dict[str, str]) -> dict[str, Site]:
        sites = dict(before)
        revoked = _names(self.revoke_sites, "site name")
        for name in revoked:
            if sites.pop(name, None) is None:
                raise FedPromptError(f"No site {name!r} to revoke. {suggest(name, sites)}")
        homes = {device: name for name, site in before.items() for device in site.devices}
        if self.site is not None:
            name = checked_name(self.site, "site name")
            sites[name] = self._site(before.get(name, Site()), is_renewed=name in revoked)
            homes |= dict.fromkeys(_names(self.add, "device id"), name)
        elif self.site_hosts or self.site_port or self.own_broker is not None:
            raise FedPromptError("--site-host, --site-port and --own-broker need --site NAME.")
        for name, site in sites.items():
            members = tuple(device for device in devices if homes.get(device) == name)
            sites[name] = site.model_copy(update={"devices": members})
        _check_letter_case(sites, "site")
        return sites

    def _site(self, before: Site, *, is_renewed: bool) -> Site:
        site = Site(
            service=new_login() if is_renewed else before.service,
            hosts=_with_hosts(before.hosts, self.site_hosts),
            has_broker=before.has_broker if self.own_broker is None else self.own_broker,
            port=self.site_port or before.port,
            home_assistant=_login(before.home_assistant, self.home_assistant),
        )
        if site.has_broker and not site.hosts:
            raise FedPromptError("Give --site-host: the name or address of the site's machine.")
        if self.site_port and not site.has_broker:
            raise FedPromptError("--site-port is for a site's own broker. Add --own-broker.")
        return site


def _login(before: str | None, is_wanted: bool | None) -> str | None:
    if is_wanted is None:
        return before
    return (before or new_login()) if is_wanted else None


def _names(typed: Sequence[str], role: str) -> list[str]:
    return list(dict.fromkeys(checked_name(name, role) for name in typed))


def _check_letter_case(names: Iterable[str], kind: str) -> None:
    folded = [name.casefold() for name in names]
    if len(set(folded)) < len(folded):
        raise FedPromptError(f"Two names differ in letter case alone. Spell a {kind} one way.")


def _with_hosts(before: Sequence[str], typed: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*map(_checked_host, typed), *before]))


def _checked_host(text: str, *, to_listen: bool = False) -> str:
    host = text.strip().lower()
    try:
        is_valid = not ipaddress.ip_address(host).is_unspecified or to_listen
    except ValueError:
        is_valid = bool(_HOST_NAME.fullmatch(host))
    if is_valid:
        return host
    raise FedPromptError(
        f"{text!r} is not a host. Give one name or IP address of the machine, without a port."
    )
