"""A member of a fleet: it keeps a model on the newest prompts, and tunes if it has data."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedprompt.core.errors import is_installed, require_extra
from fedprompt.core.files import exclusive_folder
from fedprompt.core.progress import Cancelled
from fedprompt.core.records import parse_settings, report_unused
from fedprompt.core.workers import Supervisor, Worker
from fedprompt.data.classes import ClassData
from fedprompt.data.crops import Dataset
from fedprompt.edge_runtime.federation.client import FederatedClient, Report
from fedprompt.edge_runtime.federation.masking import Masking, signer_of
from fedprompt.edge_runtime.federation.privacy import Budget, check_privacy
from fedprompt.edge_runtime.federation.rollout import Rollout
from fedprompt.edge_runtime.health import health_of
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.neck_tuner import NeckTuner
from fedprompt.edge_runtime.learning.own_data import are_tracks, own_data
from fedprompt.edge_runtime.learning.schedule import Shift
from fedprompt.edge_runtime.learning.tuning_job import TuningJob
from fedprompt.edge_runtime.learning.updates import UpdateMaker
from fedprompt.edge_runtime.state_folder import LOCAL, LocalState, StateFolder, adopt_folder
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.reference import ADAPTERS, PROMPTS
from fedprompt.methods import method_of, options_of, warn_of_unused
from fedprompt.methods.base import TrackTuning, TuningSettings
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.health import Health
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.messages import Gain
from fedprompt.protocol.mqtt.topics import DEFAULT_FLEET, Topics, checked_name

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery import Gallery

log = logging.getLogger(__name__)

_MAX_BACKOFF_S = 5.0  # of the client, which must be heard from to count as present
_OF_TRACKS = TrackTuning.model_fields.keys() - TuningSettings.model_fields.keys()


class Device:
    """Takes part in rounds on background threads, for the length of a `with` block.

    `data` is a folder of labelled images, or a `Gallery`, whose tracks need no labels.
    Without it, or with `tune=False`, it only follows the fleet's prompts, and needs no torch.
    `tuning` overrides the method's tuning settings, such as {"steps": 30}.
    With `check`, new prompts go live only once they pass on its held-out data, or, if it has too
    little to tell, on that of other devices.
    With `stay`, it remains in the fleet after the last round, in case the run is continued,
    and after an error in tuning, which it reports and tries again.
    With `secure_only`, it sends no update unless the aggregator runs secure rounds.
    With `trusted_network`, it may use a plain `mqtt://` broker on another machine.
    """

    def __init__(
        self,
        model: Embedder | Classifier,
        *,
        mqtt: str,
        id: str,
        state: str | os.PathLike[str],
        data: str | os.PathLike[str] | Dataset | ClassData | Gallery | None = None,
        tune: bool = True,
        tuning: Mapping[str, Any] | None = None,
        check: bool = True,
        stay: bool = False,
        fleet: str = DEFAULT_FLEET,
        credentials: str | os.PathLike[str] | None = None,
        seed: int = 0,
        threads: int | None = None,
        secure_only: bool = False,
        trusted_network: bool = False,
    ) -> None:
        self._model = model
        self._bundle = model.bundle
        self._id = checked_name(id, "device id")
        self._state = Path(state).expanduser()
        self._topics = Topics(fleet)
        self._address = broker_address(
            mqtt, self._topics.fleet, self._id, credentials, is_trusted=trusted_network
        )
        self._tunes = tune and data is not None
        self._settings = tuning_settings(
            self._bundle, tuning or {}, tunes=self._tunes, from_tracks=are_tracks(data)
        )
        warn_of_unused_tuning(self._bundle, tuning or {}, self._settings, tunes=self._tunes)
        if self._tunes and not are_tracks(data):
            report_unused(tuning or {}, dict.fromkeys(_OF_TRACKS, "it tunes on labelled images"))
        self._data = own_data(self._bundle, data, self._settings, check=check)
        self._checks = check
        self._rollout: Rollout | None = None
        self._seed = seed
        self._threads = threads
        self._stays = stay
        self._secure_only = secure_only
        if self._tunes and (secure_only or self._settings.privacy_shared_by > 1):
            require_extra("secure", "Tuning for secure rounds")
        self._signer = signer_of(credentials)
        self._supervisor = Supervisor()
        self._ended = threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Device:
        """Serve the prompts that this device last stored, then join the fleet."""
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(self._state))
            adopt_folder(self._state, self._bundle)
            stack.enter_context(self.in_fleet(StateFolder(self._state), Supervisor()))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if kind is None:
            self.wait()

    @contextmanager
    def in_fleet(
        self,
        folder: StateFolder,
        supervisor: Supervisor,
        *,
        unattended: bool = False,
        health: Callable[[], Health] | None = None,
    ) -> Iterator[None]:
        """As `with`, for a program that holds the folder and has other workers too.

        If it is `unattended`, it also waits out an aggregator that has another bundle.
        """
        self._supervisor = supervisor
        with ExitStack() as stack:
            stack.callback(self._ended.set)
            connect = partial(Link, self._address, supervisor=supervisor)
            masking = Masking(
                self._bundle,
                folder.path,
                self._id,
                settings=self._settings,
                signer=self._signer,
                secure_only=self._secure_only,
            )
            client = FederatedClient(
                self._bundle,
                connect,
                self._topics,
                self._id,
                masking=masking,
            )
            wake = client.link.wake
            validators = self._data.validators
            verdict_on = client.verdict_on if self._checks else None
            rollout = Rollout(self._model, folder, validators, verdict_on, wake, supervisor)
            self._rollout = rollout
            stack.enter_context(closing(rollout))
            local = self._local_state(folder)
            rollout.restore(local.tensors or None)
            job = self._tuning_job(local, folder, client) if self._tunes else None
            if job:
                stack.enter_context(closing(job))
            health = health or partial(health_of, folder.path, supervisor)
            member = DeviceMember(
                self._model, folder, rollout, job, supervisor, health, self._stays
            )
            connection = stack.enter_context(ExitStack())
            connection.enter_context(client.connected())
            mismatches = supervisor.worker("following the aggregator") if unattended else None
            self._ended.clear()
            step = partial(self._step, client, member, connection, mismatches)
            stack.enter_context(
                supervisor.running("fleet client", step, wake=wake, max_backoff_s=_MAX_BACKOFF_S)
            )
            yield

    @property
    def gain(self) -> Gain | None:
        """What it serves against the untuned bundle, once it has enough held-out data to tell."""
        return self._rollout.gain if self._rollout else None

    @property
    def can_tune(self) -> bool:
        """Whether it has enough to tune on at this moment."""
        return self._tunes and not (self._data.shortage and self._data.shortage())

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether the run has finished, or raise the error that stopped this device.

        The model goes on serving either way.
        """
        ended = self._ended.wait(timeout_s)
        if ended and (error := self._error):
            self._error = None
            raise error
        return ended

    def _step(
        self,
        client: FederatedClient,
        member: DeviceMember,
        connection: ExitStack,
        mismatches: Worker | None,
        worker: Worker,
    ) -> None:
        client.poll(member)
        error = member.job.fatal_error if member.job else None
        if mismatches is None:
            error = error or client.mismatch
        elif client.mismatch is None:
            mismatches.recovered()
        elif mismatches.is_due:
            mismatches.failed(client.mismatch)
        if error:
            log.warning("%s left the fleet after an error", self._id)
        if error or client.stopping:
            self._error = error
            worker.stopping.set()
            connection.close()
            self._ended.set()

    def _local_state(self, folder: StateFolder) -> LocalState:
        stored = folder.read(LOCAL, lambda path: LocalState.load(path.parent, self._bundle))
        local = stored or LocalState()
        if self._tunes:  # the prior is stored now, so that it serves before it has ever tuned
            local = local.under_settings(self._settings.as_stored())
            local = replace(local, tensors=local.tensors | self._data.prior)
        if self._tunes or not stored:  # the file also marks the folder as a device's
            folder.write(LOCAL, local.encode(self._bundle))
        return local

    def _tuning_job(
        self, local: LocalState, folder: StateFolder, client: FederatedClient
    ) -> TuningJob:
        budget = Budget(self._state, self._settings) if self._settings.privacy_noise else None
        make_tuner: Callable[[], UpdateMaker] = self._neck_tuner
        needs_torch = method_of(self._bundle).needs_torch
        has_prompts = PROMPTS in self._bundle.spec.shapes
        if needs_torch or (has_prompts and is_installed("torch") and is_installed("onnx")):
            # Not on the tuning thread: at its low priority, it would hold the GIL for seconds.
            importing = threading.Thread(target=_import_torch)
            importing.start()
            make_tuner = partial(self._tuner if needs_torch else self._channel_tuner, importing)
        elif has_prompts:
            log.info("Without the 'tune' extra, this device learns only the neck")
        return TuningJob(
            local=local,
            store=lambda tuned: folder.write(LOCAL, tuned.encode(self._bundle)),
            make_tuner=make_tuner,
            on_done=client.link.wake,
            supervisor=self._supervisor,
            budget=budget,
            shortage=self._data.shortage,
            is_wanted=partial(self._wants_a_round, client),
            outlives_errors=self._stays,
            shifts=partial(self._shift, client),
        )

    def _wants_a_round(self, client: FederatedClient) -> bool:
        """Someone who has asked for a number of rounds should not have to wait for the night."""
        schedule = self._data.schedule
        return client.run_has_an_end or bool(schedule and schedule.is_open and self._data.has_new())

    def _shift(
        self, client: FederatedClient, cancelled: Cancelled
    ) -> AbstractContextManager[Shift]:
        if not (schedule := self._data.schedule):
            return nullcontext(Shift(cancelled))
        gives_way = not client.run_has_an_end
        return schedule.shift(cancelled, gives_way=gives_way, deadline_s=client.deadline_s)

    def _neck_tuner(self) -> UpdateMaker:
        # It changes no prompts, so to keep a part of them back would only undo the fleet's.
        settings = self._settings.model_copy(update={"share": 1.0})
        return NeckTuner(self._model, self._data.items, settings, name=self._id, seed=self._seed)

    def _channel_tuner(self, importing: threading.Thread) -> UpdateMaker:
        importing.join()
        from fedprompt.edge_runtime.learning.channel_tuner import ChannelTuner, checked_network

        if not (network := checked_network(self._bundle, self._threads)):
            return self._neck_tuner()
        return ChannelTuner(
            self._model, network, self._data.items, self._settings, name=self._id, seed=self._seed
        )

    def _tuner(self, importing: threading.Thread) -> UpdateMaker:
        importing.join()
        from fedprompt.edge_runtime.learning.tuner import Tuner
        from fedprompt.model.towers import Towers

        towers = Towers.load(self._bundle, self._threads, resources=self._settings)
        return Tuner(
            self._model, towers, self._data.items, self._settings, name=self._id, seed=self._seed
        )


def broker_address(
    url: str,
    fleet: str,
    device: str,
    credentials: str | os.PathLike[str] | None,
    *,
    is_trusted: bool,
) -> Address:
    holder = Holder(fleet=fleet, device=device)
    return Address.parse(url).opened_by(holder, credentials, is_trusted=is_trusted)


def tuning_settings(
    bundle: Bundle, values: Mapping[str, Any], *, tunes: bool, from_tracks: bool = False
) -> TuningSettings:
    """The method's settings with these values. All that tuning needs is checked now."""
    method = method_of(bundle)
    if from_tracks:
        values = method.overnight(values)
    elif bundle.spec.starter:
        values = method.careful(values)
    if ADAPTERS in bundle.spec.shapes and "privacy_shared_by" not in values:
        values = {"encoding": "int8", **values}  # or an update would be 1% of the model
    settings = parse_settings(method.tuning_type, values)
    if tunes and method.needs_torch:
        require_extra("tune", "Tuning")
        bundle.checked_path(WEIGHTS)
    if tunes:
        check_privacy(bundle, settings)
        if settings.privacy_noise:
            require_extra("privacy", "Differential privacy")
    return settings


def warn_of_unused_tuning(
    bundle: Bundle, typed: Collection[str], settings: TuningSettings, *, tunes: bool
) -> None:
    if tunes:
        warn_of_unused(method_of(bundle), typed, options_of(bundle, None), settings)
    else:
        report_unused(typed, dict.fromkeys(typed, "this device does not tune"))


def _import_torch() -> None:
    with suppress(Exception):  # the tuning job meets the same error, and reports it
        import_module("torch")


@dataclass(frozen=True)
class DeviceMember:
    """Hands new prompts to the rollout and requests to the tuning job, and reports on both."""

    model: Runner
    folder: StateFolder
    rollout: Rollout
    job: TuningJob | None
    supervisor: Supervisor
    health: Callable[[], Health]
    stays: bool = False  # after the last round

    @property
    def held(self) -> Prompts | None:
        return self.rollout.held

    def take(self, prompts: Prompts) -> None:
        self.rollout.take(prompts, self.job.local.tensors if self.job else None)

    def update_for(self, start: Prompts | None) -> Transfer | None:
        self.folder.catch_up()
        self.rollout.advance()
        return self.job.update_for(start) if self.job else None

    def report(self) -> Report:
        job = self.job
        check = self.rollout.check
        budget = job.budget if job else None
        problems = [self.folder.problem, *self.supervisor.problems(), job.problem if job else None]
        return Report(
            tunes=job is not None and job.may_answer(self.held),
            serves=self.model.round,
            check=check.model_copy(update={"score": None}) if check and budget else check,
            vote=self.rollout.vote,
            gain=None if budget else self.rollout.gain,
            engine=self.model.engine.partition(" (")[0],  # without the reasons for the choice
            epsilon=budget.spent if budget else None,
            problem=" ".join(dict.fromkeys(filter(None, problems))) or None,
            health=self.health(),
            may_leave=job is not None and not (self.stays or self.rollout.is_checking),
        )
