"""A whole device: it builds the parts that a config asks for, and supervises them."""

from __future__ import annotations

import logging
import sys
import threading
from contextlib import ExitStack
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
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.health import FINDS_NOBODY, Health

if TYPE_CHECKING:
    from fedprompt.edge_runtime.cameras import Cameras
    from fedprompt.edge_runtime.gallery import Gallery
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
        self.pipeline: Pipeline | None = None
        self.api_url: str | None = None
        self._folder = StateFolder(config.state_folder)
        self._stopping = threading.Event()
        self._watchdog = Watchdog(lambda: bool(self.gallery and self.gallery.service.is_failing()))
        self._fleet_error: Exception | None = None
        for path in (config.state_folder / GALLERY, *config.outputs):
            check_writable(path)
        self._endpoint = self._read_endpoint() if config.api else None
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
        self._cameras = self._read_cameras() if config.cameras else None
        self._layouts = Layouts(config.cameras, config.state_folder)
        self._heat = HeatMaps(config.state_folder)
        self._detector = self._open_detector() if config.needs_detector else None
        self.model = open_runner(bundle, engine=config.engine, threads=config.threads)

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
            if config.broker:
                self.device = self._join_fleet(config.broker, stack)
            if self.gallery:
                # Only now, as it follows the prompts that are served.
                budget = parse_budget(config.disk_budget)
                stack.enter_context(self.gallery.maintained(self.supervisor, budget))
                self._layouts.report_to(self.gallery.service.note_shapes)
                if self._endpoint:
                    self.api_url = self._serve_api(self._endpoint, self.gallery, stack)
                if self._cameras:
                    pipeline = self._cameras.pipeline(
                        self._detector, self.gallery, self.supervisor, self._layouts, self._heat
                    )
                    self.pipeline = stack.enter_context(pipeline)
            stack.enter_context(self._watchdog.running(self.supervisor))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> None:
        """Watch the cameras on this thread, and then stay for whatever else was asked for."""
        if self._cameras and self.pipeline:
            self._watch(self.pipeline, self._cameras.wake)
        if self._cameras and not self.config.stay:
            if self.device and self.device.can_tune and not self._stopping.is_set():
                log.info("The video has ended. To remain for the fleet's rounds, give --stay.")
            if not self._stopping.is_set():
                self._cameras.events.flush(self._stopping)
        else:
            self._stay()
            if self.pipeline:
                self.pipeline.close()
        self._raise_what_was_lost()

    def stop(self) -> None:
        """Make `run` return. Safe from any thread."""
        self._stopping.set()

    def problems(self) -> list[str]:
        """Why the device is not healthy."""
        found = [*self.supervisor.problems(), self._folder.problem]
        if self.gallery:
            found.append(self.gallery.problem)
        if self._fleet_error:
            found.append(describe(self._fleet_error))
        return list(dict.fromkeys(filter(None, found)))

    def warnings(self) -> list[str]:
        """What may be wrong, and may as well be harmless. It leaves the device healthy."""
        cameras = self.pipeline.camera_states() if self.pipeline else []
        return [FINDS_NOBODY.format(camera=own.name) for own in cameras if own.finds_nobody]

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

    def _read_endpoint(self) -> Endpoint:
        require_extra("api", "--api")
        from fedprompt.web.operators import Operators
        from fedprompt.web.server import Endpoint

        config = self.config
        return Endpoint.parse(
            config.api or "",
            config.api_token_file,
            operators=Operators(config.state_folder),
            certificate=config.tls_cert,
            key=config.tls_key,
            is_trusted=config.trusted_network,
        )

    def _read_cameras(self) -> Cameras:
        require_extra("video", "--source")
        from fedprompt.edge_runtime.cameras import Cameras
        from fedprompt.site.delivery.outputs import EventOutputs

        config = self.config
        events = EventOutputs(
            config.destinations,
            Holder(fleet=config.fleet, device=config.id),
            credentials=config.events_credentials,
            fleet_broker=config.broker,
            fleet_credentials=config.credentials,
            is_trusted=config.trusted_network,
        )
        return Cameras(config.cameras, events)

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
        is_unattended = bool(config.api or (self._cameras and self._cameras.are_live))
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

    def _serve_api(self, endpoint: Endpoint, gallery: Gallery, stack: ExitStack) -> str:
        from fedprompt.edge_runtime.api.cameras import (
            add_camera_routes,
            add_heat_route,
            add_zone_routes,
        )
        from fedprompt.edge_runtime.api.photos import PhotoDetector, add_photo_route
        from fedprompt.edge_runtime.api.routes import create_api

        assert isinstance(self.model, Embedder)
        api = create_api(
            self.model,
            gallery,
            endpoint.token,
            self.problems,
            self.supervisor,
            self.warnings,
            operators=endpoint.operators,
            gain=lambda: self.device.gain if self.device else None,
        )
        add_zone_routes(api, self._layouts)
        add_heat_route(api, self._layouts, self._heat)
        add_camera_routes(api, gallery, lambda: self.pipeline)
        has_file = self.config.detector_file is not None
        photos = PhotoDetector(self._detector, self._open_detector, has_file=has_file)
        add_photo_route(api, gallery, photos)
        url = stack.enter_context(endpoint.serving(api, self.supervisor))
        log.info("API: %s", url)
        return url

    def _watch(self, pipeline: Pipeline, wake: threading.Event) -> None:
        favour_video_thread()
        worker = self.supervisor.worker("video")
        while not (pipeline.has_ended or self._stopping.wait(worker.backoff_left_s)):
            with worker.attempt(), self._watchdog.watching():
                wake.clear()
                if not pipeline.step() and not pipeline.has_ended:
                    wake.wait(_POLL_S)
            self._fleet_has_finished(0)
        if self.config.stay:
            pipeline.finish()
        else:
            pipeline.close()

    def _stay(self) -> None:
        """With an API, for ever. Otherwise until the fleet's last round."""
        scoring = self.supervisor.worker("scoring") if self.config.score else None
        scored_round = None
        while not self._stopping.is_set():
            has_finished = self._fleet_has_finished(_POLL_S)
            if self.pipeline:
                self.pipeline.report_revisions()
            if scoring and self._dataset and scored_round != self.model.round:
                scored_round = self.model.round
                with scoring.attempt():
                    scores = score_held_out(self.model, self._dataset)
                    log.info("Round %s: %s", scored_round, describe_scores(scores))
            if has_finished and not self.config.api:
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
