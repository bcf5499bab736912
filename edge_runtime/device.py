"""A member of a fleet: it keeps a model on the newest prompts, and tunes if it has data."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedprompt.core.bundle import WEIGHTS
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.files import exclusive_folder, write_atomically
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.credentials import Holder
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, Topics, checked_name
from fedprompt.core.prompts import LATEST, Prompts
from fedprompt.core.records import parse_settings
from fedprompt.data.classes import ClassData
from fedprompt.data.crops import Dataset
from fedprompt.data.labelled import Labelled
from fedprompt.edge_runtime.classifier import Classifier
from fedprompt.edge_runtime.contributor import Contributor
from fedprompt.edge_runtime.embedder import Embedder
from fedprompt.edge_runtime.local_state import LocalState, prior_of
from fedprompt.edge_runtime.session import Session
from fedprompt.edge_runtime.tasks import read_data, training_items
from fedprompt.methods import method_of

if TYPE_CHECKING:
    from fedprompt.edge_runtime.tuner import Tuner

log = logging.getLogger(__name__)


class Device:
    """Takes part in rounds on background threads, for the length of a `with` block.

    Without `data`, it only follows the fleet's prompts, and needs no torch.
    `tuning` overrides the method's tuning settings, such as {"steps": 30}.
    """

    def __init__(
        self,
        model: Embedder | Classifier,
        *,
        mqtt: str,
        id: str,
        state: str | os.PathLike[str],
        data: str | os.PathLike[str] | Dataset | ClassData | None = None,
        tuning: Mapping[str, Any] | None = None,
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
        self._settings = parse_settings(method_of(self._bundle).tuning_type, tuning or {})
        self._seed, self._threads = seed, threads
        self._items: Sequence[Labelled] = []
        if data is not None:
            require_extra("tune", "Tuning")
            self._bundle.checked_path(WEIGHTS)
            if not isinstance(data, Dataset | ClassData):
                data = read_data(self._bundle, Path(data).expanduser())
            self._items = training_items(self._bundle, data)
            log.info(
                "Tuning on %d images with %d labels in %s (%s); %d images are held out",
                *(len(self._items), len({item.label for item in self._items})),
                *(data.root, data.layout, len(data.test)),
            )
        self._contributor: Contributor | None = None
        self._ended = threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Device:
        """Serve the prompts that this device last stored, then join the fleet."""
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(self._state))
            held, local = self._restore()
            session = Session(
                self._bundle, self._address, self._topics, self._id, tunes=bool(self._items)
            )
            if self._items:
                contributor = Contributor(
                    self._state, self._bundle, local, self._tuner, session.wake
                )
                self._contributor = stack.enter_context(closing(contributor))
            self._ended.clear()
            thread = threading.Thread(target=self._run, args=(session, held))
            thread.start()
            stack.callback(thread.join)
            stack.callback(session.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._cleanup.close()
        if kind is None:
            self.wait()

    def wait(self, timeout_s: float | None = None) -> bool:
        """Return whether the run has finished, or raise the error that stopped this device.

        The model goes on serving either way.
        """
        ended = self._ended.wait(timeout_s)
        if ended and (error := self._error):
            self._error = None
            raise error
        return ended

    def _run(self, session: Session, held: Prompts | None) -> None:
        try:
            session.run(held, self._adopt, self._contributor)
        except Exception as error:
            log.warning("%s left the fleet after an error", self._id)
            self._error = error
        finally:
            self._ended.set()

    def _restore(self) -> tuple[Prompts | None, LocalState]:
        path, prompts = self._state / LATEST, None
        try:
            prompts = Prompts.load(path, self._bundle) if path.exists() else None
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start afresh, give another --state.") from error
        local = LocalState.load(self._state, self._bundle)
        if self._items and (prior := prior_of(self._bundle, self._items)):
            local = LocalState(local.tensors | prior, local.update)
            local.save(self._state, self._bundle)  # so that it serves before it has ever tuned
        if prompts:
            self._model.load_prompts(prompts, local.tensors or None)
            log.info("Serving the stored prompts of round %d", prompts.header.round)
        return prompts, local

    def _adopt(self, prompts: Prompts, previous: Prompts | None) -> None:
        """Local tensors go live together with the global ones that came of the same round."""
        own = self._contributor.local.tensors if self._contributor else None
        self._model.load_prompts(prompts, own)
        if previous and previous.header.round and previous.header.run != prompts.header.run:
            # If the aggregator lost its state, this may be the last copy of all that was learnt.
            kept = self._state / f"replaced-{previous.digest[:8]}.safetensors"
            write_atomically(kept, previous.content)
            log.warning("The aggregator began a new run. The last run's prompts are in %s", kept)
        write_atomically(self._state / LATEST, prompts.content)
        log.info("Serving the prompts of round %d", prompts.header.round)

    def _tuner(self) -> Tuner:
        from fedprompt.edge_runtime.tuner import Tuner
        from fedprompt.model.towers import Towers

        towers = Towers.load(self._bundle, self._threads, resources=self._settings)
        return Tuner(
            self._model, towers, self._items, self._settings, name=self._id, seed=self._seed
        )
