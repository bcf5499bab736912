"""What the `gallery` commands share: finding the file, and printing its times."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from fedprompt.cli import options
from fedprompt.core.errors import FedPromptError

if TYPE_CHECKING:
    from fedprompt.identity.database import Database


def gallery_path(device_id: str | None, state: Path | None, must_exist: bool = True) -> Path:
    from fedprompt.edge_runtime.state_folder import GALLERY

    path = options.device_and_state(device_id, state)[1] / GALLERY
    if must_exist and not path.is_file():
        raise FedPromptError(
            f"There is no gallery at {path}. Give the --id or --state of a device."
        )
    return path


def open_database(device_id: str | None, state: Path | None) -> Database:
    from fedprompt.identity.database import Database
    from fedprompt.identity.erasing import expire

    database = Database(gallery_path(device_id, state))
    expire(database)
    return database


def when(seconds: float | None) -> str:
    return "" if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
