"""Setting aside the prompts and tensors of another bundle, when a device moves to a new one."""

import logging
from pathlib import Path

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import flush_to_disk, writing
from fedprompt.edge_runtime.local_state import LocalState
from fedprompt.edge_runtime.state_folder import LOCAL, SERVING
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts

log = logging.getLogger(__name__)


def adopt_folder(folder: Path, bundle: Bundle) -> None:
    """What was set aside comes back with its bundle, so starting with a wrong one loses nothing."""
    if not any(any(folder.glob(f"*{name}")) for name in (SERVING, LOCAL)):
        return  # it may be an aggregator's
    ours = bundle.manifest.fingerprint
    for name in (LATEST, SERVING, LOCAL):
        path = folder / name
        with writing(path):
            if (theirs := _fingerprint_of(path)) not in (None, ours):
                kept = path.replace(folder / f"bundle-{theirs}-{name}")
                log.info("%s was made for another bundle. It is kept as %s", name, kept.name)
                flush_to_disk(folder)
            if (earlier := folder / f"bundle-{ours}-{name}").exists() and not path.exists():
                earlier.replace(path)


def _fingerprint_of(path: Path) -> str | None:
    """None if it is absent or unreadable, which its own reader will say."""
    try:
        if path.name == LOCAL:
            found = LocalState.fingerprint_in(path)
        else:
            found = Prompts.load(path, None).header.fingerprint
    except FedPromptError:
        return None
    return found if found.isalnum() else None
