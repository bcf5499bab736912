"""All that there is to see of a fleet at one moment."""

from pathlib import Path
from typing import Literal, TypeAlias

from fedprompt.broker.storage.archive import Summary
from fedprompt.broker.transport.registry import Refusal
from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import is_held
from fedprompt.core.records import Record, Versioned, read_record
from fedprompt.protocol.mqtt.health import CameraHealth, Health
from fedprompt.protocol.mqtt.messages import Check, Gain, Verdict, Vote

SNAPSHOT = "status.json"

Part: TypeAlias = Literal["awaited", "answered", "refused", "idle", "serves only"]


class DeviceView(Record):
    """One device's row in the status."""

    id: str
    online: bool
    part: Part  # in the open round
    serves: int | Literal["bare"] | None  # None if it has not said
    check: Check | None
    epsilon: float | None
    bytes_received: int
    note: str | None  # its last refusal, and any problem that it reports
    health: Health | None = None  # None while it is offline, or if it sends none
    version: str | None = None  # of fedprompt
    engine: str | None = None
    vote: Vote | None = None
    gain: Gain | None = None
    offline_since: float | None = None  # Unix time
    last_cameras: tuple[str, ...] = ()  # while it is offline, those that it had

    @property
    def cameras(self) -> list[CameraHealth]:
        """Those of an offline device are down."""
        if self.health:
            return self.health.cameras
        return [
            CameraHealth(name=name, connected=False, fps=0, dropped=0) for name in self.last_cameras
        ]

    @property
    def has_trouble(self) -> bool:
        has_failed_workers = bool(self.health and self.health.failed_workers)
        return bool(self.note) or has_failed_workers or any(own.is_down for own in self.cameras)


class Snapshot(Versioned):
    """The status of a fleet, as status.json holds it."""

    at: float  # Unix time
    running: bool
    page: str | None
    fleet: str
    model: str
    run: str
    aggregation: str
    round: int  # of the global prompts
    kept_rounds: list[tuple[int, int]]  # the first and last of each stretch
    doing: str
    problems: list[str]  # of the aggregator: its link, its disk and its workers
    bytes_received: int  # by this process, as are the next two
    bytes_sent: int
    refusal_count: int
    devices: list[DeviceView]
    refusals: list[Refusal]  # the newest first
    history: list[Summary]
    verdict: Verdict | None = None  # the fleet's, on the newest prompts

    @property
    def online(self) -> int:
        return sum(device.online for device in self.devices)

    @property
    def cameras_down(self) -> int:
        return sum(camera.is_down for device in self.devices for camera in device.cameras)

    @property
    def awaited(self) -> int:
        return sum(device.part == "awaited" for device in self.devices)


def read_snapshot(folder: Path) -> Snapshot:
    """Read the last snapshot that an aggregator left in its state folder."""
    snapshot = read_record(Snapshot, folder / SNAPSHOT, "Start `fedprompt serve` again.")
    if snapshot is None:
        raise FedPromptError(
            f"No aggregator has run in {folder}. Give the --state of `fedprompt serve`."
        )
    return snapshot.model_copy(update={"running": is_held(folder)})
