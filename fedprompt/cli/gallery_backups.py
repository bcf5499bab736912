"""`edge_runtime gallery backup` and `restore`"""

from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.gallery_access import gallery_path, open_service
from fedprompt.core.errors import FedPromptError


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write. An earlier backup is replaced.")],
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
) -> None:
    """Copy the gallery and the drawn zones to one file, while the device runs.

    Example: edge_runtime gallery backup --id door door.sqlite
    """
    from fedprompt.edge_runtime.layouts import ZONES
    from fedprompt.identity.service import back_up

    open_service(device_id, state)  # which upgrades the file, and deletes what has expired
    people, sightings = back_up(gallery_path(device_id, state), file.expanduser(), beside=[ZONES])
    print(f"{file} holds {people} people and {sightings} sightings")


def restore(
    file: Annotated[Path, typer.Argument(help="From `gallery backup`.")],
    device_id: options.DeviceId = None,
    state: options.OwnState = None,
) -> None:
    """Put a backup in the place of a stopped device's gallery.

    Its drawn zones come back too, unless the state folder still has its own.

    Example: edge_runtime gallery restore --id door door.sqlite
    """
    from fedprompt.core.files import exclusive_folder, is_held
    from fedprompt.edge_runtime.layouts import ZONES
    from fedprompt.identity import service
    from fedprompt.identity.access import Access

    path = gallery_path(device_id, state, must_exist=False)
    service.check_backup(file.expanduser(), path)
    if is_held(path.parent):
        raise FedPromptError(f"A device is running in {path.parent}. Stop it first.")
    with exclusive_folder(path.parent), Access(path).alone():
        people, sightings = service.restore(file.expanduser(), path, beside=[ZONES])
    print(f"{path} now holds {people} people and {sightings} sightings")
