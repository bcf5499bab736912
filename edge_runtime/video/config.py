"""A device's cameras, as a config file's tables or as flags that repeat."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field

from fedprompt.core.config_files import (
    Config,
    UserPath,
    Word,
    as_list,
    beside,
    flag,
    flag_of,
    inside,
    switch,
)
from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.video.sources.origin import MAX_SOURCES, Origin, is_path, split_name
from fedprompt.geometry.layout import Layout
from fedprompt.protocol.mqtt.topics import checked_name

ONE_FOR_EACH_CAMERA = ("detections", "mot_out", "video_out", "start")


def _with_zone(moment: datetime) -> datetime:
    """One without a zone is local."""
    try:
        return moment.astimezone()
    except OverflowError as error:
        raise ValueError("this date is out of range") from error


_Moment: TypeAlias = Annotated[datetime, AfterValidator(_with_zone)]
_Paths: TypeAlias = Annotated[list[UserPath], BeforeValidator(as_list)]
_TLS_SCHEMES = ("rtsps://", "https://")


class CameraConfig(Layout):
    """One table [cameras.NAME]: its source, its zones, and what is written of it."""

    source: str = Field(repr=False)  # a URL may hold a password
    """A video file, a stream's URL or a camera's number."""
    user: str | None = None
    """The login's name, if it is not in the URL."""
    password: str | None = Field(default=None, repr=False)
    """Its password."""
    certificate: UserPath | None = None
    """The camera's own certificate, or its authority's, as PEM or DER."""
    verify: bool = True
    """`false` accepts any certificate."""
    transport: Word = "auto"
    """For RTSP: `tcp`, `udp`, or `auto`, which takes UDP if the camera refuses TCP."""
    decoder: Word = "auto"
    """`auto`, `software`, a kind of hardware such as `cuda`, or on a Jetson `nvv4l2`."""
    rotate: int = 0
    """Turn the picture clockwise by 90, 180 or 270 degrees, until people in it stand upright."""
    frame_rate: float | None = None
    """Frames a second, for a recording that has no timestamps, or wrong ones."""
    every_frame: bool = False
    """Run the detector on all of every frame, also while the tracks are certain."""
    start: _Moment | None = None
    """When a recording began. It is local time unless it has a zone."""
    real_time: bool = False
    """Play a recording at its own pace, as if it were being filmed from `start`, or from now."""
    detections: UserPath | None = None
    """MOT boxes, in place of the detector's."""
    mot_out: UserPath | None = None
    """Write MOT boxes with people's ids here."""
    video_out: UserPath | None = None
    """Write an annotated video here."""

    def origin(self, name: str) -> Origin:
        return Origin(
            name=name,
            place=self.source,
            user=self.user,
            password=self.password,
            start=self.start,
            frame_rate=self.frame_rate,
            real_time=self.real_time,
            rotate=self.rotate,
            certificate=self.certificate,
            verify=self.verify,
            transport=self.transport,
            decoder=self.decoder,
        )

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        table = super().located(table, folder)
        if "source" in table:
            table["source"] = _located_source(table["source"], folder)
        return table


class CameraFlags(Config):
    """The flags that describe cameras. They make tables, or override those of a file."""

    source: Annotated[list[str], BeforeValidator(as_list)] = flag(
        "[NAME=]SOURCE",
        "A video file, a stream's URL or a camera's number. Repeats.",
        default=[],
        repr=False,
    )
    start: Annotated[list[_Moment], BeforeValidator(as_list)] = flag(
        "TIME", "When a recording began, in ISO 8601. One for each source.", []
    )
    detections: _Paths = flag("FILE", "MOT boxes in place of a detector. One for each source.", [])
    mot_out: _Paths = flag("FILE", "Write MOT boxes with people's ids. One for each source.", [])
    video_out: _Paths = flag("FILE.mp4", "Write an annotated video. One for each source.", [])
    camera_certificate: UserPath | None = flag(
        "FILE.pem", "Certificates to trust for rtsps:// and https:// cameras."
    )
    no_verify: bool = switch("Accept any camera's certificate.")

    def cameras(self, tables: Mapping[str, dict[str, Any]]) -> dict[str, CameraConfig]:
        if self.source and tables:
            raise FedPromptError("There are both a source and [cameras] tables. Keep the tables.")
        named = [(name, {"source": place}) for name, place in _named_sources(self.source)]
        named += tables.items()
        cameras = {
            checked_name(name, "camera name"): CameraConfig.with_tidy_keys(own)
            for name, own in named
        }
        if len(cameras) < len(named):
            raise FedPromptError("Two sources have one name. Give each its own, as NAME=SOURCE.")
        if len(cameras) > MAX_SOURCES:
            raise FedPromptError(f"One process takes {MAX_SOURCES} sources at most. Start another.")
        if not cameras and (given := [key for key, value in self if value]):
            raise FedPromptError(f"{flag_of(given[0])} needs video. Give it with --source.")
        self._deal_out(list(cameras.values()))
        self._share_trust(list(cameras.values()))
        checked = {}
        for name, camera in cameras.items():
            with inside(f"Camera {name!r}"):
                checked[name] = CameraConfig.checked(camera)
        return checked

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        table = super().located(table, folder)
        if "source" in table:
            named = _named_sources(as_list(table["source"]))
            table["source"] = [f"{name}={_located_source(at, folder)}" for name, at in named]
        return table

    def _deal_out(self, cameras: list[dict[str, Any]]) -> None:
        for key in ONE_FOR_EACH_CAMERA:
            values = getattr(self, key)
            if values and len(values) != len(cameras):
                raise FedPromptError(
                    f"There are {len(cameras)} of --source and {len(values)} of {flag_of(key)}. "
                    "Give one for each source, in the same order."
                )
            for camera, value in zip(cameras, values, strict=False):
                camera[key] = value

    def _share_trust(self, cameras: list[dict[str, Any]]) -> None:
        """With each camera that uses TLS, unless its own table says how to trust it."""
        trust: dict[str, Any] = {"verify": False} if self.no_verify else {}
        if self.camera_certificate:
            trust["certificate"] = self.camera_certificate
        secured = [c for c in cameras if str(c.get("source")).lower().startswith(_TLS_SCHEMES)]
        if trust and not secured:
            raise FedPromptError(
                "--camera-certificate and --no-verify are for rtsps:// and https://. Remove them."
            )
        for camera in secured:
            if not camera.keys() & {"certificate", "verify"}:
                camera.update(trust)


def camera_tables(cameras: Any) -> dict[str, dict[str, Any]]:
    """Check the shape of the key `cameras`, and return its tables."""
    if isinstance(cameras, Mapping):
        tables = {
            name: own.model_dump(exclude_unset=True) if isinstance(own, CameraConfig) else own
            for name, own in cameras.items()
        }
        if all(isinstance(own, dict) for own in tables.values()):
            return tables
    raise FedPromptError('Give each camera a table, as [cameras."Front door"], with its source.')


def _named_sources(sources: list[Any]) -> list[tuple[str, str]]:
    return [split_name(str(text), position) for position, text in enumerate(sources, 1)]


def _located_source(place: Any, folder: Path) -> Any:
    return beside(folder, place) if isinstance(place, str) and is_path(place) else place
