"""`tensorrt`, on ONNX Runtime. It has only what releases 10 and 11 both have."""

import enum
import json
import types

import numpy as np
import onnx
import onnxruntime

from tests.support.fake_gpu import cudart

__version__ = "10.3.0"
state = types.SimpleNamespace()


def reset():
    state.builds, state.batches, state.fails, state.wrong_at_batch = 0, [], None, None


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 1


class BuilderFlag(enum.IntEnum):
    TF32 = 6


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        pass


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert min <= opt <= max
        self.shapes = getattr(self, "shapes", {}) | {input: (min, max)}


class IBuilderConfig:
    def add_optimization_profile(self, profile):
        self.shapes = profile.shapes
        return -1 if state.fails == "profile" else 0

    def clear_flag(self, flag):
        self.cleared = flag


class ParserError:
    def desc(self):
        return "an unknown operator"


class OnnxParser:
    num_errors = 1

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        assert isinstance(model, str)
        self._network.path = model
        return state.fails != "parse"

    def get_error(self, index):
        return ParserError()


class Builder:
    def __init__(self, logger):
        if state.fails == "start":
            raise TypeError("factory function returned nullptr")

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED.value
        return types.SimpleNamespace()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        assert config.cleared == BuilderFlag.TF32
        state.builds += 1
        plan = {"path": network.path, "shapes": config.shapes, "version": __version__}
        return None if state.fails == "build" else memoryview(json.dumps(plan).encode())


class Runtime:
    def __init__(self, logger):
        if state.fails == "start":
            raise TypeError("factory function returned nullptr")

    def deserialize_cuda_engine(self, serialized_engine):
        plan = json.loads(serialized_engine)  # the real one may crash on a damaged plan, too
        if state.fails == "load once":
            state.fails = None
            return None
        return ICudaEngine(plan) if plan["version"] == __version__ else None


class ICudaEngine:
    def __init__(self, plan):
        self._plan = plan

    def create_execution_context(self):
        return None if state.fails == "context" else IExecutionContext(self._plan)


class IExecutionContext:
    def __init__(self, plan):
        self._session = onnxruntime.InferenceSession(plan["path"])
        self._limits = plan["shapes"]
        self._addresses = {}
        self._shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._outputs = [value.name for value in self._session.get_outputs()]
        graph = onnx.load(plan["path"]).graph
        self._types = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in graph.input
        }

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in (*self._shapes, *self._outputs)

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        lowest, highest = self._limits[name]
        return lowest <= list(shape) <= highest

    def get_tensor_shape(self, name):
        if state.fails == "shape":
            return (-1,)
        zeros = {own: np.zeros(shape, self._types[own]) for own, shape in self._shapes.items()}
        return self._session.run([name], zeros)[0].shape

    def execute_async_v3(self, stream_handle):
        if state.fails == "run":
            return False
        cudart.state.streams[stream_handle].append(self._execute)
        return True

    def _execute(self):
        inputs = {
            name: self._view(name, shape, self._types[name]) for name, shape in self._shapes.items()
        }
        outputs = self._session.run(None, inputs)
        state.batches.append(len(outputs[0]))
        for name, output in zip(self._outputs, outputs, strict=True):
            written = self._view(name, output.shape, output.dtype)
            written[:] = output
            if len(output) == state.wrong_at_batch:
                written[-1] *= -1

    def _view(self, name, shape, dtype):
        return np.ndarray(shape, dtype, cudart.state.memory[self._addresses[name]])
