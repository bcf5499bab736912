"""int8 and fp16 graphs, and tuning in bf16 or in little memory."""

import os
import queue
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedprompt import FedPromptError
from fedprompt.broker.storage.store import first_prompts
from fedprompt.core.machine import Resources
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Classifier, Embedder
from fedprompt.edge_runtime.learning.tuning_job import TuningJob
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.export import export_bundle
from fedprompt.export.quantise import quantise_weight
from fedprompt.export.rotation import Rotated
from fedprompt.formats.bundle import GRAPH
from fedprompt.methods import get_method, method_of, options_of
from fedprompt.methods.base import Batch, Start
from fedprompt.model import towers
from fedprompt.model.towers import Towers
from fedprompt.model.vit import VisionTransformer
from fedprompt.trainer.backbones import load_backbone
from tests.support.shapes import CLASSES
from tests.support.tiny import loud_prompts, noise, tiny_backbone

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(arrays("f", array_shapes(min_dims=2, max_dims=2), elements=st.floats(-64, 64, width=32)))
def test_no_pair_of_int8_weights_can_saturate_16_bits(weight):
    levels, scale = quantise_weight(weight)
    assert (np.abs(levels * scale - weight) <= 0.501 * scale).all()
    pairs = np.pad(levels.astype(int), ((0, len(levels) % 2), (0, 0))).reshape(-1, 2, len(scale))
    for sign in (1, -1):
        assert 255 * np.maximum(sign * pairs, 0).sum(1).max() < 2**15


def test_an_int8_row_does_not_depend_on_its_batch(bundle, bundle_in):
    images = np.concatenate([noise(3), np.zeros_like(noise(1)), 255 - 0 * noise(1)])
    embedder = Embedder(bundle_in("int8"), loud_prompts(bundle), engine="cpu")
    alone = np.concatenate([embedder(image) for image in images])
    np.testing.assert_allclose(embedder(images), alone, atol=1e-6)


def test_onnx_runtime_runs_every_int8_layer_as_an_integer_product(bundle_in, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(bundle_in("int8").folder / GRAPH, options)
    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert operators.count("MatMulIntegerToFloat") == 3 * (6 + 2)  # blocks x (layers + prompts')
    assert "DequantizeLinear" not in operators


@pytest.mark.parametrize(("precision", "kind"), [("fp16", "FLOAT16"), ("int8", "INT8")])
def test_each_weight_is_stored_once_in_standard_operators(bundle_in, precision, kind):
    model = onnx.load(bundle_in(precision).folder / GRAPH)
    matrices = [t for t in model.graph.initializer if len(t.dims) == 2 and min(t.dims) >= 32]
    rotations = 2 * [onnx.TensorProto.FLOAT] if precision == "int8" else []  # there and back
    types = sorted(tensor.data_type for tensor in matrices)
    assert types == rotations + 18 * [getattr(onnx.TensorProto, kind)]
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]


def test_fp16_keeps_norms_in_float32_and_attention_in_the_form_of_fused_kernels(bundle_in):
    model = onnx.load(bundle_in("fp16").folder / GRAPH)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    types = {v.name: v.type.tensor_type for v in (*graph.value_info, *graph.output)}
    norms = [node for node in graph.node if node.op_type == "LayerNormalization"]
    assert {types[node.output[0]].elem_type for node in norms} == {onnx.TensorProto.FLOAT}
    writer = {name: node for node in graph.node for name in node.output}
    reader = {name: node for node in graph.node for name in node.input}
    softmaxes = [node for node in graph.node if node.op_type == "Softmax"]
    assert len(softmaxes) == 3
    for softmax in softmaxes:
        masking = writer[softmax.input[0]]
        chain = writer[masking.input[0]], masking, softmax, reader[softmax.output[0]]
        assert [node.op_type for node in chain] == ["MatMul", "Add", "Softmax", "MatMul"]
        assert {types[node.output[0]].elem_type for node in chain} == {onnx.TensorProto.FLOAT16}
    keys = types[writer[softmaxes[0].input[0]].input[1]].shape.dim[-1].dim_value
    assert keys and keys % 8 == 0


@pytest.mark.parametrize("pooling", ["class_token", "norm_then_mean", "mean_then_norm"])
@pytest.mark.parametrize("input_norm", [False, True])
def test_a_rotated_backbone_computes_the_same(bundle, pooling, input_norm):
    torch.manual_seed(0)
    changes = {"pooling": pooling, "input_norm": input_norm, "prefix_tokens": 3, "projection": 8}
    model = VisionTransformer(bundle.architecture.model_copy(update=changes))
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)  # so that no norm is plain, and no bias 0
    inputs = torch.tensor(noise(2)), torch.randn(3, 5, 32)
    before = model(*inputs)
    torch.testing.assert_close(Rotated(model)(*inputs), before, atol=1e-4, rtol=0)
    assert torch.equal(model(*inputs), before)


def test_int8_withstands_a_channel_that_a_norm_makes_far_larger_than_the_rest(tmp_path):
    backbone = tiny_backbone()
    for block in range(3):
        backbone.weights[f"blocks.{block}.mlp_norm.weight"][0] *= 500
        backbone.weights[f"blocks.{block}.mlp_in.weight"][:, 0] /= 500
    exact, fast = (export_bundle(backbone, tmp_path / p, precision=p) for p in ("fp32", "int8"))
    found, expected = (Embedder(bundle, engine="cpu")(noise(4)) for bundle in (fast, exact))
    assert np.linalg.norm(found - expected, axis=1).max() < 0.05


def test_a_backbone_that_would_overflow_is_refused_in_fp16_alone(tmp_path):
    backbone = tiny_backbone()
    backbone.weights["blocks.1.mlp_in.weight"] *= 2e3
    backbone.weights["blocks.1.mlp_out.weight"] *= 2e3
    with pytest.raises(FedPromptError, match=r"does not fit fp16: .*blocks.1/mlp_out.*fp32"):
        export_bundle(backbone, tmp_path, precision="fp16")
    assert not list(tmp_path.iterdir())
    export_bundle(backbone, tmp_path)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("method", ["pep-fedpt", "pfeddc"])
def test_the_methods_that_classify_export_in_it(
    class_bundle, clip_folder, tmp_path, method, precision
):
    exact, uses_text = class_bundle(method), get_method(method).uses_text
    backbone = load_backbone(str(clip_folder)) if uses_text else tiny_backbone(depth=6)
    fast = export_bundle(backbone, tmp_path, method=method, classes=CLASSES, precision=precision)
    found, expected = (Classifier(b, loud_prompts(exact)).features(noise(2)) for b in (fast, exact))
    assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def step_once(bundle, processor="cpu", **resources):
    """The gradient of all that is trained, and the most bytes saved at once to compute it."""
    method, first = method_of(bundle), first_prompts(bundle, "0", {})
    model = Towers.load(bundle, None, processor, Resources(**resources))
    names, rng = bundle.spec.classes or "abcd", np.random.default_rng(0)
    start = Start(tensors=loud_prompts(bundle).tensors, local_state={}, names=names, rng=rng)
    learner = method.learner(model, options_of(bundle, first), method.tuning_type(), start)
    rows, held, most = model.tensor(np.arange(15)), weakref.WeakSet(), [0]
    images = model.tensor(noise(15, bundle.architecture.size))

    weights = {weight.data_ptr() for weight in model.image.parameters()}

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            if tensor.data_ptr() not in weights:
                held.add(self)
                distinct = {saved.tensor.data_ptr(): saved.tensor.nbytes for saved in held}
                most[0] = max(most[0], sum(distinct.values()))

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        learner.step(Batch(inputs=images, labels=rows // 4, cameras=rows % 2))
    trained = [p for group in learner._optimiser.param_groups for p in group["params"]]
    return torch.cat([p.grad.flatten() for p in trained]).cpu(), most[0]


@pytest.mark.parametrize("method", ["fedbprompt", "pep-fedpt", "fedvpt-deep", "pfeddc"])
def test_low_memory_gives_the_same_gradient_and_saves_less(bundle, class_bundle, method):
    bundle = bundle if method == "fedbprompt" else class_bundle(method)
    usual, usual_bytes = step_once(bundle, precision="fp32")
    lean, lean_bytes = step_once(bundle, precision="fp32", low_memory=True)
    assert (lean - usual).norm() < 1e-4 * usual.norm()
    assert lean_bytes < usual_bytes * (0.8 if method == "pfeddc" else 1 / 3)  # its text tower stays


@pytest.mark.parametrize("processor", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("low_memory", [False, True])
def test_bf16_gives_nearly_the_same_gradient(class_bundle, processor, low_memory):
    # FedBPrompt's network, under a loss that does not magnify the rounding between like features.
    bundle = class_bundle("fedvpt-deep")
    exact, _ = step_once(bundle, precision="fp32")
    mixed, _ = step_once(bundle, processor, precision="bf16", low_memory=low_memory)
    assert mixed.dtype == torch.float32
    assert 1e-4 < (mixed - exact).norm() / exact.norm() < 0.03


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [({"avx2", "avx512f"}, torch.float32), ({"avx512_bf16"}, torch.bfloat16)],
)
def test_auto_takes_bf16_only_where_the_cpu_has_it(bundle, monkeypatch, flags, dtype):
    monkeypatch.setattr(towers, "cpu_flags", lambda: flags)
    model = Towers.load(bundle, None, "cpu", Resources())
    assert model.image.blocks[0].mlp_in.weight.dtype == dtype


@pytest.mark.skipif(sys.platform != "linux", reason="threads have priorities on Linux only")
def test_tuning_gives_way_and_other_threads_keep_their_priority():
    before = os.nice(0)
    niceness = queue.SimpleQueue()
    job = TuningJob(
        local=LocalState(),
        store=print,
        make_tuner=lambda: niceness.put(os.nice(0)),
        on_done=print,
        supervisor=Supervisor(),
    )
    assert niceness.get(timeout=60) == min(before + 15, 19)
    job.close()
    with ThreadPoolExecutor(1) as other:
        assert os.nice(0) == other.submit(os.nice, 0).result() == before


@pytest.mark.parametrize(
    ("asked", "has_bf16", "used", "is_warned"),
    [
        ("auto", False, "fp32", False),
        ("auto", True, "bf16", False),
        ("bf16", True, "bf16", False),
        ("bf16", False, "bf16", True),
    ],
)
def test_bf16_is_emulated_only_on_request_and_with_a_warning(
    monkeypatch, caplog, asked, has_bf16, used, is_warned
):
    monkeypatch.setattr(towers, "has_bf16", lambda processor: has_bf16)
    assert towers.choose_processor("cpu", Resources(precision=asked)) == ("cpu", used)
    assert ("has no bf16" in caplog.text) == is_warned
