"""The check that a written graph computes what the torch network does, and its probes."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from PIL import Image

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError
from fedprompt.core.records import Record
from fedprompt.core.seeding import seeded_rng
from fedprompt.engines import open_on_cpu
from fedprompt.export.graph import Graph
from fedprompt.formats.bundle import GRAPH, TEXT_GRAPH, Precision
from fedprompt.formats.reference import ADAPTERS, IMAGES, Reference
from fedprompt.formats.sentences import causal_mask
from fedprompt.formats.tensorfile import Tensors
from fedprompt.methods.base import Method
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.model.towers import Towers

log = logging.getLogger(__name__)

# Relative errors. An engine is later allowed a multiple of what the export showed, or the least.
_MOST_AT_EXPORT = {"fp32": 1e-3, "fp16": 2e-2, "int8": 0.15}
_LEAST_AT_LOAD = {"fp32": 2e-3, "fp16": 3e-2, "int8": 3e-2}
_MARGIN_AT_LOAD = 2
_ADAPTER_STD = 0.02  # larger ones would drown out the prompts

_LIMIT = float(np.finfo(np.float16).max) / 2  # real images may reach higher than the probes do
_CAN_GROW = ("MatMul", "Add", "Mul", "Cast")


def plan_graphs(towers: Towers, method: Method, options: Record) -> dict[str, Graph]:
    graphs = {GRAPH: _image_graph(towers, method, options)}
    return graphs | {TEXT_GRAPH: _text_graph(towers)} if towers.text else graphs


def _image_graph(towers: Towers, method: Method, options: Record) -> Graph:
    spec, rng = towers.spec, seeded_rng("parity")

    def inputs(batch: int, *, bare: bool = False) -> Tensors:
        images = np.stack([_scene(spec.architecture.size, rng) for _ in range(batch)])
        shapes = method.shapes(spec, options)
        tensors = {name: rng.standard_normal(shapes[name], np.float32) for name in shapes}
        if ADAPTERS in tensors:
            tensors[ADAPTERS] *= _ADAPTER_STD
        local_state = {PRIOR: rng.random(len(spec.classes), np.float32)}
        others = method.engine_inputs(spec, options, None if bare else tensors, local_state)
        return {IMAGES: images, **others}

    return Graph(
        network=method.network(towers),
        traced=inputs(2, bare=True),
        free_axes={IMAGES: {0: "batch"}},
        # Random prompts drown out the image, so the bare backbone shows that the image counts.
        probes=[inputs(3), inputs(4, bare=True)],
    )


def _scene(size: Size, rng: np.random.Generator) -> np.ndarray:
    """Soft patches of colour with some grain, which a backbone takes as it would a photo."""
    cells = Image.fromarray(rng.integers(256, size=(3, 2, 3), dtype=np.uint8))
    smooth = np.asarray(cells.resize(size[::-1], Image.Resampling.BICUBIC))
    return rng.normal(smooth, 8).clip(0, 255).astype(np.uint8)


def _text_graph(towers: Towers) -> Graph:
    tokenizer, width, rng = towers.tokenizer, towers.spec.text_tower.width, seeded_rng("parity")
    assert towers.text and tokenizer

    def inputs(texts: list[str], prompts: int) -> Tensors:
        ids = tokenizer.sentences(texts, prompts)
        return {
            "token_ids": ids,
            "prompts": rng.standard_normal((prompts, width), np.float32),
            "attention_mask": causal_mask(ids) + rng.random((*ids.shape, ids.shape[1]), np.float32),
        }

    return Graph(
        network=towers.text,
        traced=inputs(["cat", "a dog"], 2),
        free_axes={
            "token_ids": {0: "batch", 1: "length"},
            "prompts": {0: "prompts"},
            "attention_mask": {0: "batch", 1: "length", 2: "length"},
        },
        probes=[inputs(["owl"], 1), inputs(["a red fox", "cow", "an ox"], 4)],
    )


def check_parity(graph: Graph, path: Path, precision: Precision) -> tuple[float, list[Reference]]:
    """Return the worst relative error and references to check engines by, or refuse the file.

    The probes were not seen in tracing, so whatever was baked in shows.
    """
    if precision == "fp16":
        check_half_range(path, graph.probes)
    engine, allowed = open_on_cpu(path), _MOST_AT_EXPORT[precision]
    references = []
    for inputs in graph.probes:
        with torch.no_grad():
            features = graph.network(*map(torch.tensor, inputs.values())).numpy()
        references.append(Reference(inputs=inputs, features=features, tolerance=allowed))
    errors = [reference.error_of(engine.run) for reference in references]
    worst = max(errors)
    if not worst <= allowed:
        other = "other releases of torch and onnxruntime" if precision == "fp32" else "fp32"
        raise FedPromptError(
            f"{path.name} disagrees with torch: relative error {worst:.1e}, where {allowed:.1e} "
            f"is allowed in {precision}. No bundle was written. Check that the backbone's weights "
            f"are finite, or try {other}."
        )
    return worst, [
        replace(reference, tolerance=max(_MARGIN_AT_LOAD * error, _LEAST_AT_LOAD[precision]))
        for reference, error in zip(references, errors, strict=True)
    ]


def check_half_range(path: Path, probes: Sequence[Tensors]) -> None:
    """Refuse a mixed-precision graph that leaves float16's range.

    A CPU runs such a graph in float32, so parity alone would pass one that overflows on a GPU.
    """
    model, watched = onnx.shape_inference.infer_shapes(onnx.load(path)), path.with_suffix(".peaks")
    names = _output_peaks(model.graph)
    onnx.save(model, watched, "protobuf")
    engine = open_on_cpu(watched)
    peaks = np.nan_to_num(np.max([engine.run(inputs)[0] for inputs in probes], axis=0), nan=np.inf)
    watched.unlink()
    if (over := np.flatnonzero(peaks > _LIMIT)).size:
        raise FedPromptError(
            f"This backbone does not fit fp16: {names[over[0]]} reaches {peaks[over[0]]:.3g}, "
            f"where {_LIMIT:.0f} is allowed. No bundle was written. Use --precision fp32."
        )
    log.info("The largest float16 value is %.0f, where %.0f is allowed", peaks.max(), _LIMIT)


def _output_peaks(graph: onnx.GraphProto) -> list[str]:
    """Make the output the largest magnitude in each float16 tensor, and return their names."""
    halves = {
        v.name for v in graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT16
    }
    names = [n.output[0] for n in graph.node if n.op_type in _CAN_GROW and n.output[0] in halves]
    for name in names:
        steps = [name, *(f"{name}/{step}" for step in ("wide", "abs", "max", "peak"))]
        graph.node.extend(
            [
                helper.make_node("Cast", steps[:1], steps[1:2], to=TensorProto.FLOAT),
                helper.make_node("Abs", steps[1:2], steps[2:3]),
                helper.make_node("ReduceMax", steps[2:3], steps[3:4], keepdims=0),
                helper.make_node("Flatten", steps[3:4], steps[4:], axis=0),
            ]
        )
    graph.node.append(helper.make_node("Concat", [f"{n}/peak" for n in names], ["peaks"], axis=1))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("peaks", TensorProto.FLOAT, [1, len(names)]))
    return names
