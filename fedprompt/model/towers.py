"""A bundle's frozen towers in torch."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fedprompt.core.architecture import ModelSpec
from fedprompt.core.errors import FedPromptError
from fedprompt.core.machine import Resources, cpu_flags
from fedprompt.formats.bundle import WEIGHTS, Bundle
from fedprompt.formats.sentences import Tokenizer
from fedprompt.model import replay
from fedprompt.model.text import TextTransformer
from fedprompt.model.vit import VisionTransformer, narrow

log = logging.getLogger(__name__)

_TEXT = "text."
_EXACT = Resources(precision="fp32")
_IMAGES_AT_ONCE = 2
_FIRST_GPU_WITH_BF16 = (8, 0)  # Ampere, which includes Orin
_BF16_FLAGS = {"avx512_bf16", "amx_bf16"}


@dataclass(frozen=True)
class Towers:
    spec: ModelSpec
    image: VisionTransformer
    text: TextTransformer | None = None
    tokenizer: Tokenizer | None = None
    low_memory: bool = False

    @classmethod
    def load(
        cls,
        bundle: Bundle,
        threads: int | None = None,
        processor: str | None = None,
        resources: Resources = _EXACT,
    ) -> "Towers":
        """By default on the GPU, if there is one."""
        if threads:
            torch.set_num_threads(threads)
        architecture = bundle.transformer
        processor, precision = choose_processor(processor, resources)
        weights = _read_weights(bundle.checked_path(WEIGHTS), processor)
        text = {k.removeprefix(_TEXT): weights.pop(k) for k in list(weights) if k.startswith(_TEXT)}
        image = VisionTransformer.from_weights(architecture, weights)
        if precision == "bf16":
            narrow(image, torch.bfloat16)
        towers = cls(bundle.spec, image, low_memory=resources.low_memory)
        if bundle.spec.text is None:
            return towers
        tower = TextTransformer.from_weights(bundle.spec.text, text)
        return replace(towers, text=tower, tokenizer=Tokenizer.of(bundle))

    def features(self, network: Callable[..., Tensor], images: Tensor, *inputs: Tensor) -> Tensor:
        """Run an image network that a loss will be taken through.

        With `low_memory`, the loss still sees the whole batch, so the gradient is the same.
        """
        if not self.low_memory:
            if network is self.image and self._can_replay(images, inputs):
                # Tokenising copies constants from the host, which a capture may not do.
                return self._replayed_encode(self.image.tokenise(images), *inputs)
            return network(images, *inputs)
        return in_pieces(network, images, *inputs)

    @property
    def has_cuda_graphs(self) -> bool:
        """Whether `features` has captured any, and found them right."""
        return self._replayed_encode.is_captured

    @cached_property
    def _replayed_encode(self) -> replay.ReplayedNetwork:
        return replay.ReplayedNetwork(self.image.encode)

    def _can_replay(self, images: Tensor, inputs: tuple[Tensor, ...]) -> bool:
        """Only a step that trains the inputs, and no weights."""
        return (
            replay.can_capture(images)
            and torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in inputs)
            and not any(weight.requires_grad for weight in self.image.parameters())
        )

    def encode_weights(self) -> bytes:
        text = self.text.state_dict(prefix=_TEXT) if self.text else {}
        return safetensors.torch.save(self.image.state_dict() | text)

    def tensor(self, array: np.ndarray, *, trained: bool = False) -> Tensor:
        """A copy, where the towers are."""
        return torch.tensor(array, device=self.image.positions.device, requires_grad=trained)


def in_pieces(network: Callable[..., Tensor], images: Tensor, *inputs: Tensor) -> Tensor:
    """Save nothing for the backward pass, which runs the images again, a few at a time."""
    # The reentrant kind builds no graph at first, which leaves the heap less fragmented.
    # But it gives no gradient unless an input needs one.
    run = partial(checkpoint, use_reentrant=any(tensor.requires_grad for tensor in inputs))
    return torch.cat([run(network, piece, *inputs) for piece in images.split(_IMAGES_AT_ONCE)])


def choose_processor(processor: str | None, resources: Resources) -> tuple[str, str]:
    """Where torch is to run, and in which precision."""
    processor = processor or ("cuda" if torch.cuda.is_available() else "cpu")
    precision = resources.precision
    if precision == "auto":
        precision = "bf16" if has_bf16(processor) else "fp32"
    elif precision == "bf16" and not has_bf16(processor):
        log.warning(
            "This processor has no bf16, so tuning in it can be tens of times slower than in fp32. "
            "Leave `precision` at auto."
        )
    log.info("Tuning with torch %s on %s, in %s", torch.__version__, processor.upper(), precision)
    return processor, precision


@contextmanager
def gpu_memory_explained() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise FedPromptError(
            "The GPU ran out of memory. Add --set low_memory=true, or use smaller batches."
        ) from error


def has_bf16(processor: str) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if processor == "cuda":
        return torch.cuda.get_device_capability() >= _FIRST_GPU_WITH_BF16
    return bool(cpu_flags() & _BF16_FLAGS)


def _read_weights(path: Path, processor: str) -> dict[str, Tensor]:
    """Copies, so that a bundle written over this one changes nothing under us.

    The file is mapped for one tensor at a time, or it would all be in memory twice.
    """

    def read(name: str) -> Tensor:
        with safe_open(path, "pt") as file:
            return file.get_tensor(name).to(processor, copy=True)

    with safe_open(path, "pt") as file:
        return {name: read(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
