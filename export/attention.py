"""Rewriting attention as ONNX Runtime's own operator, which it runs in one kernel on a GPU."""

import onnx
from onnx import helper

_DOMAIN = "com.microsoft"
_ATTENTION = "/attention/"


def fuse_attention(model: onnx.ModelProto, heads: int) -> None:
    """Replace, in place, each block's nodes from the splitting of heads to their joining."""
    nodes = list(model.graph.node)
    makers = {name: node for node in nodes for name in node.output}
    readers = {node.input[0]: node for node in nodes if node.input}

    def before_heads(name: str) -> str:
        while makers[name].op_type != "Reshape":
            name = makers[name].input[0]
        return makers[name].input[0]

    for softmax in nodes:
        if softmax.op_type != "Softmax" or _ATTENTION not in softmax.name:
            continue
        scores, mask = makers[softmax.input[0]], []
        if scores.op_type == "Add":
            # Between the values and the mask come a bias and a mask of padding, both left out.
            scores, mask = makers[scores.input[0]], ["", "", scores.input[1]]
        mixed = readers[softmax.output[0]]
        joined = readers[readers[mixed.output[0]].output[0]]  # by a Transpose and a Reshape
        inputs = [*map(before_heads, (*scores.input, mixed.input[1])), *mask]
        fused = helper.make_node(
            "MultiHeadAttention",
            inputs,
            joined.output,
            softmax.name,
            domain=_DOMAIN,
            num_heads=heads,
        )
        joined.CopyFrom(fused)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    _drop_unread(model.graph)


def _drop_unread(graph: onnx.GraphProto) -> None:
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[index].output):
            needed.update(graph.node[index].input)
        else:
            del graph.node[index]
