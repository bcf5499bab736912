"""The folder that `provision` keeps: the authority, and a folder to hand to each member."""

import logging
import os
import pwd
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm

from fedprompt.broker.provisioning import certificates, mosquitto
from fedprompt.broker.provisioning.certificates import KeyPair
from fedprompt.broker.provisioning.roster import Changes, Roster, new_login
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, reserved, write_atomically
from fedprompt.core.records import read_record
from fedprompt.core.urls import is_loopback
from fedprompt.protocol.mqtt.credentials import AUTHORITY, CERTIFICATE, HOLDER, KEY, Holder
from fedprompt.protocol.mqtt.topics import folder_name

log = logging.getLogger(__name__)

ROSTER = "roster.json"
AGGREGATOR = "aggregator"
BROKER = "broker"
LISTENER = "listener"
HOME_ASSISTANT = "home-assistant"
CONSOLE_CERTIFICATE, CONSOLE_KEY = "console.crt", "console.key"

_AUTHORITY_FOLDER = "authority"
_AUTHORITY_KEY = "ca.key"
_BROKER_ACCOUNT = "mosquitto"


def device_folder(out: Path, device: str) -> Path:
    return out / folder_name(device)


def site_folder(out: Path, site: str, kind: str = "site") -> Path:
    """The service's, or with `kind`, that of the site's BROKER or HOME_ASSISTANT."""
    return out / folder_name(site, kind)


def provision(out: Path, **changes: Any) -> Roster:
    """Make the folder, or apply `Changes` to it. A run that fails can be repeated as it was."""
    out = out.expanduser().resolve()
    if not str(out).isprintable():
        raise FedPromptError(f"Mosquitto cannot read the path {str(out)!r}. Choose another --out.")
    with reserved(out):
        roster = Changes(**changes).applied_to(_read_roster(out))
        if not (out / ROSTER).exists():  # which marks the folder as ours
            write_atomically(out / ROSTER, roster.encode())
        write_atomically(out / ".gitignore", b"*\n", is_public=True)
        authority = _authority(out)
        brokers = _write_brokers(out, authority, roster)
        members = dict(_members(out, roster))
        devices = {device_folder(out, device) for device in roster.devices}
        for folder, holder in members.items():
            _write_member(folder, authority, holder, is_device=folder in devices)
        for name, site in roster.sites.items():
            _write_console(site_folder(out, name), authority, site.hosts)
        made = [*out.glob(f"*/{HOLDER}"), *out.glob(f"{BROKER}-*/{mosquitto.KEY}")]
        for revoked in {path.parent for path in made} - {*members, *brokers}:
            if _was_made_here(revoked):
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


def _was_made_here(folder: Path) -> bool:
    """A user may keep a copy of a member's folder beside them, as the systemd units expect."""
    prefixes = ("device-", "site-", f"{BROKER}-", f"{HOME_ASSISTANT}-")
    return folder.name in (LISTENER, HOME_ASSISTANT) or folder.name.startswith(prefixes)


def _authority(out: Path) -> KeyPair:
    folder = out / _AUTHORITY_FOLDER
    if not any(out.glob(f"*/{AUTHORITY}")):
        new = certificates.new_authority(f"fedprompt {new_login()}")
        _write_private(folder, {_AUTHORITY_KEY: new.key_pem, AUTHORITY: new.certificate_pem})
    if not folder.exists():
        raise FedPromptError(f"{folder} is missing. Put it back for as long as this command runs.")
    try:
        return KeyPair.decode(read_bytes(folder / AUTHORITY), read_bytes(folder / _AUTHORITY_KEY))
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise FedPromptError(f"{folder} is damaged. Restore it from a backup.") from error


def _members(out: Path, roster: Roster) -> Iterator[tuple[Path, Holder]]:
    """Give each client's folder, and whom it is for."""

    def holder(login: str, device: str | None, site: str | None = None) -> Holder:
        return Holder(fleet=roster.fleet, device=device, site=site, certificate=login)

    yield out / AGGREGATOR, holder(roster.aggregator, None)
    for name, login in ((LISTENER, roster.listener), (HOME_ASSISTANT, roster.home_assistant)):
        if login:
            yield out / name, holder(login, name)
    for device, login in roster.devices.items():
        yield device_folder(out, device), holder(login, device, roster.site_of(device))
    for name, site in roster.sites.items():
        yield site_folder(out, name), holder(site.service, None, name)
        if login := site.home_assistant:
            yield site_folder(out, name, HOME_ASSISTANT), holder(login, HOME_ASSISTANT, name)


def _write_member(folder: Path, authority: KeyPair, holder: Holder, *, is_device: bool) -> None:
    """Its key stays for as long as its login does, also when it moves to another site."""
    files = {}
    if _login_in(folder) != holder.certificate:
        pair = certificates.for_client(authority, holder.certificate, is_device=is_device)
        files = {
            AUTHORITY: authority.certificate_pem,
            CERTIFICATE: pair.certificate_pem,
            KEY: pair.key_pem,
        }
        (folder / CONSOLE_CERTIFICATE).unlink(missing_ok=True)  # its key was lost with the other
    _write_private(folder, files | {HOLDER: holder.encode()})


def _login_in(folder: Path) -> str | None:
    """None unless the folder is whole."""
    if all((folder / file).exists() for file in (AUTHORITY, CERTIFICATE, KEY)):
        with suppress(FedPromptError):
            holder = read_record(Holder, folder / HOLDER)
            return holder.certificate if holder else None
    return None


def _write_console(folder: Path, authority: KeyPair, hosts: Sequence[str]) -> None:
    """One that names these hosts stays, as a browser may have been told to trust it."""
    with suppress(FedPromptError, ValueError, TypeError, UnsupportedAlgorithm):
        stored = (read_bytes(folder / name) for name in (CONSOLE_CERTIFICATE, CONSOLE_KEY))
        if KeyPair.decode(*stored).names(hosts):
            return
    if hosts:
        pair = certificates.for_console(authority, hosts)
        files = {CONSOLE_KEY: pair.key_pem, CONSOLE_CERTIFICATE: pair.certificate_pem}
        _write_private(folder, files)


def _write_brokers(out: Path, authority: KeyPair, roster: Roster) -> list[Path]:
    """Write the fleet's and the sites' own, and return their folders."""
    folders = [out / BROKER]
    settings = mosquitto.configuration(out / BROKER, roster.port, roster.listen)
    _write_broker(out / BROKER, authority, roster.hosts, settings, mosquitto.fleet_acl(roster))
    for name, site in roster.sites.items():
        if site.has_broker:
            folders.append(folder := site_folder(out, name, BROKER))
            listen = site.hosts[0] if all(map(is_loopback, site.hosts)) else None
            settings = mosquitto.configuration(folder, site.port, listen)
            _write_broker(folder, authority, site.hosts, settings, mosquitto.site_acl(roster, name))
    return folders


def _write_broker(
    folder: Path, authority: KeyPair, hosts: Sequence[str], settings: str, acl: str
) -> None:
    pair = certificates.for_broker(authority, hosts)
    files = {
        AUTHORITY: authority.certificate_pem,
        mosquitto.CERTIFICATE: pair.certificate_pem,
        mosquitto.KEY: pair.key_pem,
        mosquitto.ACL: acl.encode(),
        mosquitto.CONFIGURATION: settings.encode(),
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
