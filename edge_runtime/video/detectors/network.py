"""A detector's file: what it declares, and running it on any number of images."""

import mmap
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, first_line, require_extra
from fedprompt.core.files import sha256_of
from fedprompt.engines import open_on_cpu
from fedprompt.engines.base import Batches, Engine, Graph
from fedprompt.formats.tensorfile import Tensors

_USUAL_SIDE = 640  # for a graph that leaves its size free
_VARYING_NODES = ("NonMaxSuppression", "NonZero", "Compress", "Unique")  # in their outputs' shapes
_TYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8}


@dataclass(frozen=True)
class Runner:
    """An engine, the batches that it takes, and any threads that run several of them at once."""

    engine: Engine
    batches: Batches
    pool: Executor | None = None


@contextmanager
def as_onnx(path: Path) -> Iterator[Path]:
    """The file itself, or for OpenVINO's IR a converted copy, which lasts until engines read it."""
    if not path.is_file():
        raise FedPromptError(
            f"There is no detector at {path}. Check the path, or leave out --detector to use "
            "the default one."
        )
    if path.suffix.lower() in (".pt", ".pth", ".engine", ".plan", ".bin", ".tflite"):
        raise FedPromptError(
            f"{path} is not an ONNX file, or an IR's .xml. Export the detector to ONNX."
        )
    if path.suffix.lower() != ".xml":
        yield path
        return
    from fedprompt.formats.openvino_ir import convert_to_onnx

    with tempfile.TemporaryDirectory() as folder:
        yield convert_to_onnx(path, Path(folder, f"{path.stem}.onnx"))


class Network:
    """Opens on ONNX Runtime's CPU engine, which can say what a graph takes."""

    def __init__(self, path: Path, onnx_path: Path, threads: int) -> None:
        require_extra("cpu", "Reading a detector")
        self.path = path  # as the user knows it
        self.onnx_path = onnx_path
        cpu = open_on_cpu(onnx_path, threads)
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
        self.has_free_batch = batch is None
        self.takes_bytes = image.type == "uint8"  # and so scales the colours itself
        self._type = _TYPES[image.type]
        self._constants = {
            name: self._constant_input(name, other.shape)
            for name, other in declared.items()
            if name != self._image_name
        }
        batch = batch or 1
        self.runner = Runner(cpu, Batches(batch, batch, batch))

    def __call__(self, images: np.ndarray, runner: Runner | None = None) -> list[Tensors]:
        """From (B, 3, H, W) to the outputs of each image."""
        runner = runner or self.runner
        most = runner.batches.most
        batches = [images[start : start + most] for start in range(0, len(images), most)]
        for_each = runner.pool.map if runner.pool else map
        found = for_each(lambda batch: self._run(runner, batch), batches)
        return [outputs for of_batch in found for outputs in of_batch]

    def has_part(self, name: str) -> bool:
        """Whether a weight or a node has this in its name. Exporters keep the modules' names."""
        with self.onnx_path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with content:
            return content.find(name.encode()) >= 0

    def graph(self, image: np.ndarray, outputs: Tensors, batches: Batches) -> Graph:
        """What another engine must be ready for, going by one image and its outputs."""
        inputs = self._inputs(repeated(image, batches.most))
        return Graph(
            path=self.onnx_path,
            sha256=sha256_of(self.onnx_path),
            batches=batches,
            batched=tuple(inputs),
            inputs=inputs,
            outputs={name: repeated(output, batches.most) for name, output in outputs.items()},
            has_fixed_steps=not any(map(self.has_part, _VARYING_NODES)),
        )

    def _run(self, runner: Runner, images: np.ndarray) -> list[Tensors]:
        count = len(images)
        if count < runner.batches.least:
            images = np.resize(images, (runner.batches.least, *images.shape[1:]))
        try:
            outputs = runner.engine.run_all(self._inputs(images))
        except FedPromptError:
            raise
        except Exception as error:  # the engines' errors share no base class
            raise FedPromptError(
                f"{self.path} failed in {runner.engine.description}: {first_line(error)}. "
                "Export it again, at a fixed size."
            ) from error
        for name, output in outputs.items():
            if not isinstance(output, np.ndarray) or output.shape[:1] != (len(images),):
                raise FedPromptError(
                    f"The output {name} of {self.path} has no batch axis. Export it without NMS."
                )
        return [{name: outputs[name][index] for name in outputs} for index in range(count)]

    def _inputs(self, images: np.ndarray) -> Tensors:
        constants = {name: repeated(one, len(images)) for name, one in self._constants.items()}
        return {self._image_name: np.ascontiguousarray(images, self._type), **constants}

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


def repeated(array: np.ndarray, count: int) -> np.ndarray:
    """A batch of copies."""
    return np.repeat(np.asarray(array)[None], count, axis=0)
