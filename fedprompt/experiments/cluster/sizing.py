"""How many workers a cluster's nodes have room for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fedprompt.core.errors import FedPromptError

Nodes: TypeAlias = Sequence[Mapping[str, float]]  # each one's resources, by Ray's names

DEFAULT_GPU_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class WorkerSize:
    """What each worker asks for. All ask alike, so that no result depends on who computed it."""

    cpus: int
    gpus: float

    @classmethod
    def choose(cls, nodes: Nodes, threads: int | None, gpu_share: float | None) -> "WorkerSize":
        if gpu_share is None:
            has_gpus = any(node.get("GPU") for node in nodes)
            gpu_share = DEFAULT_GPU_SHARE if has_gpus else 0
        return cls(cpus=threads or 1, gpus=gpu_share)

    def __str__(self) -> str:
        cpus = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpus} and {self.gpus:g} of a GPU" if self.gpus else cpus

    def room_on(self, nodes: Nodes) -> int:
        return sum(map(self._room_on_one, nodes))

    def check_room(self, nodes: Nodes) -> None:
        if not self.room_on(nodes):
            raise FedPromptError(
                f"No node of the Ray cluster has {self} for a worker. Lower --threads or "
                "--gpu-share, or give --workers to wait for nodes that join later."
            )

    def _room_on_one(self, node: Mapping[str, float]) -> int:
        by_cpus = int(node.get("CPU", 0)) // self.cpus
        if not self.gpus:
            return by_cpus
        return min(by_cpus, int(node.get("GPU", 0)) * int(1 / self.gpus))  # no share spans two
