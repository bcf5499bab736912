"""What the `gallery` commands share: reaching the gallery, and printing its times."""

from __future__ import annotations

import socket
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.core.errors import FedPromptError
from fedprompt.protocol.mqtt.topics import checked_name, folder_name

if TYPE_CHECKING:
    from fedprompt.identity.service import IdentityService


def gallery_path(device_id: str | None, state: Path | None, must_exist: bool = True) -> Path:
    from fedprompt.identity.limits import GALLERY

    name = checked_name(socket.gethostname() if device_id is None else device_id, "device id")
    path = (state or Path("state", folder_name(name))).expanduser() / GALLERY
    if must_exist and not path.is_file():
        raise FedPromptError(
            f"There is no gallery at {path}. Give the --id or --state of a device or a site."
        )
    return path


def open_service(
    device_id: str | None, state: Path | None, *, may_have_joined: bool = False
) -> IdentityService:
    """Give the device's running service, or one that opens the file if none runs."""
    from fedprompt.identity.access import Access

    access = Access(gallery_path(device_id, state))
    if not access.is_served_elsewhere():
        access.service.expire()
    if not may_have_joined and (site := access.service.site()):
        raise FedPromptError(
            f"The people of {access.path.parent} are at the site {site!r}. Give the site's --state."
        )
    return access.service


def when(seconds: float | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
