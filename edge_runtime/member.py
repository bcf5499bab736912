"""What a session sees of a real device."""

from dataclasses import dataclass

from fedprompt.core.mqtt.chunks import Transfer
from fedprompt.core.prompts import Prompts
from fedprompt.edge_runtime.federation.client import Report
from fedprompt.edge_runtime.federation.rollout import Rollout
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.edge_runtime.state_folder import StateFolder
from fedprompt.edge_runtime.training.tuning_job import TuningJob


@dataclass(frozen=True)
class RealMember:
    model: Runner
    folder: StateFolder
    rollout: Rollout
    contributor: TuningJob | None
    stays: bool = False  # after the last round

    @property
    def held(self) -> Prompts | None:
        return self.rollout.held

    def take(self, prompts: Prompts) -> None:
        self.rollout.take(prompts, self.contributor.local.tensors if self.contributor else None)

    def update_for(self, start: Prompts | None) -> Transfer | None:
        self.folder.catch_up()
        self.rollout.advance()
        return self.contributor.update_for(start) if self.contributor else None

    def report(self) -> Report:
        contributor, check = self.contributor, self.rollout.check
        budget = contributor.budget if contributor else None
        problem = self.folder.problem or self.rollout.problem
        return Report(
            tunes=contributor is not None and contributor.may_answer(self.held),
            serves=self.model.round,
            check=check.model_copy(update={"score": None}) if check and budget else check,
            epsilon=budget.spent if budget else None,
            problem=problem or (contributor.problem if contributor else None),
            may_leave=contributor is not None and not (self.stays or self.rollout.is_checking),
        )
