"""Central training that reports its progress, and goes on from its last save."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from fedprompt.core.errors import FedPromptError
from fedprompt.core.files import read_bytes, write_atomically
from fedprompt.core.records import Versioned
from fedprompt.formats.tensorfile import Tensors, decode_tensors, encode_tensors, prefixed, under

log = logging.getLogger(__name__)

SAVE_EVERY_S = 120.0
_REPORT_EVERY_S = 10.0
_WARM_UP_SHARE = 0.1


class _Progress(Versioned):
    """What is stored beside the tensors of a run that is under way."""

    kind: Literal["pretraining"] = "pretraining"
    run: str
    step: int


def progress_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.progress")


@dataclass(frozen=True, kw_only=True)
class LongRun:
    """Steps of Adam, at rates that rise to each group's `peak_rate` and fall as a cosine."""

    name: str  # a hash of all that decides the result
    steps: int
    tensors: Mapping[str, torch.Tensor]  # all that changes from step to step
    optimiser: torch.optim.Optimizer
    progress: Path

    def resume(self) -> int:
        """Restore the last save, if there is one, and return how many steps it had taken."""
        path = self.progress
        if not path.exists():
            return 0
        remedy = "Delete it to start again, or choose another --out."
        progress, saved = decode_tensors(_Progress, read_bytes(path, math.inf), path, remedy)
        if progress.run != self.name:
            raise FedPromptError(
                f"{path} holds {progress.step} steps with another backbone, data or settings. "
                + remedy
            )
        for name, tensor in self.tensors.items():
            parts = under(f"{name}/", saved)
            tensor.data = tensor.new_tensor(parts.pop("value"))
            if parts:  # a tensor that never had a gradient has no moments
                steps = torch.tensor(parts.pop("step").item())
                moments = {key: tensor.new_tensor(value) for key, value in parts.items()}
                self.optimiser.state[tensor] = {"step": steps, **moments}
        log.info("Going on after step %d", progress.step)
        return progress.step

    def finish(self, done: int, loss_of_step: Callable[[int], torch.Tensor]) -> None:
        saved_at = reported_at = began = time.monotonic()
        losses = []
        for step in range(done + 1, self.steps + 1):
            losses.append(self._descend(step, loss_of_step(step)))
            now = time.monotonic()
            if now - reported_at >= _REPORT_EVERY_S or step == self.steps:
                minutes_left = (now - began) / (step - done) * (self.steps - step) / 60
                report = "Step %d of %d: loss %.3f, %.0f min left"
                log.info(report, step, self.steps, np.mean(losses), minutes_left)
                reported_at = now
                losses = []
            if now - saved_at >= SAVE_EVERY_S:
                self._save(step)
                saved_at = time.monotonic()

    def _descend(self, step: int, loss: torch.Tensor) -> float:
        if not loss.isfinite():
            raise FedPromptError(f"The loss is not finite at step {step}. Lower learning_rate.")
        rise = min(step / (_WARM_UP_SHARE * self.steps), 1)
        fall = (1 + math.cos(math.pi * (step - 1) / self.steps)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak_rate"] * rise * fall
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.item()

    def _save(self, step: int) -> None:
        saved: Tensors = {}
        for name, tensor in self.tensors.items():
            parts = {"value": tensor, **self.optimiser.state.get(tensor, {})}
            saved |= prefixed(f"{name}/", {k: v.numpy(force=True) for k, v in parts.items()})
        write_atomically(self.progress, encode_tensors(_Progress(run=self.name, step=step), saved))
