"""From a ReID model as ONNX or OpenVINO IR to a bundle. No torch.

The model's graph gets a bundle's inputs and output: any number of uint8 RGB images, prompts, and a
row of features for each image. The result must agree with the model as it came.
"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from fedprompt.core.architecture import FixedModel, Preprocessing, Size
from fedprompt.core.errors import FedPromptError, brief_list, first_line
from fedprompt.core.images import to_pixels
from fedprompt.core.records import parse_settings
from fedprompt.core.seeding import seeded_rng
from fedprompt.data.synthetic import draw_strangers
from fedprompt.engines import open_on_cpu
from fedprompt.export.channel_prompts import add_channel_prompts
from fedprompt.export.staging import MAX_WEIGHT_BYTES, seal, staging_folder
from fedprompt.formats.bundle import (
    FIRST_PROMPTS,
    GRAPH,
    REFERENCES,
    Bundle,
    Identity,
    Manifest,
    check_destination,
)
from fedprompt.formats.openvino_ir import convert_to_onnx
from fedprompt.formats.prompts import first_prompts_for
from fedprompt.formats.reference import FEATURES, IMAGES, PROMPTS, Reference, encode_references
from fedprompt.methods.neck import NeckAndChannels, NeckOptions

log = logging.getLogger(__name__)

_PROBES = (3, 4)  # images in each reference
_PROBING_PROMPTS = 0.1  # their standard deviation
_MAX_SIDE = 1024
_MAX_WIDTH = 4096  # of an embedding, as the aggregator averages a covariance of that size
_LEAST_WIDTH = 8
_TOLERANCES = {TensorProto.FLOAT: 2e-3, TensorProto.FLOAT16: 3e-2}  # relative, by the input's type
_OWN = "fedprompt/"  # a prefix of the names that are added to the graph


def export_fixed_model(
    path: Path,
    out: Path,
    preprocessing: Preprocessing,
    *,
    size: Size | None = None,
    options: Mapping[str, Any] | None = None,
) -> Bundle:
    """Write a bundle to `out`, replacing the one there. `size` is for a model that takes any."""
    check_destination(out)
    method = NeckAndChannels()
    parse_settings(NeckOptions, options or {})
    with staging_folder(out, (GRAPH, REFERENCES[GRAPH], FIRST_PROMPTS)) as staging:
        model = _load(path, staging / GRAPH)
        digest = hashlib.sha256(model.SerializeToString()).hexdigest()
        size = _input_size(model, path, preprocessing, size)
        unsized = FixedModel(**dict(preprocessing), size=size, embedding_width=_LEAST_WIDTH)
        references = _references(model, path, staging / GRAPH, unsized)
        width = references[0].features.shape[1]
        _wrap(model, unsized, width)
        onnx.save(model, staging / GRAPH)
        _check_wrapped(staging / GRAPH, references, path)
        probes = np.concatenate([own.inputs[IMAGES] for own in references])
        channels = add_channel_prompts(model, probes, staging / GRAPH)
        onnx.save(model, staging / GRAPH)
        if channels:
            references = _with_prompts(references, channels, staging / GRAPH)

        parsed = _options_for(width, options or {})
        found = {"embedding_width": width, "prompted_channels": channels}
        architecture = unsized.model_copy(update=found)
        identity = Identity(
            architecture=architecture,
            weights_sha256=digest,
            method=method.name,
            shapes={},
            update_shapes={},
        )
        shapes = method.shapes(identity, parsed)
        identity = identity.model_copy(update={"shapes": shapes, "update_shapes": shapes})
        manifest = Manifest.of(path.stem, identity, "fp32", parsed)
        first = first_prompts_for(manifest, method.without_effect(identity, parsed))
        (staging / FIRST_PROMPTS).write_bytes(first.content)
        (staging / REFERENCES[GRAPH]).write_bytes(encode_references(references))
        manifest = seal(manifest, staging)
    return Bundle(out, manifest)


def _load(path: Path, scratch: Path) -> onnx.ModelProto:
    """Read the model, and leave a whole copy of it at `scratch`."""
    if not path.is_file():
        raise FedPromptError(f"{path} does not exist. Give an .onnx file, or an IR's .xml.")
    is_ir = path.suffix.lower() == ".xml"
    try:
        _check_bytes(path, path.stat().st_size)
        model = onnx.load(convert_to_onnx(path, scratch) if is_ir else path, "protobuf")
    except (DecodeError, onnx.checker.ValidationError, OSError, ValueError) as error:
        raise FedPromptError(
            f"Cannot read {path} as ONNX: {first_line(error)}. "
            "Download or export it again, and keep any file of weights beside it."
        ) from error
    graph = model.graph
    _check_bytes(path, sum(len(tensor.raw_data) for tensor in graph.initializer))
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    if len(inputs) != 1 or len(graph.output) != 1:
        names = ([value.name for value in own] for own in (inputs, graph.output))
        taken, given = (brief_list(own) or "nothing" for own in names)
        raise FedPromptError(
            f"{path} takes {taken}, and gives {given}. "
            "Export it with the images as its only input, and the embedding as its only output."
        )
    del graph.input[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    onnx.save(model, scratch)
    return model


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_WEIGHT_BYTES:
        raise FedPromptError(
            f"{path} has {size / 1e9:.1f} GB of weights, and a bundle holds up to "
            f"{MAX_WEIGHT_BYTES / 1e9:.0f} GB. Choose a smaller model."
        )


def _declared_shape(model: onnx.ModelProto) -> list[int | None]:
    """That of its input, with None for a free axis."""
    axes = model.graph.input[0].type.tensor_type.shape.dim
    return [axis.dim_value if axis.dim_value > 0 else None for axis in axes]


def _input_size(
    model: onnx.ModelProto, path: Path, preprocessing: Preprocessing, typed: Size | None
) -> Size:
    shape = _declared_shape(model)
    kind = model.graph.input[0].type.tensor_type.elem_type
    axes = dict(zip(preprocessing.layout, shape, strict=False))
    if len(shape) != 4 or axes["c"] not in (3, None) or kind not in _TOLERANCES:
        raise FedPromptError(
            f"{path} takes {TensorProto.DataType.Name(kind).lower()} in the shape {shape}, and not "
            f"float images as {preprocessing.layout}. Give a ReID model. If its channels come "
            "last, write --preprocessing with layout=nhwc."
        )
    height, width = axes["h"], axes["w"]
    if typed and (height or typed[0], width or typed[1]) != typed:
        raise FedPromptError(f"{path} takes only {height}x{width}. Leave --size out.")
    if not (size := typed or (height and width and (height, width))):
        raise FedPromptError(f"{path} takes any size. Give its training's, such as --size 256x128.")
    if max(size) > _MAX_SIDE:
        raise FedPromptError(f"A crop's sides may be up to {_MAX_SIDE}. Use a smaller size.")
    return size


def _references(
    model: onnx.ModelProto, path: Path, copy: Path, fixed: FixedModel
) -> list[Reference]:
    """Run the model as it came, on drawn figures that numpy has preprocessed."""
    declared = model.graph.input[0]
    kind = declared.type.tensor_type.elem_type
    batch = _declared_shape(model)[0] or 1
    images = np.stack([to_pixels(figure, fixed) for figure in draw_strangers(sum(_PROBES))])
    ordered = images[..., ::-1] if fixed.channels == "bgr" else images
    values = (ordered - np.array(fixed.mean)) / np.array(fixed.std)
    values = values.transpose(0, 3, 1, 2) if fixed.layout == "nchw" else values
    values = values.astype(helper.tensor_dtype_to_np_dtype(kind))
    try:
        engine = open_on_cpu(copy)
        outputs = [engine.run({declared.name: one[None].repeat(batch, 0)}) for one in values]
    except Exception as error:  # ONNX Runtime's share no base class
        cause = first_line(error.__cause__ or error).replace(str(copy), path.name)
        raise FedPromptError(
            f"ONNX Runtime cannot run {path}: {cause}. Export it again, or upgrade onnxruntime."
        ) from error
    shape = np.shape(outputs[0])
    is_a_row = shape[:1] == (batch,) and sum(side > 1 for side in shape[1:]) == 1
    if not is_a_row or not _LEAST_WIDTH <= max(shape[1:]) <= _MAX_WIDTH:
        raise FedPromptError(
            f"{path} gives the shape {list(shape)}, and not one embedding of {_LEAST_WIDTH} to "
            f"{_MAX_WIDTH} values for each image. Give a ReID model."
        )
    features = np.stack([own[0].ravel() for own in outputs]).astype(np.float32)
    if not (np.isfinite(features).all() and features.any(1).all() and np.ptp(features, 0).any()):
        raise FedPromptError(
            f"{path} does not tell drawn figures apart. Check its weights, and --preprocessing."
        )
    parts = (np.split(own, _PROBES[:1]) for own in (images, features))
    return [
        Reference(inputs={IMAGES: own}, features=rows, tolerance=_TOLERANCES[kind])
        for own, rows in zip(*parts, strict=True)
    ]


def _wrap(model: onnx.ModelProto, fixed: FixedModel, width: int) -> None:
    """Put the preprocessing ahead of the graph, and free its batch."""
    graph = model.graph
    if batch := _declared_shape(model)[0]:
        _free_reshapes(graph, batch)
    _rename(graph, {name: f"{_OWN}inner/{name}" for name in (IMAGES, PROMPTS, FEATURES)})
    source, result = graph.input[0], graph.output[0]
    order = np.array([2, 1, 0] if fixed.channels == "bgr" else [0, 1, 2], np.int64)
    channel_axis = fixed.layout.index("c")
    per_channel = [3 if axis == channel_axis else 1 for axis in range(4)]
    steps: list[tuple[str, np.ndarray | None, dict[str, Any]]] = [
        ("Cast", None, {"to": TensorProto.FLOAT}),  # first, as TensorRT can only cast uint8
        ("Transpose", None, {"perm": ["nhwc".index(axis) for axis in fixed.layout]}),
        ("Gather", order, {"axis": channel_axis}),
        ("Sub", np.array(fixed.mean, np.float32).reshape(per_channel), {}),
        ("Div", np.array(fixed.std, np.float32).reshape(per_channel), {}),
        ("Cast", None, {"to": source.type.tensor_type.elem_type}),
    ]
    previous = IMAGES
    for index, (operator, constant, attributes) in enumerate(steps):
        inputs = [previous]
        if constant is not None:
            inputs.append(f"{_OWN}constant{index}")
            graph.initializer.append(numpy_helper.from_array(constant, inputs[1]))
        previous = source.name if index == len(steps) - 1 else f"{_OWN}step{index}"
        graph.node.insert(index, helper.make_node(operator, inputs, [previous], **attributes))
    graph.node.append(helper.make_node("Flatten", [result.name], [f"{_OWN}rows"], axis=1))
    graph.node.append(helper.make_node("Cast", [f"{_OWN}rows"], [FEATURES], to=TensorProto.FLOAT))
    images_shape: list[str | int] = ["batch", *fixed.size, 3]
    source.CopyFrom(helper.make_tensor_value_info(IMAGES, TensorProto.UINT8, images_shape))
    result.CopyFrom(helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, ["batch", width]))
    del graph.value_info[:]


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = names.get(value.name, value.name)


def _free_reshapes(graph: onnx.GraphProto, batch: int) -> None:
    """Tracing at one batch size writes it into each Reshape. There, 0 keeps the axis as it is."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    from_images = {graph.input[0].name}
    for index, node in enumerate(graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        if not from_images.intersection(node.input):
            continue
        from_images.update(node.output)
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if shape.size and shape[0] == batch:
                shape[0] = 0
                node.input[1] = f"{_OWN}shape{index}"
                del node.attribute[:]  # allowzero
                graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))


def _check_wrapped(wrapped: Path, references: list[Reference], path: Path) -> None:
    try:
        engine = open_on_cpu(wrapped)
        is_right = all(own.error_of(engine.run) <= own.tolerance for own in references)
    except Exception:  # ONNX Runtime's share no base class
        log.debug("The wrapped graph does not run", exc_info=True)
        is_right = False
    if not is_right:
        raise FedPromptError(
            f"{path} gives other embeddings in a batch of another size. No bundle was written. "
            "Export it in evaluation mode, with a dynamic batch axis."
        )


def _with_prompts(references: list[Reference], channels: int, graph: Path) -> list[Reference]:
    """The first stays the model's own answer. The second shows that an engine heeds prompts."""
    plain, other = references
    prompts = seeded_rng("probes").normal(0, _PROBING_PROMPTS, (2, channels)).astype(np.float32)
    inputs = other.inputs | {PROMPTS: prompts}
    return [
        replace(plain, inputs=plain.inputs | {PROMPTS: np.zeros_like(prompts)}),
        replace(other, inputs=inputs, features=open_on_cpu(graph).run(inputs)),
    ]


def _options_for(width: int, typed: Mapping[str, Any]) -> NeckOptions:
    options = parse_settings(NeckOptions, {"neck": min(NeckOptions().neck, width // 4), **typed})
    if options.neck >= width:
        raise FedPromptError(
            f"neck is {options.neck}, but the embedding has {width} values. "
            f"Use a neck of 1 to {width - 1}."
        )
    return options
