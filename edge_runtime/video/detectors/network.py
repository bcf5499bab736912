"""A detector's ONNX file: what it declares, and running it on any number of images."""

import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, first_line, require_extra
from fedprompt.core.files import sha256_of
from fedprompt.core.machine import usable_cores
from fedprompt.core.tensorfile import Tensors
from fedprompt.engines import ENGINES, GPU_ENGINES, choose_engine, open_on_cpu
from fedprompt.engines.base import Engine, Graph

_USUAL_SIDE = 640  # for a graph that leaves its size free
_FREE_BATCHES = (1, 4, 8)  # the least, the usual and the most, for one that leaves the batch free
_TYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8}
_TOLERANCE = 0.05  # of the relative error. A wrong engine is far off, and fp16 is not.
_RANKED_TOLERANCE = 0.1  # near ties also change which rows make the cut


class Network:
    """Starts on ONNX Runtime's CPU engine, whose outputs the others are then checked against."""

    def __init__(self, path: Path, threads: int | None) -> None:
        if not path.is_file():
            raise FedPromptError(
                f"There is no detector at {path}. Check the path, or leave out --detector to use "
                "the default one."
            )
        require_extra("cpu", "Reading a detector")
        self.path = path
        self._threads = threads or usable_cores()
        cpu = open_on_cpu(path, threads)
        self.engine: Engine = cpu
        self.metadata = cpu.metadata()

        declared = cpu.declared_inputs()
        self._image_name, image = next(iter(declared.items()), ("", None))
        if not image or len(image.shape) != 4 or image.shape[1] not in (3, None):
            raise FedPromptError(
                f"{path} does not take images as (batch, 3, height, width). Export it so."
            )
        if image.type not in _TYPES:
            raise FedPromptError(f"{path} takes images of {image.type}. Export it in float32.")
        batch, _, height, width = image.shape
        self.size: Size = (height or _USUAL_SIDE, width or _USUAL_SIDE)
        self.takes_bytes = image.type == "uint8"  # and so scales the colours itself
        self._type = _TYPES[image.type]
        self._others = {
            name: self._constant_input(name, other.shape)
            for name, other in declared.items()
            if name != self._image_name
        }
        self._batches = (batch, batch, batch) if batch else (1, 1, 1)
        self._has_free_batch = batch is None

    def __call__(self, images: np.ndarray) -> list[Tensors]:
        """From (B, 3, H, W) to the outputs of each image."""
        return self._run(self.engine, images)

    def has_part(self, name: str) -> bool:
        """Whether a weight or a node has this in its name. Exporters keep the modules' names."""
        with self.path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with content:
            return content.find(name.encode()) >= 0

    def move_to(
        self,
        engine: str,
        probe: np.ndarray,
        *,
        scores_of: Callable[[Tensors], np.ndarray],
        is_ranked: bool,
    ) -> None:
        """Take the engine, and the batches, that give for `probe` what the CPU gives for it alone.

        Scores are compared apart, as beside boxes in pixels they would count for nothing.
        """
        cpu = self.engine
        (expected,) = self(probe[None])
        tolerance = _RANKED_TOLERANCE if is_ranked else _TOLERANCE

        def error_of(found: Tensors) -> float:
            if any(found[name].shape != expected[name].shape for name in expected):
                return np.inf
            pairs = [(found[name], expected[name]) for name in expected]
            pairs.append((scores_of(found), scores_of(expected)))
            return max(_relative_error(*pair, is_ranked) for pair in pairs)

        def open_checked(name: str) -> Engine:
            if name == "cpu":
                return cpu
            opened = ENGINES[name](self._graph(probe, expected), self._threads)
            least, _, most = self._batches
            for count in {least, most} if name in GPU_ENGINES else {least}:
                error = max(map(error_of, self._run(opened, _repeated(probe, count))))
                if error > tolerance:
                    raise FedPromptError(
                        f"{opened.description} is refused for {self.path}, as it differs from "
                        f"{cpu.description}: relative error {error:.1e}, where {tolerance:.1e} "
                        "is allowed. Use another --engine or another release of it."
                    )
            return opened

        if self._has_free_batch:
            # A trace can fix the batch inside a graph that declares it free.
            self._batches = _FREE_BATCHES
            try:
                is_right = error_of(self(np.stack([probe[:, ::-1], probe]))[1]) <= tolerance
            except FedPromptError:
                is_right = False
            if not is_right:
                self._batches = (1, 1, 1)
        self.engine = choose_engine(engine, open_checked)

    def _graph(self, probe: np.ndarray, outputs: Tensors) -> Graph:
        most = self._batches[-1]
        inputs = {self._image_name: probe.astype(self._type), **self._others}
        return Graph(
            path=self.path,
            sha256=sha256_of(self.path),
            batches=self._batches,
            batched=tuple(inputs),
            inputs={name: _repeated(array, most) for name, array in inputs.items()},
            outputs={name: _repeated(array, most) for name, array in outputs.items()},
        )

    def _run(self, engine: Engine, images: np.ndarray) -> list[Tensors]:
        least, _, most = self._batches
        each: list[Tensors] = []
        for start in range(0, len(images), most):
            batch = images[start : start + most]
            count = len(batch)
            if count < least:
                batch = np.resize(batch, (least, *batch.shape[1:]))
            outputs = self._run_batch(engine, batch)
            each += [{name: outputs[name][index] for name in outputs} for index in range(count)]
        return each

    def _run_batch(self, engine: Engine, batch: np.ndarray) -> Tensors:
        inputs = {self._image_name: np.ascontiguousarray(batch, self._type)}
        inputs |= {name: _repeated(one, len(batch)).copy() for name, one in self._others.items()}
        try:
            outputs = engine.run_all(inputs)
        except FedPromptError:
            raise
        except Exception as error:  # the engines' errors share no base class
            raise FedPromptError(
                f"{self.path} failed in {engine.description}: {first_line(error)}. "
                "Export it again at a fixed size, or choose another --engine."
            ) from error
        for name, output in outputs.items():
            if not isinstance(output, np.ndarray) or output.shape[:1] != (len(batch),):
                raise FedPromptError(
                    f"The output {name} of {self.path} has no batch axis. Export it without NMS."
                )
        return outputs

    def _constant_input(self, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
        """One image's share of an input that is the same for all."""
        if name == "orig_target_sizes":
            return np.array(self.size[::-1], np.int64)
        if name == "pixel_mask" and len(shape) == 3:
            return np.ones((shape[1] or self.size[0], shape[2] or self.size[1]), np.int64)
        raise FedPromptError(
            f"{self.path} needs an input called {name}, which is unknown here. "
            "Export it with the images as its only input."
        )


def _repeated(array: np.ndarray, count: int) -> np.ndarray:
    return np.broadcast_to(array, (count, *array.shape))


def _relative_error(found: np.ndarray, expected: np.ndarray, in_any_order: bool) -> float:
    found, expected = (np.array(array, np.float64, ndmin=1) for array in (found, expected))
    if in_any_order:
        found, expected = (np.sort(array, axis=0) for array in (found, expected))
    known = np.isfinite(expected)
    # Scores that are all near 0 may differ by much of themselves, and do no harm.
    error = np.linalg.norm(found[known] - expected[known]) / max(
        np.linalg.norm(expected[known]), 0.1
    )
    return float(error) if np.isfinite(error) else np.inf
