"""The folder that `provision` keeps: the authority, and a folder to hand to each member."""

import ipaddress
import logging
import os
import pwd
import re
import secrets
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from pydantic import Field

from fedprompt.broker.provisioning import certificates
from fedprompt.broker.provisioning.certificates import KeyPair
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, reserved, write_atomically
from fedprompt.core.records import Versioned, read_record, suggest
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import AUTHORITY, CERTIFICATE, HOLDER, KEY, Holder
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT, MAX_PAYLOAD_BYTES
from fedprompt.protocol.mqtt.topics import (
    DEFAULT_FLEET,
    Topics,
    checked_event_topic,
    checked_name,
    event_topic,
    folder_name,
)

log = logging.getLogger(__name__)

ROSTER = "roster.json"
AGGREGATOR = "aggregator"
BROKER = "broker"
LISTENER = "listener"
CONFIGURATION = "mosquitto.conf"
_ACL = "acl"
_BROKER_CERTIFICATE = "broker.crt"
_BROKER_KEY = "broker.key"
_NOTICE = "# `fedprompt provision` rewrites this file."
_AUTHORITY_FOLDER = "authority"
_AUTHORITY_KEY = "ca.key"
_BROKER_ACCOUNT = "mosquitto"
_HOST_NAME = re.compile(r"([\w-]{1,63}\.)*[^\W\d][\w-]{0,62}", re.ASCII)


class Roster(Versioned):
    """A fleet's members and its broker's address, as roster.json holds them.

    A certificate names its holder at random, so that one made again is not the revoked one.
    """

    fleet: str = DEFAULT_FLEET
    hosts: tuple[str, ...] = ()
    listen: str | None = None
    port: int = DEFAULT_TLS_PORT
    aggregator: str = Field(default_factory=lambda: _new_name())
    devices: dict[str, str] = Field(default_factory=dict)  # id to the name in its certificate
    share: bool = False  # devices may tell each other their sightings
    events: str | None = None  # the topic on which devices may publish them
    listener: str | None = None  # the name in the certificate that may read it

    @property
    def url(self) -> str:
        return str(Address(self.hosts[0], self.port, tls=True))


def device_folder(out: Path, device: str) -> Path:
    return out / folder_name(device)


def provision(
    out: Path,
    *,
    hosts: Sequence[str] = (),
    add: Sequence[str] = (),
    revoke: Sequence[str] = (),
    fleet: str | None = None,
    listen: str | None = None,
    port: int | None = None,
    renew_aggregator: bool = False,
    share: bool | None = None,
    events: str | None = None,
    no_events: bool = False,
) -> Roster:
    """Make the folder, or change it. A run that fails or is cut off can be repeated as it was."""
    out = out.expanduser().resolve()
    if not str(out).isprintable():
        raise FedPromptError(f"Mosquitto cannot read the path {str(out)!r}. Choose another --out.")
    with reserved(out):
        before = _read_roster(out)
        if fleet is not None:
            fleet = checked_name(fleet, "fleet name")
            if before.hosts and fleet != before.fleet:
                raise FedPromptError(
                    f"This folder is of the fleet {before.fleet!r}. Choose another --out."
                )
        changes = {
            "fleet": fleet or before.fleet,
            "hosts": _with_hosts(before.hosts, hosts),
            "devices": _with_devices(before.devices, add, revoke),
            "listen": _checked_host(listen, to_listen=True) if listen else before.listen,
            "port": port or before.port,
            "share": before.share if share is None else share,
            "aggregator": _new_name() if renew_aggregator else before.aggregator,
            "listener": None if no_events else before.listener,
            "events": None if no_events else before.events,
        }
        if events is not None:
            changes["events"] = checked_event_topic(events)
            changes["listener"] = changes["listener"] or _new_name()
        roster = before.model_copy(update=changes)
        if not (out / ROSTER).exists():  # which marks the folder as ours
            write_atomically(out / ROSTER, roster.encode())
        write_atomically(out / ".gitignore", b"*\n", is_public=True)
        authority = _authority(out)
        _write_broker(out / BROKER, authority, roster)
        _write_member(out / AGGREGATOR, authority, roster.aggregator, roster.fleet, None)
        if roster.listener:
            _write_member(out / LISTENER, authority, roster.listener, roster.fleet, LISTENER)
        elif (out / LISTENER / HOLDER).exists():
            shutil.rmtree(out / LISTENER)
        folders = {device_folder(out, device): device for device in roster.devices}
        for folder, device in folders.items():
            _write_member(folder, authority, roster.devices[device], roster.fleet, device)
        for revoked in {path.parent for path in out.glob(f"device-*/{HOLDER}")} - folders.keys():
            shutil.rmtree(revoked)
        write_atomically(out / ROSTER, roster.encode())
    return roster


def _read_roster(out: Path) -> Roster:
    if roster := read_record(Roster, out / ROSTER, "Restore it from a backup."):
        return roster
    if out.exists() and (
        not out.is_dir() or any(not p.name.startswith(".") for p in out.iterdir())
    ):
        raise FedPromptError(f"{out} holds other files. Give a new or empty folder as --out.")
    return Roster()


def _with_hosts(before: Sequence[str], typed: Sequence[str]) -> tuple[str, ...]:
    if names := tuple(dict.fromkeys([*map(_checked_host, typed), *before])):
        return names
    raise FedPromptError("Give --host: the name or address at which devices reach the broker.")


def _with_devices(
    before: dict[str, str], add: Sequence[str], revoke: Sequence[str]
) -> dict[str, str]:
    devices = dict(before)
    for device in {checked_name(name, "device id") for name in revoke}:
        if devices.pop(device, None) is None:
            raise FedPromptError(f"No device {device!r} to revoke. {suggest(device, devices)}")
    for name in add:
        devices.setdefault(checked_name(name, "device id"), _new_name())
    if len({device.casefold() for device in devices}) < len(devices):
        raise FedPromptError("Two ids differ in letter case alone. Spell a device one way.")
    return devices


def _checked_host(text: str, *, to_listen: bool = False) -> str:
    host = text.strip().lower()
    try:
        is_valid = not ipaddress.ip_address(host).is_unspecified or to_listen
    except ValueError:
        is_valid = bool(_HOST_NAME.fullmatch(host))
    if is_valid:
        return host
    raise FedPromptError(
        f"{text!r} is not a host. Give one name or IP address of the broker, without a port."
    )


def _new_name() -> str:
    return secrets.token_hex(16)


def _authority(out: Path) -> KeyPair:
    folder = out / _AUTHORITY_FOLDER
    if not any(out.glob(f"*/{AUTHORITY}")):
        new = certificates.new_authority(f"fedprompt {_new_name()}")
        _write_private(folder, {_AUTHORITY_KEY: new.key_pem, AUTHORITY: new.certificate_pem})
    if not folder.exists():
        raise FedPromptError(f"{folder} is missing. Put it back for as long as this command runs.")
    try:
        return KeyPair.decode(read_bytes(folder / AUTHORITY), read_bytes(folder / _AUTHORITY_KEY))
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise FedPromptError(f"{folder} is damaged. Restore it from a backup.") from error


def _write_member(
    folder: Path, authority: KeyPair, name: str, fleet: str, device: str | None
) -> None:
    holder = Holder(fleet=fleet, device=device, certificate=name).encode()
    is_whole = all((folder / file).exists() for file in (AUTHORITY, CERTIFICATE, KEY, HOLDER))
    if is_whole and read_bytes(folder / HOLDER) == holder:
        return
    pair = certificates.for_client(
        authority, name, is_device=folder.name not in (AGGREGATOR, LISTENER)
    )
    files = {
        AUTHORITY: authority.certificate_pem,
        CERTIFICATE: pair.certificate_pem,
        KEY: pair.key_pem,
        HOLDER: holder,
    }
    _write_private(folder, files)


def _write_broker(folder: Path, authority: KeyPair, roster: Roster) -> None:
    pair = certificates.for_broker(authority, roster.hosts)
    files = {
        AUTHORITY: authority.certificate_pem,
        _BROKER_CERTIFICATE: pair.certificate_pem,
        _BROKER_KEY: pair.key_pem,
        _ACL: _acl(roster).encode(),
        CONFIGURATION: _configuration(folder, roster).encode(),
    }
    _write_private(folder, files)
    if os.geteuid() == 0:
        with suppress(KeyError):
            _hand_over(folder, pwd.getpwnam(_BROKER_ACCOUNT))
    else:
        with suppress(OSError):  # a shared folder gives its own group, of which Mosquitto warns
            os.chown(folder / _ACL, -1, os.getegid())


def _configuration(folder: Path, roster: Roster) -> str:
    return f"""{_NOTICE}
listener {roster.port} {roster.listen or ""}
cafile {folder / AUTHORITY}
certfile {folder / _BROKER_CERTIFICATE}
keyfile {folder / _BROKER_KEY}
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {folder / _ACL}
max_packet_size {MAX_PAYLOAD_BYTES}
set_tcp_nodelay true
"""


def _acl(roster: Roster) -> str:
    """Write each member's rights. Names reach them only percent-encoded, inside topics."""
    topics = Topics(roster.fleet)
    lines = [_NOTICE, *_rights(roster.aggregator, [topics.from_devices], [topics.from_aggregator])]
    for device, user in roster.devices.items():
        reads = topics.read_by(device)
        writes = [topics.status(device), topics.update(device)]
        if roster.share:
            reads.append(topics.all_sightings)
            writes.append(topics.sightings(device))
        if roster.events:
            writes.append(event_topic(roster.events, device))
        lines += _rights(user, reads, writes)
    if roster.events and roster.listener:
        lines += _rights(roster.listener, [event_topic(roster.events, None)], [])
    return "\n".join(lines) + "\n"


def _rights(user: str, reads: list[str], writes: list[str]) -> list[str]:
    return [
        f"\nuser {user}",
        *(f"topic read {topic}" for topic in reads),
        *(f"topic write {topic}" for topic in writes),
    ]


def _hand_over(folder: Path, account: pwd.struct_passwd) -> None:
    """Started by root, Mosquitto reads its files under an account of its own."""
    for path in (folder, *folder.iterdir()):  # that account can make links here
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    folder.parent.chmod(folder.parent.stat().st_mode | stat.S_IXOTH)
    if closed := [path for path in folder.parents if not path.stat().st_mode & stat.S_IXOTH]:
        log.warning("Mosquitto's account cannot enter %s. Try --out /etc/fedprompt", closed[0])


def _write_private(folder: Path, files: Mapping[str, bytes]) -> None:
    """In their order: the last one marks the folder as whole."""
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    for name, content in files.items():
        write_atomically(folder / name, content)
