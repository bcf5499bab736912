"""Giving a finished model prompts: a scale and a shift for each channel of its widest convolutions.

Those are few, and late, where maps are small. Prompts at every convolution would keep an engine
from fusing its layers.
"""

from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fedprompt.engines import open_on_cpu
from fedprompt.formats.reference import IMAGES, PROMPTS

_SHARE_OF_WIDEST = 0.75  # of channels, that a convolution needs
_OWN = "fedprompt/prompts/"


def add_channel_prompts(model: onnx.ModelProto, images: np.ndarray, scratch: Path) -> int:
    """Add the input `prompts` (2, channels), and return how many channels it has.

    With its rows a and b, a channel x becomes (1 + a) x + b s, where s is its spread on `images`.
    So zeros change nothing, and one learning rate suits all. A graph with no convolution gets none.
    """
    if not (spreads := _spreads_of_widest(model, images, scratch)):
        return 0
    graph = model.graph
    units = np.concatenate(list(spreads.values()), dtype=np.float32)
    count = len(units)
    nodes: list[onnx.NodeProto] = []

    def apply(operator: str, *inputs: str | np.ndarray, **attributes: int) -> str:
        result = f"{_OWN}{len(nodes)}"
        names = [own if isinstance(own, str) else f"{result}/constant" for own in inputs]
        for name, own in zip(names, inputs, strict=True):
            if not isinstance(own, str):
                graph.initializer.append(numpy_helper.from_array(own, name))
        nodes.append(helper.make_node(operator, names, [result], **attributes))  # type: ignore[arg-type]
        return result

    in_units = apply("Mul", PROMPTS, np.stack([np.ones_like(units), units]))
    whole = apply("Add", in_units, np.array([[1], [0]], np.float32))
    flat = apply("Reshape", whole, np.array([-1]))
    first = 0
    for node in graph.node:
        nodes.append(copy := deepcopy(node))
        if (spread := spreads.get(node.output[0])) is None:
            continue
        copy.output[0] = maps = f"{_OWN}{node.output[0]}"
        typed = apply("Cast", flat, to=helper.np_dtype_to_tensor_dtype(spread.dtype))
        rows = np.arange(first, first := first + len(spread)).reshape(1, -1, 1, 1)
        scale, shift = apply("Gather", typed, rows), apply("Gather", typed, rows + count)
        nodes.append(helper.make_node("Add", [apply("Mul", maps, scale), shift], node.output))
    del graph.node[:]
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info(PROMPTS, TensorProto.FLOAT, [2, count]))
    return count


def _spreads_of_widest(
    model: onnx.ModelProto, images: np.ndarray, scratch: Path
) -> dict[str, np.ndarray]:
    """Each channel's standard deviation, in its own type, by the name of a convolution's output."""
    names = [node.output[0] for node in model.graph.node if node.op_type == "Conv"]
    probe = deepcopy(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(probe, scratch)
    engine = open_on_cpu(scratch)
    one = engine.run_all({IMAGES: images[:1]})
    # One with a single position is a gate or a head, which the neck can stand in for.
    widths = {n: one[n].shape[1] for n in names if one[n].ndim == 4 and one[n][0, 0].size > 1}
    widest = [n for n, width in widths.items() if width >= _SHARE_OF_WIDEST * max(widths.values())]
    runs = (engine.run_all({IMAGES: image[None]}) for image in images)
    maps = zip(*([run[name] for name in widest] for run in runs), strict=True)
    return {
        name: np.concatenate(own).std((0, 2, 3), np.float32).astype(own[0].dtype)
        for name, own in zip(widest, maps, strict=True)
    }
