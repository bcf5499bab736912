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

from fedprompt.broker.provisioning import certificates, mosquitto
from fedprompt.broker.provisioning.certificates import KeyPair
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, reserved, write_atomically
from fedprompt.core.records import Versioned, decode_record, suggest
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import AUTHORITY, CERTIFICATE, HOLDER, KEY, Holder
from fedprompt.protocol.mqtt.defaults import DEFAULT_TLS_PORT
from fedprompt.protocol.mqtt.topics import (
    DEFAULT_FLEET,
    Topics,
    checked_event_topic,
    checked_name,
    folder_name,
)

log = logging.getLogger(__name__)

ROSTER = "roster.json"
AGGREGATOR = "aggregator"
BROKER = "broker"
LISTENER = "listener"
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
        roster = _changed(_read_roster(out), hosts, add, revoke, fleet, listen, port)
        if share is not None:
            roster = roster.model_copy(update={"share": share})
        if no_events:
            roster = roster.model_copy(update={"events": None, "listener": None})
        if events is not None:
            allowed = {
                "events": checked_event_topic(events),
                "listener": roster.listener or _new_name(),
            }
            roster = roster.model_copy(update=allowed)
        if renew_aggregator:
            roster = roster.model_copy(update={"aggregator": _new_name()})
        if not (out / ROSTER).exists():  # which marks the folder as ours
            write_atomically(out / ROSTER, roster.encode())
        write_atomically(out / ".gitignore", b"*\n")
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
    if (path := out / ROSTER).exists():
        return decode_record(Roster, read_bytes(path), path, "Restore it from a backup.")
    if out.exists() and (
        not out.is_dir() or any(not p.name.startswith(".") for p in out.iterdir())
    ):
        raise FedPromptError(f"{out} holds other files. Give a new or empty folder as --out.")
    return Roster()


def _changed(
    before: Roster,
    hosts: Sequence[str],
    add: Sequence[str],
    revoke: Sequence[str],
    fleet: str | None,
    listen: str | None,
    port: int | None,
) -> Roster:
    fleet = before.fleet if fleet is None else checked_name(fleet, "fleet name")
    if before.hosts and fleet != before.fleet:
        raise FedPromptError(f"This folder is of the fleet {before.fleet!r}. Choose another --out.")
    names = tuple(dict.fromkeys([*map(_checked_host, hosts), *before.hosts]))
    if not names:
        raise FedPromptError("Give --host: the name or address at which devices reach the broker.")
    devices = dict(before.devices)
    for device in {checked_name(name, "device id") for name in revoke}:
        if devices.pop(device, None) is None:
            raise FedPromptError(f"No device {device!r} to revoke. {suggest(device, devices)}")
    for name in add:
        devices.setdefault(checked_name(name, "device id"), _new_name())
    if len({device.casefold() for device in devices}) < len(devices):
        raise FedPromptError("Two ids differ in letter case alone. Spell a device one way.")
    changes = {
        "fleet": fleet,
        "hosts": names,
        "devices": devices,
        "listen": _checked_host(listen, to_listen=True) if listen else before.listen,
        "port": port or before.port,
    }
    return before.model_copy(update=changes)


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
    acl = mosquitto.acl(
        Topics(roster.fleet),
        roster.aggregator,
        roster.devices,
        roster.share,
        roster.events,
        roster.listener,
    )
    configuration = mosquitto.configuration(folder, roster.listen, roster.port)
    files = {
        AUTHORITY: authority.certificate_pem,
        mosquitto.BROKER_CERTIFICATE: pair.certificate_pem,
        mosquitto.BROKER_KEY: pair.key_pem,
        mosquitto.ACL: acl.encode(),
        mosquitto.CONFIGURATION: configuration.encode(),
    }
    _write_private(folder, files)
    if os.geteuid() == 0:
        with suppress(KeyError):
            _hand_over(folder, pwd.getpwnam(_BROKER_ACCOUNT))
    else:
        with suppress(OSError):  # a shared folder gives its own group, of which Mosquitto warns
            os.chown(folder / mosquitto.ACL, -1, os.getegid())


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
        (folder / name).chmod(0o600)
