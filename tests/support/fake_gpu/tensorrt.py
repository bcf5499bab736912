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


class ExecutionContextAllocationStrategy(enum.IntEnum):
    USER_MANAGED = 2


class ILogger:
    ERROR = 1

    def log(self, severity, msg):
        raise NotImplementedError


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
    device_memory_size_v2 = 256

    def __init__(self, plan):
        self._limits = plan["shapes"]
        self._session = onnxruntime.InferenceSession(plan["path"])
        self._types = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in onnx.load(plan["path"]).graph.input
        }

    def create_execution_context(self, strategy=None):
        if state.fails == "context" or (state.fails == "more contexts" and strategy):
            return None
        return IExecutionContext(self, has_workspace=strategy is None)


class IExecutionContext:
    def __init__(self, engine, has_workspace):
        self._session = engine._session
        self._limits = engine._limits
        self._types = engine._types
        self._has_workspace = has_workspace
        self._has_run_this_shape = False
        self._addresses = {}
        self._shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._outputs = [value.name for value in self._session.get_outputs()]

    def set_device_memory(self, memory, size):
        assert len(cudart.state.memory[memory]) >= size >= ICudaEngine.device_memory_size_v2
        self._has_workspace = True

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in (*self._shapes, *self._outputs)

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        self._has_run_this_shape = False
        lowest, highest = self._limits[name]
        return lowest <= list(shape) <= highest

    def get_tensor_shape(self, name):
        if state.fails == "shape":
            return (-1,)
        zeros = {own: np.zeros(shape, self._types[own]) for own, shape in self._shapes.items()}
        return self._session.run([name], zeros)[0].shape

    def execute_async_v3(self, stream_handle):
        if state.fails == "run" or not self._has_workspace:
            return False
        is_captured = stream_handle in cudart.state.capturing
        if is_captured and (state.fails == "captured run" or not self._has_run_this_shape):
            return False
        self._has_run_this_shape = True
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
