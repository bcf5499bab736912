"""ONNX graphs that give fixed outputs, in the layouts of real detectors."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def fixed_detector(path, outputs, size=(320, 320)):
    arrays = {name: np.asarray(value) for name, value in outputs.items()}
    tensors = {
        name: numpy_helper.from_array(a.astype(np.float32) if a.dtype.kind == "f" else a)
        for name, a in arrays.items()
    }
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=t) for name, t in tensors.items()],
        "fixed",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *size])],
        [helper.make_tensor_value_info(name, t.data_type, t.dims) for name, t in tensors.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path
