"""Mosquitto's configuration and ACL. Names reach them only percent-encoded, inside topics."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fedprompt.broker.provisioning.roster import Roster
from fedprompt.protocol.mqtt.credentials import AUTHORITY
from fedprompt.protocol.mqtt.defaults import MAX_PAYLOAD_BYTES
from fedprompt.protocol.mqtt.topics import SiteTopics, Topics, event_topic

CONFIGURATION, ACL = "mosquitto.conf", "acl"
CERTIFICATE, KEY = "broker.crt", "broker.key"

_NOTICE = "# `fedprompt provision` rewrites this file."


def configuration(folder: Path, port: int, listen: str | None) -> str:
    return f"""{_NOTICE}
listener {port} {listen or ""}
cafile {folder / AUTHORITY}
certfile {folder / CERTIFICATE}
keyfile {folder / KEY}
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {folder / ACL}
max_packet_size {MAX_PAYLOAD_BYTES}
set_tcp_nodelay true
"""


def fleet_acl(roster: Roster) -> str:
    """The rights on the fleet's broker: learning, and each site that has no broker of its own."""
    rights, topics = _Rights(roster), Topics(roster.fleet)
    rights.grant(roster.aggregator, [topics.from_devices], [topics.from_aggregator])
    for device, login in roster.devices.items():
        rights.grant(login, topics.read_by(device), [topics.status(device), topics.update(device)])
        rights.grant_events(login, device)
    for name, site in roster.sites.items():
        if not site.has_broker:
            rights.grant_site(name, readers=[site.home_assistant, roster.home_assistant])
    return str(rights)


def site_acl(roster: Roster, name: str) -> str:
    """The rights on a site's own broker, where nobody from outside that site has any."""
    rights = _Rights(roster)
    rights.grant_site(name, readers=[roster.sites[name].home_assistant])
    return str(rights)


class _Rights:
    """What each login may read and write on one broker. All else is refused."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._lines = defaultdict[str, list[str]](list)

    def grant(self, login: str, reads: Iterable[str] = (), writes: Iterable[str] = ()) -> None:
        self._lines[login] += [f"topic read {topic}" for topic in reads]
        self._lines[login] += [f"topic write {topic}" for topic in writes]

    def grant_events(self, login: str, sender: str) -> None:
        events, listener = self._roster.events, self._roster.listener
        if events and listener:
            self.grant(login, writes=[event_topic(events, sender)])
            self.grant(listener, reads=[event_topic(events, None)])

    def grant_site(self, name: str, readers: Iterable[str | None]) -> None:
        """`readers` are the logins of Home Assistant, which see the counts alone."""
        site, topics = self._roster.sites[name], SiteTopics(name, self._roster.fleet)
        self.grant(site.service, [topics.from_devices], topics.written_by_site)
        self.grant_events(site.service, name)
        for device in site.devices:
            login = self._roster.devices[device]
            self.grant(login, topics.read_by(device), [topics.up(device, "#")])
            self.grant_events(login, device)
        for reader in filter(None, readers):
            self.grant(reader, [topics.public("#"), topics.discovery("+")])

    def __str__(self) -> str:
        lines = [_NOTICE]
        for login, own in self._lines.items():
            lines += [f"\nuser {login}", *dict.fromkeys(own)]
        return "\n".join(lines) + "\n"
