"""A member of a fleet: it keeps an Embedder on the newest prompts, and tunes if it has data."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedprompt.core.bundle import WEIGHTS
from fedprompt.core.errors import FedPromptError, require_extra
from fedprompt.core.files import exclusive_folder, write_atomically
from fedprompt.core.mqtt.address import Address
from fedprompt.core.mqtt.topics import DEFAULT_FLEET, Topics, checked_name
from fedprompt.core.prompts import LATEST, Prompts
from fedprompt.core.records import parse_settings
from fedprompt.data.checks import crops_for_tuning
from fedprompt.data.crops import Dataset, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime.contributor import Contributor
from fedprompt.edge_runtime.embedder import Embedder
from fedprompt.edge_runtime.session import Session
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
        embedder: Embedder,
        *,
        mqtt: str,
        id: str,
        state: str | os.PathLike[str],
        data: str | os.PathLike[str] | Dataset | None = None,
        tuning: Mapping[str, Any] | None = None,
        fleet: str = DEFAULT_FLEET,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self._embedder, self._bundle = embedder, embedder.bundle
        self._id, self._state = checked_name(id, "device id"), Path(state).expanduser()
        self._address, self._topics = Address.parse(mqtt), Topics(fleet)
        self._settings = parse_settings(method_of(self._bundle).tuning_type, tuning or {})
        self._seed, self._threads = seed, threads
        self._crops = []
        if data is not None:
            require_extra("tune", "Tuning")
            self._bundle.checked_path(WEIGHTS)
            dataset = data if isinstance(data, Dataset) else read_dataset(Path(data).expanduser())
            self._crops = crops_for_tuning(dataset)
            log.info(
                "Tuning on %d crops of %d people in %s (%s); %d crops are held out",
                *(len(self._crops), len(by_person(self._crops))),
                *(dataset.root, dataset.layout, len(dataset.test)),
            )
        self._ended = threading.Event()
        self._error: Exception | None = None

    def __enter__(self) -> Device:
        """Serve the prompts that this device last stored, then join the fleet."""
        with ExitStack() as stack:
            stack.enter_context(exclusive_folder(self._state))
            held = self._restore()
            session = Session(
                self._bundle, self._address, self._topics, self._id, tunes=bool(self._crops)
            )
            contributor = None
            if self._crops:
                contributor = Contributor(self._state, self._bundle, self._tuner, session.wake)
                stack.enter_context(closing(contributor))
            self._ended.clear()
            thread = threading.Thread(target=self._run, args=(session, held, contributor))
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

        The embedder goes on serving either way.
        """
        ended = self._ended.wait(timeout_s)
        if ended and (error := self._error):
            self._error = None
            raise error
        return ended

    def _run(self, session: Session, held: Prompts | None, contributor: Contributor | None) -> None:
        try:
            session.run(held, self._adopt, contributor)
        except Exception as error:
            log.warning("%s left the fleet after an error", self._id)
            self._error = error
        finally:
            self._ended.set()

    def _restore(self) -> Prompts | None:
        path = self._state / LATEST
        if not path.exists():
            return None
        try:
            prompts = Prompts.load(path, self._bundle)
        except FedPromptError as error:
            raise FedPromptError(f"{error} To start afresh, give another --state.") from error
        self._embedder.load_prompts(prompts)
        log.info("Serving the stored prompts of round %d", prompts.header.round)
        return prompts

    def _adopt(self, prompts: Prompts) -> None:
        self._embedder.load_prompts(prompts)
        write_atomically(self._state / LATEST, prompts.content)
        log.info("Serving the prompts of round %d", prompts.header.round)

    def _tuner(self) -> Tuner:
        from fedprompt.edge_runtime.tuner import Tuner, load_tuning_model

        model = load_tuning_model(self._bundle, self._threads)
        return Tuner(
            self._bundle, model, self._crops, self._settings, name=self._id, seed=self._seed
        )
