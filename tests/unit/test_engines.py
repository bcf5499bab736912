"""What every engine must do. The GPU's run on stand-ins, and again for real where there is one."""

import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from fedprompt import FedPromptError
from fedprompt.core.errors import is_installed
from fedprompt.core.machine import run_in_background
from fedprompt.edge_runtime import Embedder
from fedprompt.engines import openvino
from fedprompt.engines.base import MAX_BATCH, NotHereError
from fedprompt.engines.graphs import ProjectingEngine
from tests.support.fake_gpu import cudart
from tests.support.fake_gpu.install import install_cuda_provider, install_tensorrt
from tests.support.tiny import loud_prompts, noise

TOLERANCES = {"fp32": 1e-4, "fp16": 5e-3, "int8": 2e-2}


@pytest.fixture(params=["cpu", "openvino", "fake cuda", "fake tensorrt", "cuda", "tensorrt"])
def engine(request, monkeypatch, bundle):
    name = request.param
    if name.startswith("fake"):
        (install_cuda_provider if "cuda" in name else install_tensorrt)(monkeypatch)
        return name.removeprefix("fake ")
    try:
        Embedder(bundle, engine=name)
    except NotHereError as error:
        pytest.skip(f"needs {name}: {error.cause}")
    return name


@pytest.fixture
def only_the_cpu(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    for module in ("tensorrt", "tensorrt_rtx", "openvino"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_batches_of_none_one_the_most_and_one_more(bundle, bundle_in, engine, precision):
    prompts, images = loud_prompts(bundle), noise(MAX_BATCH + 1)
    if precision == "int8" and engine == "cuda":
        with pytest.raises(FedPromptError, match=r"int8 is for CPUs.*--precision fp16"):
            Embedder(bundle_in(precision), engine=engine)
        return
    embedder = Embedder(bundle_in(precision), prompts, engine=engine, batch_size=1000)
    expected = Embedder(bundle, prompts, engine="cpu")(images)
    for count in (0, 1, MAX_BATCH, MAX_BATCH + 1):
        found = embedder(images[:count])
        assert (found.shape, found.dtype) == ((count, 32), np.float32)
        np.testing.assert_allclose(found, expected[:count], atol=TOLERANCES[precision])


def test_calls_on_other_prompts_can_overlap(bundle, engine):
    versions, images = [None, loud_prompts(bundle, 1), loud_prompts(bundle, 2)], noise(3)
    whole = [Embedder(bundle, prompts, engine="cpu")(images) for prompts in versions]
    embedder, seen = Embedder(bundle, engine=engine, batch_size=1), []

    def serve():
        for prompts in 10 * versions:
            embedder.load_prompts(prompts)
            found = embedder(images)
            seen.append([np.allclose(found, expected, atol=1e-4) for expected in whole])

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.sum(seen, axis=1).tolist() == 90 * [1]
    assert np.any(seen, axis=0).all()


def test_prompts_cross_to_tensorrt_once_for_each_swap(bundle, monkeypatch):
    install_tensorrt(monkeypatch)
    embedder, prompts = Embedder(bundle, engine="tensorrt"), loud_prompts(bundle)
    uploads = cudart.state.uploads
    uploads.clear()
    for _ in range(2):
        embedder.load_prompts(prompts)
        embedder(noise(20))
    assert uploads.count(2 * prompts.tensors["prompts"].nbytes) == 2  # their keys and values


@pytest.mark.parametrize(("precision", "tf32"), [("fp32", "0"), ("fp16", "1")])
def test_no_cuda_session_ever_sees_its_shapes_change(bundle_in, monkeypatch, precision, tf32):
    bundle, images = bundle_in(precision), noise(MAX_BATCH)
    expected = Embedder(bundle, engine="cpu")(images)
    sessions = install_cuda_provider(monkeypatch)
    embedder = Embedder(bundle, engine="cuda", batch_size=MAX_BATCH)
    for count in (3, 1, 17, 8, 2, MAX_BATCH):
        np.testing.assert_allclose(embedder(images[:count]), expected[:count], atol=1e-3)
    assert max(len(session.shapes) for session in sessions) == 1
    assert {session.settings["use_tf32"] for session in sessions} == {tf32}


@pytest.mark.parametrize(
    ("fault", "form"),
    [
        (None, ", with fused attention, from CUDA graphs"),
        ("switched off", ", with fused attention"),
        ("no capture", ", with fused attention"),
        ("stale replay", ", with fused attention"),
        ("wrong attention", ", from CUDA graphs"),
    ],
)
def test_cuda_takes_the_fastest_form_that_is_right(bundle_in, monkeypatch, caplog, fault, form):
    bundle, images = bundle_in("fp16"), noise(MAX_BATCH)
    prompts = loud_prompts(bundle)
    expected = Embedder(bundle, prompts, engine="cpu")(images)
    install_cuda_provider(monkeypatch, fault=fault)
    if fault == "switched off":
        monkeypatch.setenv("FEDPROMPT_CUDA_GRAPHS", "0")
    embedder = Embedder(bundle, prompts, engine="cuda", batch_size=MAX_BATCH)
    assert embedder.engine.endswith(f"on CUDA{form}")
    assert ("does not run" in caplog.text) == (fault not in (None, "switched off"))
    for count in (1, 5, MAX_BATCH):
        np.testing.assert_allclose(embedder(images[:count]), expected[:count], atol=5e-3)


def test_the_fused_view_has_one_node_for_each_blocks_attention(bundle_in):
    bundle = bundle_in("fp16")
    view = onnx.load(bundle.folder / "view-fused.onnx", load_external_data=False)
    kinds = [node.op_type for node in view.graph.node]
    assert kinds.count("MultiHeadAttention") == bundle.architecture.depth
    assert "Softmax" not in kinds


@pytest.mark.skipif(not is_installed("openvino"), reason="needs openvino")
@pytest.mark.parametrize(
    ("allows_bf16", "has_bf16", "tolerance", "is_used"),
    [
        (True, True, 0.05, True),
        (False, True, 0.05, False),
        (True, False, 0.05, False),
        (True, True, 1e-5, False),
    ],
)
def test_bf16_is_used_only_if_allowed_present_and_close(
    bundle, monkeypatch, allows_bf16, has_bf16, tolerance, is_used
):
    if has_bf16 and not openvino.has_bf16():
        pytest.skip("needs a processor with bf16")
    monkeypatch.setattr(openvino, "has_bf16", lambda: has_bf16)
    monkeypatch.setattr("fedprompt.engines._BF16_TOLERANCE", tolerance)
    monkeypatch.setattr("fedprompt.engines.base._LARGE_BYTES", 0)
    embedder, images = Embedder(bundle, engine="openvino", allows_bf16=allows_bf16), noise(3)
    error = abs(embedder(images) - Embedder(bundle, engine="cpu")(images)).max()
    assert (embedder.engine.endswith("in bf16"), error > 1e-4) == (is_used, is_used)
    assert error < 0.02


def test_a_gpus_crops_are_resized_on_other_threads_in_order(bundle, monkeypatch):
    images = noise(21, (50, 20))
    expected = Embedder(bundle, engine="cpu")(images)
    install_cuda_provider(monkeypatch)
    embedder = Embedder(bundle, engine="cuda", threads=3)

    def in_one_buffer():
        picture = Image.new("RGB", (20, 50))
        for image in images:
            picture.paste(Image.fromarray(image))
            yield picture

    np.testing.assert_allclose(embedder(in_one_buffer()), expected, atol=1e-5)
    assert any(thread.name.startswith("resizing") for thread in threading.enumerate())


def test_auto_says_what_it_chose_and_why(bundle, only_the_cpu):
    assert Embedder(bundle).engine.endswith(
        "on CPU (tensorrt: not installed; cuda: onnxruntime is the CPU build; "
        "openvino: not installed)"
    )


@pytest.mark.parametrize("name", ["tensorrt", "cuda", "openvino"])
def test_an_engine_asked_for_by_name_does_not_fall_back(bundle, only_the_cpu, name):
    with pytest.raises(FedPromptError, match=f"Cannot use the engine '{name}'.*extra"):
        Embedder(bundle, engine=name)


def test_what_cuda_prints_as_it_loads_goes_to_the_log(bundle, monkeypatch, capsys, caplog):
    install_cuda_provider(monkeypatch)
    Embedder(bundle, engine="cuda")
    assert (capsys.readouterr().out, "Failed to load" in caplog.text) == ("", True)


def test_cuda_that_fails_to_start_is_not_taken_for_cuda(bundle, monkeypatch):
    install_cuda_provider(monkeypatch, starts=False)
    with pytest.raises(FedPromptError, match="cannot start CUDA"):
        Embedder(bundle, engine="cuda")


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    "fault",
    [
        lambda run, inputs: run(inputs) * np.nan,
        lambda run, inputs: run(inputs)[::-1],
        lambda run, inputs: run(inputs)[:1],
        lambda run, inputs: run(inputs | {"images": 0 * inputs["images"] + 128}),
        lambda run, inputs: run(inputs | {"attention_mask": 0 * inputs["attention_mask"]}),
        lambda run, inputs: run(inputs | {"prompts": 0 * inputs["prompts"]}),
    ],
)
def test_a_wrong_engine_is_refused(bundle_in, monkeypatch, precision, fault):
    bundle, run = bundle_in(precision), ProjectingEngine.run
    monkeypatch.setattr(
        ProjectingEngine, "run", lambda self, inputs: fault(lambda i: run(self, i), inputs)
    )
    with pytest.raises(FedPromptError, match=r"on CPU is refused.*reference outputs"):
        Embedder(bundle, engine="cpu")


def test_a_long_list_takes_little_more_memory_than_its_output(bundle):
    embedder, image = Embedder(bundle, engine="cpu"), noise(1)[0]
    tracemalloc.start()
    vectors = embedder(image for _ in range(6000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.7 * vectors.nbytes  # numpy reserves half as much again, and does not touch it


def test_onnx_runtime_is_imported_without_its_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    program = """
import os, sys, fedprompt
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(not is_installed("openvino"), reason="needs openvino")
def test_openvino_is_imported_without_its_telemetry(bundle, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    program = "import sys, fedprompt.edge_runtime as e; e.Embedder(sys.argv[1], engine='openvino')"
    subprocess.run([sys.executable, "-c", program, bundle.folder], cwd=tmp_path, check=True)


@pytest.mark.skipif(not is_installed("openvino"), reason="needs openvino")
def test_on_openvino_a_background_thread_does_not_queue_with_serving(bundle):
    embedder = Embedder(bundle, engine="openvino")
    image = np.zeros((1, *bundle.architecture.size, 3), np.uint8)
    with ThreadPoolExecutor(1, initializer=run_in_background) as pool:
        assert pool.submit(embedder, image).result() == pytest.approx(embedder(image), abs=1e-5)
        priorities = {pool.submit(os.nice, 0).result(), os.nice(0)}
    assert embedder._engine.for_images._compiled.keys() == priorities
