"""A member of a fleet: it keeps a model on the newest prompts, and tunes if it has data."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedprompt.core.bundle import WEIGHTS
from fedprompt.core.errors import require_extra
from fedprompt.core.files import exclusive_folder
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.credentials import Holder
from fedprompt.core.mqtt.link import Link
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, Topics, checked_name
from fedprompt.core.records import parse_settings
from fedprompt.core.workers import Supervisor
from fedprompt.data.classes import ClassData
from fedprompt.data.crops import Dataset
from fedprompt.edge_runtime.federation.client import FederatedClient
from fedprompt.edge_runtime.federation.privacy import Budget, check_privacy
from fedprompt.edge_runtime.federation.rollout import Rollout
from fedprompt.edge_runtime.inference.classifier import Classifier
from fedprompt.edge_runtime.inference.embedder import Embedder
from fedprompt.edge_runtime.local_state import LocalState
from fedprompt.edge_runtime.member import RealMember
from fedprompt.edge_runtime.state_folder import LOCAL, StateFolder
from fedprompt.edge_runtime.training.own_data import own_data
from fedprompt.edge_runtime.training.tuning_job import TuningJob
from fedprompt.methods import method_of, options_of, warn_of_unused

if TYPE_CHECKING:
    from fedprompt.edge_runtime.gallery.gallery import Gallery
    from fedprompt.edge_runtime.training.tuner import Tuner

log = logging.getLogger(__name__)


class Device:
    """Takes part in rounds on background threads, for the length of a `with` block.

    `data` is a folder of labelled images, or a `Gallery`, whose tracks need no labels.
    Without it, or with `tune=False`, it only follows the fleet's prompts, and needs no torch.
    `tuning` overrides the method's tuning settings, such as {"steps": 30}.
    With `check`, new prompts go live only if they are no worse on the held-out data.
    With `stay`, it remains in the fleet after the last round, in case the run is continued,
    and after an error in tuning, which it reports and tries again.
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
    ) -> None:
        self._model, self._bundle = model, model.bundle
        self._id, self._state = checked_name(id, "device id"), Path(state).expanduser()
        self._topics = Topics(fleet)
        holder = Holder(fleet=self._topics.fleet, device=self._id)
        self._address = Address.parse(mqtt).opened_by(holder, credentials)
        method = method_of(self._bundle)
        self._settings = parse_settings(method.tuning_type, tuning or {})
        warn_of_unused(method, tuning or {}, options_of(self._bundle, None), self._settings)
        self._seed, self._threads, self._stays = seed, threads, stay
        self._tunes = tune and data is not None
        if self._tunes:
            require_extra("tune", "Tuning")
            check_privacy(self._bundle, self._settings)
            if self._settings.privacy_noise:
                require_extra("privacy", "Differential privacy")
            self._bundle.checked_path(WEIGHTS)
        self._data = own_data(self._bundle, data, check=check)
        self._ended = threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Device:
        """Serve the prompts that this device last stored, then join the fleet."""
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(self._state))
            folder, connect = StateFolder(self._state), partial(Link, self._address)
            session = FederatedClient(self._bundle, connect, self._topics, self._id)
            rollout = Rollout(self._model, folder, self._data.validators, session.link.wake)
            stack.enter_context(closing(rollout))
            local, contributor = self._local_state(folder), None
            rollout.restore(local.tensors or None)
            if self._tunes:
                # Not on the tuning thread: at its low priority, it would hold the GIL for seconds.
                importing = threading.Thread(target=import_module, args=("torch",))
                importing.start()
                contributor = TuningJob(
                    local,
                    lambda tuned: folder.write(LOCAL, tuned.encode(self._bundle)),
                    partial(self._tuner, importing),
                    Budget(self._state, self._settings) if self._settings.privacy_noise else None,
                    session.link.wake,
                    self._data.shortage,
                    outlives_errors=self._stays,
                )
                stack.enter_context(closing(contributor))
            self._ended.clear()
            member = RealMember(self._model, folder, rollout, contributor, self._stays)
            thread = threading.Thread(target=self._run, args=(session, member))
            thread.start()
            stack.callback(thread.join)
            stack.callback(session.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if kind is None:
            self.wait()

    @property
    def can_tune(self) -> bool:
        """Whether it has enough to tune on at this moment."""
        return self._tunes and not (self._data.shortage and self._data.shortage())

    @contextmanager
    def sharing(self, gallery: Gallery) -> Iterator[None]:
        """Exchange embeddings of the people seen with other devices that do, to agree on ids."""
        from fedprompt.edge_runtime.gallery.sharing import Sharing

        link = Link(self._address, [self._topics.all_sightings])
        with Sharing(gallery, link, self._topics, self._id).running(Supervisor()):
            yield

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether the run has finished, or raise the error that stopped this device.

        The model goes on serving either way.
        """
        ended = self._ended.wait(timeout_s)
        if ended and (error := self._error):
            self._error = None
            raise error
        return ended

    def _run(self, session: FederatedClient, member: RealMember) -> None:
        try:
            session.run(member)
        except Exception as error:
            log.warning("%s left the fleet after an error", self._id)
            self._error = error
        finally:
            self._ended.set()

    def _local_state(self, folder: StateFolder) -> LocalState:
        stored = folder.read(LOCAL, lambda path: LocalState.load(path.parent, self._bundle))
        local = stored or LocalState()
        if self._tunes:  # the prior is stored now, so that it serves before it has ever tuned
            local = local.under_settings(self._settings.model_dump_json())
            local = replace(local, tensors=local.tensors | self._data.prior)
        if self._tunes or not stored:  # the file also marks the folder as a device's
            folder.write(LOCAL, local.encode(self._bundle))
        return local

    def _tuner(self, importing: threading.Thread) -> Tuner:
        importing.join()
        from fedprompt.edge_runtime.training.tuner import Tuner
        from fedprompt.model.towers import Towers

        towers = Towers.load(self._bundle, self._threads, resources=self._settings)
        return Tuner(
            self._model, towers, self._data.items, self._settings, name=self._id, seed=self._seed
        )
