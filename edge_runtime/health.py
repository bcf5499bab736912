"""Gathering the health that a device's heartbeat carries."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from fedprompt.core.workers import Supervisor
from fedprompt.protocol.mqtt.health import MAX_LISTED, MAX_NAME_LENGTH, CameraHealth, Health

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery import Gallery


def health_of(
    folder: Path,
    supervisor: Supervisor,
    gallery: Gallery | None = None,
    cameras: Sequence[CameraHealth] = (),
    delivery_delay_s: float | None = None,
) -> Health:
    """It takes no lock, as a device that is late with its heartbeat counts as gone."""
    failed = [state.name[:MAX_NAME_LENGTH] for state in supervisor.states() if state.problem]
    return Health(
        cameras=list(cameras),
        failed_workers=failed[:MAX_LISTED],
        free_bytes=_free_bytes(folder),
        gallery=_round_of(gallery) if gallery else None,
        delivery_delay_s=delivery_delay_s,
    )


def _round_of(gallery: Gallery) -> int | Literal["bare"]:
    number = gallery.matching_round
    return "bare" if number is None else number


def _free_bytes(folder: Path) -> int | None:
    try:
        return shutil.disk_usage(folder).free
    except OSError:
        return None
