"""Writing a graph's views. They point into its file, so no weight is stored twice."""

import copy
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data
from onnx.utils import Extractor

from fedprompt.core.files import sha256_of
from fedprompt.export.attention import fuse_attention
from fedprompt.export.quantise import make_signed
from fedprompt.formats.bundle import FileEntry, Precision
from fedprompt.formats.reference import FEATURES, LEARNT
from fedprompt.formats.views import (
    FUSED_VIEW,
    IMAGES_VIEW,
    PROJECTED,
    PROMPTS_VIEW,
    SIGNED_VIEW,
    VIEW_INDEX,
    View,
    ViewIndex,
)


def write_views(path: Path, precision: Precision, heads: int) -> None:
    """Beside the graph at `path`: those that it has a use for, and their index."""
    model = _without_weights(path)
    views: dict[View, onnx.ModelProto] = {}
    shape: tuple[int, ...] = ()
    if precision == "int8":
        views[SIGNED_VIEW] = copy.deepcopy(model)
        make_signed(views[SIGNED_VIEW].graph)
    if projections := _prompt_projections(model.graph):
        views[PROMPTS_VIEW], views[IMAGES_VIEW] = _split_at(projections, model)
        shape = _shape_of(views[PROMPTS_VIEW].graph.output[0])
        if precision == "fp16":
            views[FUSED_VIEW] = copy.deepcopy(views[IMAGES_VIEW])
            fuse_attention(views[FUSED_VIEW], heads)
    if not views:
        return
    for name, view in views.items():
        path.with_name(name).write_bytes(view.SerializeToString())
    files = {name: FileEntry.of(path.with_name(name)) for name in views}
    index = ViewIndex(graph_sha256=sha256_of(path), files=files, projected_shape=shape)
    path.with_name(VIEW_INDEX).write_text(index.model_dump_json(indent=2) + "\n", "utf-8")


def _without_weights(path: Path) -> onnx.ModelProto:
    """Its matrices become ONNX's external data, whose place is in the file itself.

    Engines repack a matrix as they load it, so the file is not read while they serve.
    """
    content = path.read_bytes()
    model = onnx.load_from_string(content)
    weight_readers = (n for n in model.graph.node if n.op_type in ("MatMul", "DequantizeLinear"))
    weights = {name for node in weight_readers for name in node.input}
    offset = 0
    for tensor in model.graph.initializer:  # in the file's order
        if tensor.name in weights and len(tensor.dims) == 2:
            stored = tensor.raw_data
            offset = content.index(stored, offset)
            set_external_data(tensor, path.name, offset, len(stored))
            tensor.ClearField("raw_data")
    return model


def _prompt_projections(graph: onnx.GraphProto) -> list[str]:
    """The last values that follow from what is learnt alone, if a matrix product leads to them."""
    from_others = {value.name for value in graph.input} - {*LEARNT}
    from_prompts = {*LEARNT}
    last: dict[str, None] = {}
    has_product = False
    for node in graph.node:
        if from_others.intersection(node.input):
            from_others.update(node.output)
            last |= dict.fromkeys(name for name in node.input if name in from_prompts)
        elif from_prompts.intersection(node.input):
            from_prompts.update(node.output)
            has_product |= node.op_type == "MatMul"
    return list(last) if has_product else []


def _split_at(
    projections: list[str], model: onnx.ModelProto
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The projections cross as one flat tensor, as every input costs a call time."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    values = {value.name: value for value in graph.value_info}
    shapes = {name: _shape_of(values[name]) for name in projections}
    kind = values[projections[0]].type.tensor_type.elem_type
    length = sum(map(math.prod, shapes.values()))
    projected = helper.make_tensor_value_info(PROJECTED, kind, (1, length))
    extractor = Extractor(model)

    learnt = [value.name for value in graph.input if value.name in LEARNT]
    prompts_view = extractor.extract_model(learnt, projections)
    _add_batch_axes(prompts_view.graph)
    _join_outputs(prompts_view.graph, projected)
    others = [value.name for value in graph.input if value.name not in LEARNT]
    images_view = extractor.extract_model([*others, *projections], [FEATURES])
    del images_view.graph.input[len(others) :]
    _split_input(images_view.graph, projected, shapes)
    for view in (prompts_view, images_view):
        del view.graph.value_info[:]
    return prompts_view, images_view


def _add_batch_axes(graph: onnx.GraphProto) -> None:
    """Give each input a first axis of length 1, which engines expect."""
    for value in graph.input:
        name, shape = value.name, _shape_of(value)
        for node in graph.node:
            node.input[:] = [f"each/{name}" if own == name else own for own in node.input]
        graph.node.insert(0, _reshape(graph, name, f"each/{name}", shape))
        value.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, *shape)))


def _join_outputs(graph: onnx.GraphProto, projected: onnx.ValueInfoProto) -> None:
    flat = {value.name: f"flat/{value.name}" for value in graph.output}
    graph.node.extend(_reshape(graph, name, row, (1, -1)) for name, row in flat.items())
    graph.node.append(helper.make_node("Concat", list(flat.values()), [PROJECTED], axis=1))
    del graph.output[:]
    graph.output.append(projected)


def _split_input(
    graph: onnx.GraphProto, projected: onnx.ValueInfoProto, shapes: dict[str, tuple[int, ...]]
) -> None:
    graph.input.append(projected)
    for name, shape in shapes.items():
        graph.node.insert(0, _reshape(graph, f"flat/{name}", name, shape))
    lengths = np.array([math.prod(shape) for shape in shapes.values()], np.int64)
    graph.initializer.append(numpy_helper.from_array(lengths, "lengths"))
    flat = [f"flat/{name}" for name in shapes]
    graph.node.insert(0, helper.make_node("Split", [PROJECTED, "lengths"], flat, axis=1))


def _reshape(
    graph: onnx.GraphProto, source: str, target: str, shape: tuple[int, ...]
) -> onnx.NodeProto:
    graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"shape/{target}"))
    return helper.make_node("Reshape", [source, f"shape/{target}"], [target])


def _shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim)
