"""The driver's side of a trial's steps: a task for each device, and for each test set."""

import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.core.errors import FedPromptError
from fedprompt.edge_runtime.learning.tuner import Tuned
from fedprompt.experiments.cluster.messages import (
    GLOBAL,
    LOCAL,
    Assignment,
    Reply,
    Request,
    update_prefix,
)
from fedprompt.experiments.cluster.pool import Pool, Task
from fedprompt.experiments.fleet import Scores
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts, PromptsHeader, Update
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under
from fedprompt.methods import method_of, options_of

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class RemoteSteps:
    """Has a pool's workers compute the steps of one trial."""

    label: str
    header: PromptsHeader
    bundle: Bundle  # for its manifest; its folder may be gone
    assignment: Assignment
    files: Mapping[str, Any]  # the cluster's handle for each file that the assignment names
    pool: Pool
    live_trials: Callable[[], list[str]]

    def first_tensors(self) -> Tensors:
        return self._receive(self._ask("first_tensors", None, {}))[1]

    def tune(
        self, prompts: Prompts, local_states: Mapping[str, Tensors]
    ) -> Iterator[tuple[str, Tuned]]:
        for name, reply, tensors in self._ask_each("tune", prompts, local_states):
            assert reply.update
            update = Update(reply.update, under(update_prefix(0), tensors))
            local_state = under(LOCAL, tensors)
            loss = float(reply.mean_loss)
            yield name, Tuned(update=update, local_state=local_state, mean_loss=loss)

    def aggregate(self, prompts: Prompts, updates: Mapping[str, Update]) -> Prompts:
        bundle = self.bundle
        if not method_of(bundle).aggregates_with_torch(options_of(bundle, prompts)):
            # Averaging takes less time than sending the updates would.
            rule = self.assignment.recipe.rule
            return next_prompts(bundle, prompts, updates, updates.__getitem__, rule=rule)
        tensors: Tensors = {}
        for index, update in enumerate(updates.values()):
            tensors |= prefixed(update_prefix(index), update.tensors)
        headers = {name: update.header for name, update in updates.items()}
        reply, tensors = self._receive(self._ask("aggregate", prompts, tensors, updates=headers))
        assert reply.prompts
        return Prompts.create(reply.prompts, tensors)

    def score(
        self, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> dict[str, Scores]:
        replies = self._ask_each("score", prompts, local_states)
        return {test_set: reply.scores for test_set, reply, _ in replies}

    def _ask_each(
        self, step: str, prompts: Prompts | None, local_states: Mapping[str, Tensors]
    ) -> Iterator[tuple[str, Reply, Tensors]]:
        """All at once. The replies come in the order asked, whichever is ready first."""
        asked = {
            subject: self._ask(step, prompts, prefixed(LOCAL, local_state), subject)
            for subject, local_state in local_states.items()
        }
        for subject in local_states:
            yield subject, *self._receive(asked.pop(subject))

    def _ask(
        self, step: Any, prompts: Prompts | None, tensors: Tensors, subject: str = "", **more: Any
    ) -> Future[bytes]:
        def encode() -> bytes:
            request = Request(
                assignment=self.assignment,
                live_trials=self.live_trials(),
                step=step,
                subject=subject,
                prompts=prompts.header if prompts else None,
                **more,
            )
            shared = prefixed(GLOBAL, prompts.tensors) if prompts else {}
            return encode_tensors(request, shared | tensors)

        task = Task(
            label=f"{self.label}, {step} {subject}".strip(),
            encode=encode,
            files=self.files,
            run=self.assignment.run,
            device=f"{self.assignment.trial}/{subject}" if step == "tune" else None,
        )
        return self.pool.submit(task)

    def _receive(self, asked: Future[bytes]) -> tuple[Reply, Tensors]:
        reply, tensors = decode_tensors(Reply, asked.result(), "A worker's reply")
        for warning in reply.warnings:
            log.warning("%s", warning)
        if reply.error is not None:
            raise FedPromptError(f"{self.label}: {reply.error}")
        return reply, tensors
