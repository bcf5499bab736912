"""The part of a heartbeat that says how a device's cameras, workers and disk are doing.

It holds nothing about who was seen, not even how many they are.
"""

from typing import Annotated, Literal

from pydantic import Field

from fedprompt.core.records import Extensible

MAX_LISTED = 32  # cameras, and failed workers
MAX_NAME_LENGTH = 100
FINDS_NOBODY = (
    "{camera} shows motion, but the detector finds nobody. If that motion is people, tilt the "
    "camera to see them larger and from the side, set its rotate if they are not upright, or give "
    "a --detector that knows such views."
)
SLOWED = (
    "{camera} gets the detector less often than it needs, as the device is overloaded. Ids and "
    "counts suffer. Use smaller streams or an int8 bundle, or move cameras to another device."
)

_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
_Count = Annotated[int, Field(ge=0, lt=2**63)]


class CameraHealth(Extensible):
    """One camera of a device."""

    name: _Name
    connected: bool
    fps: float = Field(ge=0, le=1e6)  # processed, over the last 10 s
    dropped: _Count  # frames, since the device started
    ended: bool = False  # a recording, read to its end
    finds_nobody: bool = False  # though it shows motion, so the detector may not suit it
    slowed: bool = False  # detected less often than it needs, as the device is overloaded

    @property
    def is_down(self) -> bool:
        return not (self.connected or self.ended)


class Health(Extensible):
    """What an operator needs to know of a device, apart from its rounds."""

    cameras: list[CameraHealth] = Field(default=[], max_length=MAX_LISTED)
    failed_workers: list[_Name] = Field(default=[], max_length=MAX_LISTED)
    free_bytes: _Count | None = None  # on the disk of its state folder
    gallery: _Count | Literal["bare"] | None = None  # the round that it matches with, if any
    delivery_delay_s: float | None = Field(default=None, ge=0)  # of its oldest queued event

    def without_gauges(self) -> "Health":
        """What is news when it changes. Figures that always move wait for the next heartbeat."""
        cameras = [own.model_copy(update={"fps": 0, "dropped": 0}) for own in self.cameras]
        still = {"cameras": cameras, "free_bytes": None, "delivery_delay_s": None}
        return self.model_copy(update=still)

    def shortened(self) -> "Health | None":
        """With one entry fewer: a camera that works, a worker, or else a camera that is down."""
        cameras = sorted(self.cameras, key=lambda camera: not camera.is_down)
        if self.failed_workers and all(camera.is_down for camera in cameras):
            return self.model_copy(update={"failed_workers": self.failed_workers[:-1]})
        return self.model_copy(update={"cameras": cameras[:-1]}) if cameras else None
