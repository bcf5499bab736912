"""Where the federated client meets the rest of a device."""

from collections.abc import Callable
from dataclasses import dataclass

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.federation.client import Report
from fedprompt.edge_runtime.federation.rollout import Rollout
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.learning.tuning_job import TuningJob
from fedprompt.edge_runtime.state_folder import StateFolder
from fedprompt.formats.prompts import Prompts
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.health import Health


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
            epsilon=budget.spent if budget else None,
            problem=" ".join(dict.fromkeys(filter(None, problems))) or None,
            health=self.health(),
            may_leave=job is not None and not (self.stays or self.rollout.is_checking),
        )
