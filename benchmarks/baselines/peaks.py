"""One large matrix product in each precision: the most that the processor can do."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from fedprompt.core.architecture import Architecture
from fedprompt.core.seeding import seeded_rng
from fedprompt.engines import ENGINES
from fedprompt.engines.base import Batches, Graph
from fedprompt.export.graph import IR_VERSION, OPSET
from fedprompt.export.quantise import quantise
from fedprompt.formats.reference import FEATURES, IMAGES

_SIDE = 2048
PEAK_MULTIPLICATIONS = _SIDE**3


def peak_products(
    engines: Iterable[str], folder: Path, threads: int
) -> dict[str, Callable[[], object]]:
    """By "precision peak, library". The fastest in a precision is the machine's peak."""
    matrix = seeded_rng("peak").standard_normal((_SIDE, _SIDE), np.float32)
    operand = torch.from_numpy(matrix)
    products: dict[str, Callable[[], object]] = {
        "fp32 peak, torch": partial(torch.mm, operand, operand, out=torch.empty_like(operand))
    }
    graph = _int8_product(matrix, folder / "peak.onnx")
    for engine in engines:
        products[f"int8 peak, {engine}"] = partial(
            ENGINES[engine](graph, threads).run, graph.inputs
        )
    return products


def _int8_product(matrix: np.ndarray, path: Path) -> Graph:
    """As a block's layer with a fixed range is."""
    product = helper.make_node("MatMul", [IMAGES, "weight"], [FEATURES], "/blocks.0/mlp_in")
    source, target = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, _SIDE, _SIDE])
        for name in (IMAGES, FEATURES)
    )
    weight = numpy_helper.from_array(matrix, "weight")
    graph = helper.make_graph([product], "peak", [source], [target], [weight])
    quantise(graph, is_rotated=True)
    opsets = [helper.make_opsetid("", OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), path)
    return Graph(
        path=path,
        sha256="",  # only a GPU's plans are named after it
        batches=Batches(1, 1, 1),
        batched=(IMAGES,),
        inputs={IMAGES: matrix[None]},
        outputs={FEATURES: matrix[None]},
    )


def multiplications(architecture: Architecture, prompts: int, batch: int) -> int:
    """In the matrix products of one call to the engine, whose prompts were projected before."""
    width, tokens, depth = architecture.width, architecture.tokens, architecture.depth
    last = 1 if architecture.pooling == "class_token" else tokens
    per_reader = 2 * width * (width + architecture.mlp_width + tokens + prompts)
    patches = math.prod(architecture.grid) * 3 * architecture.patch**2 * width
    keys_and_values = depth * 2 * width**2 * batch * tokens
    return batch * (patches + ((depth - 1) * tokens + last) * per_reader) + keys_and_values
