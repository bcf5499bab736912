"""A whole device: it builds the parts that a config asks for, and supervises them."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from fedprompt.core.errors import FedPromptError, is_installed, require_extra
from fedprompt.core.files import check_writable, exclusive_folder
from fedprompt.core.metrics import describe_scores
from fedprompt.core.workers import Supervisor, describe
from fedprompt.data.crops import Split
from fedprompt.edge_runtime.api.heat import HeatMaps
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.device import (
    Device,
    broker_address,
    tuning_settings,
    warn_of_unused_tuning,
)
from fedprompt.edge_runtime.health import health_of
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.tasks import (
    check_scorable,
    open_runner,
    read_data,
    score_held_out,
)
from fedprompt.edge_runtime.layouts import Layouts
from fedprompt.edge_runtime.state_folder import SERVING, StateFolder, adopt_folder
from fedprompt.edge_runtime.watchdog import Watchdog
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.identity.limits import GALLERY, parse_budget
from fedprompt.methods import method_of
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.health import FINDS_NOBODY, SLOWED, Health
from fedprompt.protocol.mqtt.topics import SiteTopics

if TYPE_CHECKING:
    from fedprompt.edge_runtime.api.assembly import ApiParts
    from fedprompt.edge_runtime.cameras import Cameras
    from fedprompt.edge_runtime.gallery import Gallery
    from fedprompt.edge_runtime.membership.member import Condition, Member
    from fedprompt.edge_runtime.video.detectors import Detector
    from fedprompt.edge_runtime.video.pipeline import Pipeline
    from fedprompt.web.server import Endpoint

log = logging.getLogger(__name__)

_POLL_S = 0.2
_SWITCH_INTERVAL_S = 0.0002


def favour_video_thread() -> None:
    """Have threads that compute in Python, as a report does, pass the GIL on sooner.

    The video thread gives it up dozens of times a frame, and would wait 5 ms for it each time.
    """
    sys.setswitchinterval(_SWITCH_INTERVAL_S)


class DeviceApp:
    """A whole device, built from a `DeviceConfig`.

    Building one checks every setting and input, and leaves the state folder alone.
    `with` starts the workers, and `run` returns once the work is done or `stop` is called.
    """

    def __init__(self, config: DeviceConfig) -> None:
        self.config = config
        self.supervisor = Supervisor()
        self.gallery: Gallery | None = None
        self.device: Device | None = None
        self.member: Member | None = None
        self.pipeline: Pipeline | None = None
        self.api_url: str | None = None
        self._folder = StateFolder(config.state_folder)
        self._stopping = threading.Event()
        self._watchdog = Watchdog(lambda: bool(self.gallery and self.gallery.service.is_failing()))
        self._fleet_error: Exception | None = None
        self._watching = ExitStack()  # the cameras
        self._read_config: Callable[[], DeviceConfig] | None = None
        self._reload_problem: str | None = None
        for path in (config.state_folder / GALLERY, *config.outputs):
            check_writable(path)
        self._endpoint = self._read_endpoint() if config.api else None
        self._site_address = self._read_site_address() if config.site else None
        bundle = Bundle.open(config.bundle)
        self._bundle = bundle
        if config.has_gallery and bundle.spec.classes:
            raise FedPromptError(
                f"{config.bundle} classifies. To identify people, export one without classes."
            )
        split = Split(holdout=config.holdout, seed=config.split_seed)
        self._dataset = read_data(bundle, config.data, split) if config.data else None
        if self._dataset and config.score:
            check_scorable(self._dataset)
        self._prompts = Prompts.load(config.prompts, bundle) if config.prompts else None
        self._tunes = bool(config.broker) and self._decide_tuning()
        if config.broker:
            broker_address(
                config.broker,
                config.fleet,
                config.id,
                config.credentials,
                is_trusted=config.trusted_network,
            )
            tuning_settings(bundle, config.tuning, tunes=self._tunes)
        self._cameras = self._read_cameras(config) if config.cameras else None
        self._layouts = Layouts(config.cameras, config.state_folder)
        self._heat = HeatMaps(config.state_folder)
        self._detector = self._open_detector() if config.needs_detector else None
        self.model = open_runner(
            bundle, engine=config.engine, threads=config.threads, allows_bf16=bool(config.cameras)
        )

    def warn_of_unused(self) -> None:
        """What starting would say of the settings, for an app that is only checked."""
        settings = tuning_settings(self._bundle, self.config.tuning, tunes=False)
        warn_of_unused_tuning(self._bundle, self.config.tuning, settings, tunes=self._tunes)

    def __enter__(self) -> DeviceApp:
        """Take the state folder, and start the workers."""
        config = self.config
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(self._folder.path))
            adopt_folder(self._folder.path, self._bundle)
            if not config.broker:
                self.model.load_prompts(self._prompts or self._stored_prompts())
            if config.has_gallery:
                self.gallery = self._open_gallery()
                self.member = self._join_site(self.gallery)
            if config.broker:
                self.device = self._join_fleet(config.broker, stack)
            if self.gallery:
                # Only now, as it follows the prompts that are served.
                budget = parse_budget(config.disk_budget)
                stack.enter_context(self.gallery.maintained(self.supervisor, budget))
                self._serve(self.gallery, stack)
            stack.enter_context(self._watchdog.running(self.supervisor))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> None:
        """Watch the cameras on this thread, and then stay for whatever else was asked for."""
        self._watch()
        if self._cameras and not self.config.stay:
            if self.device and self.device.can_tune and not self._stopping.is_set():
                log.info("The video has ended. To remain for the fleet's rounds, give --stay.")
            if not self._stopping.is_set():
                if self.member:
                    self.member.uplink.flush(self._stopping)
                self._cameras.events.flush(self._stopping)
        else:
            self._stay()
            if self.pipeline:
                self.pipeline.close()
        self._raise_what_was_lost()

    def stop(self) -> None:
        """Make `run` return. Safe from any thread."""
        self._stopping.set()

    def reload(self, read_config: Callable[[], DeviceConfig]) -> None:
        """Have `run` take its cameras from the config as it is now. Safe from a signal handler."""
        self._read_config = read_config

    def problems(self) -> list[str]:
        """Why the device is not healthy."""
        found = [*self.supervisor.problems(), self._folder.problem, self._reload_problem]
        if self.member:
            found.append(self.member.problem)
        if self.gallery:
            found.append(self.gallery.problem)
        if self._fleet_error:
            found.append(describe(self._fleet_error))
        return list(dict.fromkeys(filter(None, found)))

    def warnings(self) -> list[str]:
        """What may be wrong, and may as well be harmless. It leaves the device healthy."""
        cameras = self.pipeline.camera_states() if self.pipeline else []
        found = [FINDS_NOBODY.format(camera=own.name) for own in cameras if own.finds_nobody]
        found += [SLOWED.format(camera=own.name) for own in cameras if own.slowed]
        return [*found, self.member.warning] if self.member and self.member.warning else found

    def _health(self) -> Health:
        cameras = self.pipeline.camera_states() if self.pipeline else []
        delay_s = self._cameras.events.delay_s if self._cameras else None
        return health_of(self._folder.path, self.supervisor, self.gallery, cameras, delay_s)

    def _decide_tuning(self) -> bool:
        config = self.config
        if config.no_tune or not (config.data or config.cameras):
            return False
        can_learn = is_installed("torch") or not method_of(self._bundle).needs_torch
        if config.data or config.tuning or can_learn:
            return True
        log.info("Without the 'tune' extra, this device only follows the fleet's prompts")
        return False

    def _read_cameras(self, config: DeviceConfig) -> Cameras:
        require_extra("video", "--source")
        from fedprompt.edge_runtime.cameras import Cameras
        from fedprompt.site.delivery.outputs import EventOutputs

        holder = Holder(fleet=config.fleet, device=config.id)
        return Cameras(config.cameras, EventOutputs.of(self.config, holder, self.config.broker))

    def _read_endpoint(self) -> Endpoint:
        from fedprompt.site.endpoint import endpoint_of

        return endpoint_of(self.config, self.config.state_folder)

    def _read_site_address(self) -> Address:
        require_extra("api", "--site")
        config = self.config
        holder = Holder(fleet=config.fleet, device=config.id, site=config.site)
        address = Address.parse(config.site_broker).for_role("site")
        return address.opened_by(holder, config.credentials, is_trusted=config.trusted_network)

    def _open_detector(self) -> Detector:
        require_extra("video", "--detector")
        from fedprompt.edge_runtime.video.detectors import Detector

        config = self.config
        return Detector(
            config.detector_file,
            format=config.detector_format,
            score=config.detector_score,
            person_class=config.person_class,
            engine=config.engine,
            threads=config.threads,
        )

    def _stored_prompts(self) -> Prompts | None:
        return self._folder.read(SERVING, lambda path: Prompts.load(path, self._bundle))

    def _open_gallery(self) -> Gallery:
        from fedprompt.edge_runtime import Gallery

        assert isinstance(self.model, Embedder)
        path = self._folder.path / GALLERY
        config = self.config
        gallery = Gallery(self.model, path, retention=config.retention)
        gallery.service.store_rules(config.timezone, config.visit_gap)
        return gallery

    def _join_fleet(self, broker: str, stack: ExitStack) -> Device:
        config = self.config
        is_unattended = bool(
            config.api or config.site or (self._cameras and self._cameras.are_live)
        )
        device = Device(
            self.model,
            mqtt=broker,
            id=config.id,
            state=self._folder.path,
            data=self._dataset or (self.gallery if self._cameras else None),
            tune=self._tunes,
            tuning=config.tuning,
            check=not config.no_check,
            stay=is_unattended,
            fleet=config.fleet,
            credentials=config.credentials,
            secure_only=config.secure_only,
            trusted_network=config.trusted_network,
            seed=config.seed,
            threads=config.threads,
        )
        stack.enter_context(
            device.in_fleet(
                self._folder, self.supervisor, unattended=is_unattended, health=self._health
            )
        )
        return device

    def _join_site(self, gallery: Gallery) -> Member | None:
        config = self.config
        if not (config.site and self._site_address):
            if site := gallery.service.site():
                raise FedPromptError(
                    f"{self._folder.path} belongs to the site {site!r}, whose erasures must reach "
                    "it. Give that --site, or a new --state."
                )
            return None
        from fedprompt.edge_runtime.membership.member import Member

        topics = SiteTopics(config.site, config.fleet)
        return Member(gallery, self._site_address, topics, config.id, self.supervisor)

    def _serve(self, gallery: Gallery, stack: ExitStack) -> None:
        """Start all that needs the gallery to be maintained."""
        self._layouts.report_to((self.member or gallery.service).note_shapes)
        if member := self.member:
            stack.enter_context(member.answering.relaying_to(self._api_parts(gallery).app(None)))
            stack.enter_context(member.running(self._condition))
        if self._endpoint:
            api = self._api_parts(gallery).app(self._endpoint)
            self.api_url = stack.enter_context(self._endpoint.serving(api, self.supervisor))
            log.info("API: %s", self.api_url)
        stack.enter_context(self._watching)
        if self._cameras:
            self._open_cameras(self._cameras, gallery)

    def _api_parts(self, gallery: Gallery) -> ApiParts:
        from fedprompt.edge_runtime.api.assembly import ApiParts
        from fedprompt.edge_runtime.api.photos import PhotoDetector

        has_file = self.config.detector_file is not None
        return ApiParts(
            gallery=gallery,
            layouts=self._layouts,
            heat=self._heat,
            photos=PhotoDetector(self._detector, self._open_detector, has_file=has_file),
            supervisor=self.supervisor,
            pipeline=lambda: self.pipeline,
            problems=self.problems,
            warnings=self.warnings,
            gain=lambda: self.device.gain if self.device else None,
        )

    def _open_cameras(self, cameras: Cameras, gallery: Gallery) -> None:
        from fedprompt.edge_runtime.site_link import LocalLink

        link = self.member.link if self.member else partial(LocalLink, gallery)
        supervisor = self.supervisor.part("cameras")
        self.pipeline = self._watching.enter_context(
            cameras.pipeline(self._detector, gallery, supervisor, self._layouts, self._heat, link)
        )
        self._cameras = cameras

    def _reload_if_asked(self) -> None:
        """A config that cannot be used leaves the cameras as they are."""
        read_config, self._read_config = self._read_config, None
        if not (read_config and self.gallery and (old := self._cameras)):
            return
        try:
            config = read_config()
            if not config.cameras:
                raise FedPromptError("It has no camera.")
            cameras = self._read_cameras(config)
            if config.needs_detector and not self._detector:
                self._detector = self._open_detector()
        except FedPromptError as error:
            self._reload_problem = f"The config was not reloaded. {error}"
            log.warning("%s", self._reload_problem)
            return
        self._reload_problem = None
        if any(getattr(config, key) != value for key, value in self.config if key != "cameras"):
            log.warning("Only cameras are reloaded. For the other changes, restart the device.")
        if cameras.differ_only_in_shapes(old):
            self._layouts.configure(config.cameras)
        else:
            self._watching.close()
            self._layouts.configure(config.cameras)
            self._open_cameras(cameras, self.gallery)
        log.info("Reloaded the cameras: %s", ", ".join(config.cameras))

    def _condition(self) -> Condition:
        from fedprompt.edge_runtime.membership.member import Condition

        pipeline = self.pipeline
        cameras = pipeline.camera_states() if pipeline else []
        replayed = None
        newest = (pipeline.last_frame(own.name) for own in cameras) if pipeline else ()
        if (frames := list(filter(None, newest))) and self._cameras and not self._cameras.are_live:
            since = min(frame.time - frame.picture.seconds for frame in frames)
            replayed = since, max(frame.time for frame in frames)
        gain = self.device.gain if self.device else None
        return Condition(cameras, self.problems(), self.warnings(), gain, replayed)

    def _watch(self) -> None:
        favour_video_thread()
        worker = self.supervisor.worker("video")
        while (pipeline := self.pipeline) and self._cameras:
            if pipeline.has_ended or self._stopping.wait(worker.backoff_left_s):
                return pipeline.finish() if self.config.stay else pipeline.close()
            with worker.attempt(), self._watchdog.watching():
                self._cameras.wake.clear()
                if not pipeline.step() and not pipeline.has_ended:
                    self._cameras.wake.wait(_POLL_S)
            self._fleet_has_finished(0)
            self._reload_if_asked()

    def _stay(self) -> None:
        """With an API or a site, for ever. Otherwise until the fleet's last round."""
        scoring = self.supervisor.worker("scoring") if self.config.score else None
        scored_round = None
        while not self._stopping.is_set():
            has_finished = self._fleet_has_finished(_POLL_S)
            if self.pipeline:
                self.pipeline.report_revisions()
                self._reload_if_asked()
                if not self.pipeline.has_ended:
                    self._watch()
            if scoring and self._dataset and scored_round != self.model.round:
                scored_round = self.model.round
                with scoring.attempt():
                    scores = score_held_out(self.model, self._dataset)
                    log.info("Round %s: %s", scored_round, describe_scores(scores))
            if has_finished and not (self.config.api or self.member):
                return
            if has_finished:
                self._stopping.wait(_POLL_S)

    def _fleet_has_finished(self, timeout_s: float) -> bool:
        """Cameras go on after the fleet's side has given up."""
        try:
            return self.device is None or self.device.wait(timeout_s)
        except Exception as error:
            self._fleet_error = error
            if self.gallery:
                log.warning("%s Going on with the prompts that are live.", describe(error))
            return True

    def _raise_what_was_lost(self) -> None:
        """A run that ends by itself must not report success if part of its work is missing."""
        if self._fleet_error:
            raise FedPromptError(describe(self._fleet_error)) from self._fleet_error
        if self.pipeline and self.pipeline.has_ended and (failed := self.pipeline.failed_workers()):
            raise FedPromptError(
                f"The results are incomplete, after errors in: {', '.join(failed)}. "
                "The log above has the cause."
            )
