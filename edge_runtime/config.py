"""Every setting of a device, validated once, from flags or a TOML file."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias

from pydantic import AfterValidator, Field, model_validator
from pydantic.fields import FieldInfo

from fedprompt.core.config_files import (
    Assignments,
    UserPath,
    Word,
    flag,
    flag_of,
    parse_assignments,
    switch,
    tidy_key,
)
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import report_unused
from fedprompt.edge_runtime.video.config import (
    ONE_FOR_EACH_CAMERA,
    CameraConfig,
    CameraFlags,
    camera_tables,
)
from fedprompt.edge_runtime.video.sources.origin import is_path
from fedprompt.protocol.mqtt.defaults import LOCAL_BROKER
from fedprompt.protocol.mqtt.topics import checked_name, folder_name
from fedprompt.site.config import GalleryConfig, SiteName, check_outputs
from fedprompt.site.delivery.destinations import (
    TopicUrl,
)

_FOR_THE_DETECTOR = ("detector", "detector_format", "detector_score", "person_class")
_FOR_THE_GALLERY = ("retention", "disk_budget", "timezone", "visit_gap")
_FOR_VIDEO = (*_FOR_THE_DETECTOR, "events", "stay", "site")
_THE_SITES = ("retention", "timezone", "visit_gap")


_DeviceId: TypeAlias = Annotated[str, AfterValidator(partial(checked_name, role="device id"))]


class DeviceConfig(GalleryConfig):
    """What `edge_runtime run` does. Each field is the flag of that name.

    The flags that describe cameras, such as --source, are folded into `cameras`.
    """

    removed: ClassVar[Mapping[str, str]] = {
        "threshold": "tracks are linked by appearance and travel time",
        "share": "devices now agree on ids through a site, which they join with --site",
    }

    bundle: UserPath = flag("DIR", "The folder that `fedprompt export` wrote.", Path("bundle"))
    mqtt: str | None = flag(
        "URL", f"The fleet's broker. Default: no fleet with --source, or else {LOCAL_BROKER}."
    )
    id: _DeviceId = flag(
        "NAME",
        "The device's name, unique in the fleet. Default: the host's name.",
        default_factory=socket.gethostname,
        validate_default=True,
    )
    state: UserPath | None = flag(
        "DIR", "The folder of its gallery and prompts. Default: state/device-ID."
    )
    data: UserPath | None = flag("DIR", "Labelled images to tune on. Default: --source's tracks.")

    cameras: dict[str, CameraConfig] = Field(default_factory=dict)
    """One table for each camera, as `[cameras.NAME]`."""
    detector: UserPath | None = flag(
        "FILE",
        "The person detector, in ONNX or IR. Default: detector.onnx, or else one that is fetched.",
    )
    detector_format: Word | None = flag(
        "NAME", "The detector's family, such as yolox, if its file does not tell."
    )
    detector_score: float | None = flag(
        "0..1", "The score that starts a track. Default: its family's.", gt=0, lt=1
    )
    person_class: int | None = flag("N", "The detector's class of people. Default: COCO's.", ge=0)
    stay: bool = switch("When the video ends, go on with the rounds and the API.")
    site: SiteName | None = flag("NAME", "Join this site, which then gives people their ids.")
    site_mqtt: str | None = flag("URL", "The site's broker. Default: --mqtt, or this machine's.")

    prompts: UserPath | None = flag(
        "FILE", "Prompts to serve without a fleet. Default: those last served."
    )
    steps: int | None = flag("N", "Tuning steps a round. Default: the method's.", ge=1)
    set: Assignments = flag("KEY=VALUE", "A tuning setting, such as loss=ce_triplet.", default={})
    score: bool = switch("Score the held-out --data whenever prompts go live.")
    no_tune: bool = switch("Only check and serve the fleet's prompts.")
    no_check: bool = switch("Serve every round's prompts, even harmful ones.")
    secure_only: bool = switch("Send no update unless the round is secure.")
    holdout: float = flag(
        "SHARE",
        "The share of people, or of each class, kept for scoring if data has no split.",
        default=0.5,
        ge=0,
        le=1,
    )
    split_seed: int = flag("N", "Decides what is held out.", 0)
    seed: int = flag("N", "Decides batches and augmentation.", 0)

    engine: Word = flag(
        "NAME", "What runs the model: auto, tensorrt, cuda, openvino or cpu.", "auto"
    )
    threads: int | None = flag("N", "CPU threads. Default: every core.", ge=1, le=1024)

    @property
    def state_folder(self) -> Path:
        return self.state or self.home / "state" / folder_name(self.id)

    @property
    def has_gallery(self) -> bool:
        return bool(self.cameras or self.api)

    @property
    def broker(self) -> str | None:
        """A device with nothing else to do joins the fleet on this machine."""
        if self.mqtt is None and (self.data or not self.has_gallery):
            return LOCAL_BROKER
        return self.mqtt

    @property
    def site_broker(self) -> str:
        return self.site_mqtt or self.mqtt or LOCAL_BROKER

    @property
    def tuning(self) -> dict[str, Any]:
        return self.set | ({"steps": self.steps} if self.steps else {})

    @property
    def needs_detector(self) -> bool:
        is_for_photos = bool(self.api) and any(map(self._is_given, _FOR_THE_DETECTOR))
        return is_for_photos or any(not camera.detections for camera in self.cameras.values())

    @property
    def detector_file(self) -> Path | None:
        """None for the default detector."""
        usual = self.home / "detector.onnx"
        return self.detector or (usual if usual.exists() else None)

    @property
    def outputs(self) -> list[Path]:
        own = (path for each in self.cameras.values() for path in (each.mot_out, each.video_out))
        return [path for path in (*self.destinations, *own) if isinstance(path, Path)]

    @classmethod
    def setting_names(cls) -> list[str]:
        return [*cls.model_fields, *CameraFlags.model_fields]

    @classmethod
    def flags(cls) -> dict[str, FieldInfo]:
        flags: dict[str, FieldInfo] = {}
        for key in cls.own_flags_first():
            flags |= CameraFlags.flags() if key == "cameras" else {key: cls.model_fields[key]}
        return flags

    @classmethod
    def located(cls, table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        table = super().located({"bundle": "bundle"} | cls.with_tidy_keys(table), folder)
        if table.pop("share", False):  # a file that release 0.2 ran with still opens
            report_unused(["share"], cls.removed)
        tables = camera_tables(table.get("cameras", {}))
        cameras = {name: CameraConfig.located(own, folder) for name, own in tables.items()}
        return CameraFlags.located(table, folder) | {"cameras": cameras}

    @classmethod
    def overridden(cls, stored: dict[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """Apply the flags, and drop the keys that say the same thing in another way."""
        replaced: list[str] = []
        if "source" in flags:
            replaced += ["cameras", *ONE_FOR_EACH_CAMERA]
        if "detections" in flags:
            replaced += _FOR_THE_DETECTOR
        if "detector" in flags:
            replaced += ["detections", *_FOR_THE_DETECTOR]
            for camera in stored["cameras"].values():
                camera.pop("detections", None)
        if "steps" in parse_assignments(flags.get("set")):
            replaced.append("steps")
        return super().overridden({k: v for k, v in stored.items() if k not in replaced}, flags)

    @classmethod
    def prepared(cls, table: dict[str, Any]) -> dict[str, Any]:
        flags = {key: table.pop(key) for key in CameraFlags.model_fields if key in table}
        tables = camera_tables(table.get("cameras", {}))
        device_only = set(cls.setting_names()) - set(CameraConfig.setting_names())
        for name, own in tables.items():
            if misplaced := sorted(device_only.intersection(map(tidy_key, own))):
                raise FedPromptError(
                    f"Camera {name!r} has the key {misplaced[0]!r}, which is the whole device's. "
                    "Move it up, above the first [table]."
                )
        return table | {"cameras": CameraFlags.checked(flags).cameras(tables)}

    @classmethod
    def advice_on(cls, unknown_key: str) -> str:
        if unknown_key in CameraConfig.model_fields:
            return "It is one camera's. Move it into that camera's table, [cameras.NAME]."
        return super().advice_on(unknown_key)

    @model_validator(mode="after")
    def _check_together(self) -> DeviceConfig:
        self._check_video()
        self._check_site()
        has_images = self.data or self.cameras
        uses_gallery = any(map(self._is_given, _FOR_THE_GALLERY))
        publishes = any(isinstance(own, TopicUrl) for own in self.destinations)
        uses_fleet = self.tuning or (self.credentials and not (publishes or self.site))
        uses_fleet = uses_fleet or self.secure_only
        for given, needed, message in (
            (self.tuning, has_images, "--steps and --set need images. Give --data or --source."),
            (self.score, self.data, "--score needs labelled images. Give them with --data."),
            (uses_fleet, self.broker, "This needs a fleet. Give its broker with --mqtt."),
            (uses_gallery, self.has_gallery, "There is no gallery. Give --source."),
            (self.prompts, not self.broker, "A fleet brings its own prompts. Leave out --prompts."),
        ):
            if given and not needed:
                raise FedPromptError(message)
        return self

    def _check_video(self) -> None:
        given = [key for key in _FOR_VIDEO if self._is_given(key)]
        given = [key for key in given if not (self.api and key in _FOR_THE_DETECTOR)]
        if given and not self.cameras:
            raise FedPromptError(f"{flag_of(given[0])} needs video. Give it with --source.")
        if not self.needs_detector and any(map(self._is_given, _FOR_THE_DETECTOR)):
            raise FedPromptError("--detections takes the place of a detector. Give only one.")
        inputs = [self.detector_file]
        for name, camera in self.cameras.items():
            origin = camera.origin(name)
            if camera.detections and origin.is_live and not origin.may_be_recording:
                raise FedPromptError(
                    "--detections count frames, so they fit files only. Use --detector."
                )
            inputs += [camera.detections, Path(camera.source) if is_path(camera.source) else None]
        check_outputs(list(filter(None, inputs)), self.outputs)

    def _check_site(self) -> None:
        if self.site_mqtt and not self.site:
            raise FedPromptError("--site-mqtt needs a site. Give its name with --site.")
        for key in filter(self._is_given, _THE_SITES if self.site else ()):
            raise FedPromptError(
                f"{flag_of(key)} holds for the whole site. Give it to `fedprompt site` instead."
            )

    def _is_given(self, key: str) -> bool:
        return getattr(self, key) is not type(self).model_fields[key].default
