"""How a client trusts its broker, and proves who it is."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes
from fedprompt.core.records import Versioned, decode_record
from fedprompt.core.textfiles import read_secret

AUTHORITY, CERTIFICATE, KEY, PASSWORD = "ca.crt", "client.crt", "client.key", "password"
HOLDER = "holder.json"
PASSWORD_VARIABLE = "FEDPROMPT_PASSWORD"


class Holder(Versioned):
    """Whom `provision` made a folder for. A broker drops anyone else's messages in silence."""

    fleet: str
    device: str | None  # None for the aggregator, or for a site's service
    site: str | None = None
    certificate: str = ""  # the name in it

    def __str__(self) -> str:
        if self.device is None:
            who = f"the site {self.site!r}" if self.site else "the aggregator"
        else:
            who = f"--id {self.device!r}" + (f" at --site {self.site!r}" if self.site else "")
        return f"{who} of --fleet {self.fleet!r}"

    def encode(self) -> bytes:
        """Leave out a missing site, so that a device which has yet to be upgraded can read it."""
        return self.model_dump_json(exclude=None if self.site else {"site"}).encode()

    def suits(self, user: "Holder") -> bool:
        """A device's folder also serves its other links, and a site that it has joined since."""
        is_open = self.device is not None and None in (self.site, user.site)
        is_same = (self.fleet, self.device) == (user.fleet, user.device)
        return is_same and (is_open or self.site == user.site)


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """A client's TLS settings and password."""

    tls: ssl.SSLContext | None = None
    password: str | None = field(default=None, repr=False)


def read_credentials(
    folder: Path | None, holder: Holder, *, tls: bool, logs_in: bool, is_shared: bool = False
) -> Credentials:
    """Read a folder of credentials, and raise any mistake that shows without the broker.

    A folder that `is_shared` may also hold files for other connections.
    """
    present = _files_in(folder) if folder else {}
    if HOLDER in present:
        remedy = "Copy the folder again."
        meant = decode_record(Holder, read_bytes(present[HOLDER]), present[HOLDER], remedy)
        if not meant.suits(holder):
            raise FedPromptError(
                f"{folder} is for {meant}, but this is {holder}. Copy its own folder here."
            )
    if not (tls or is_shared) and present.keys() & {AUTHORITY, CERTIFICATE, KEY}:
        raise FedPromptError(
            f"{folder} holds certificates, which this URL would not use. Begin it with mqtts://"
        )
    if PASSWORD in present and not (logs_in or is_shared):
        raise FedPromptError(
            f"{present[PASSWORD]} needs a user name. Put one in the URL, as in mqtts://door@hub"
        )
    return Credentials(
        tls=_tls_context(present) if tls else None,
        password=_password(present.get(PASSWORD)) if logs_in else None,
    )


def _files_in(folder: Path) -> dict[str, Path]:
    names = (AUTHORITY, CERTIFICATE, KEY, PASSWORD, HOLDER)
    try:
        present = {path.name: path for path in folder.iterdir() if path.name in names}
    except OSError as error:
        raise FedPromptError(
            f"Cannot read the folder {folder}: {error.strerror}. Check --credentials."
        ) from error
    if not present:
        raise FedPromptError(
            f"{folder} holds none of {', '.join(names[:-1])}. Give one client's folder."
        )
    if (CERTIFICATE in present) != (KEY in present):
        raise FedPromptError(f"{folder} has only one of {CERTIFICATE} and {KEY}. Add the other.")
    return present


def _tls_context(present: dict[str, Path]) -> ssl.SSLContext:
    """The broker's certificate and name are always checked, by ca.crt or the system's roots."""
    try:
        context = ssl.create_default_context(cafile=present.get(AUTHORITY))
    except OSError as error:
        raise FedPromptError(
            f"Cannot use {present[AUTHORITY]}: {error.strerror}. Give a certificate in PEM form."
        ) from error
    if CERTIFICATE in present:
        try:
            # Without a passphrase given, OpenSSL would wait for one at the terminal.
            context.load_cert_chain(present[CERTIFICATE], present[KEY], password="")
        except OSError as error:
            raise FedPromptError(
                f"Cannot use {present[CERTIFICATE]} with {present[KEY]}: {error.strerror}. "
                "Give a matching pair in PEM form, without a passphrase."
            ) from error
    return context


def _password(path: Path | None) -> str | None:
    """Some brokers take a user name alone, beside a certificate."""
    return read_secret(path, "password") if path else os.environ.get(PASSWORD_VARIABLE) or None
