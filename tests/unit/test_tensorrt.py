"""Building, caching and refusing TensorRT engines, on a stand-in."""

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime import Classifier, Embedder
from fedprompt.engines.base import MAX_BATCH, USUAL_BATCH
from tests.support.fake_gpu import cudart, tensorrt
from tests.support.fake_gpu.install import install_tensorrt
from tests.support.tiny import loud_prompts, noise

VIEWS = 2  # one for the prompts and one for the images, each with a plan of its own


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    install_tensorrt(monkeypatch)


def builds_to_open(bundle):
    before = tensorrt.state.builds
    assert Embedder(bundle).engine.startswith("TensorRT")
    return tensorrt.state.builds - before


def test_an_engine_is_built_once_for_each_graph_release_and_gpu(bundle, bundle_in, monkeypatch):
    assert [builds_to_open(bundle), builds_to_open(bundle)] == [VIEWS, 0]
    assert builds_to_open(bundle_in("fp16")) == VIEWS
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt, "__version__", "11.4.0")
        assert builds_to_open(bundle) == VIEWS
    assert builds_to_open(bundle) == 0
    cudart.state.gpu = b"Thor"
    assert builds_to_open(bundle) == VIEWS


def test_a_plan_that_is_damaged_or_will_not_load_is_built_again(bundle, tmp_path):
    builds_to_open(bundle)
    plan = min((tmp_path / "cache").glob("*.plan"))
    plan.write_bytes(plan.read_bytes()[:-5])
    assert [builds_to_open(bundle), builds_to_open(bundle)] == [1, 0]
    tensorrt.state.fails = "load once"
    assert builds_to_open(bundle) == 1


def test_the_plans_that_were_unused_for_longest_are_removed(bundle, tmp_path, monkeypatch):
    builds_to_open(bundle)
    (tmp_path / "cache" / "mine.plan").touch()
    monkeypatch.setattr("time.time", lambda: 60.0)  # a board that has lost the time
    for release in range(8):
        with monkeypatch.context() as patch:
            patch.setattr(tensorrt, "__version__", f"11.{release}.0")
            assert builds_to_open(bundle) == VIEWS
        assert builds_to_open(bundle) == 0
    assert len(list((tmp_path / "cache").glob("*.plan"))) == 6 + 1
    assert len(list((tmp_path / "cache").glob("*.lock"))) <= 6


def test_a_cache_that_cannot_be_written_does_not_stop_serving(bundle, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert builds_to_open(bundle) == VIEWS
    assert "FEDPROMPT_CACHE" in caplog.text


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("start", "start CUDA"),
        ("parse", "parse .*view-prompts.onnx .an unknown operator"),
        ("profile", "take the optimisation profile"),
        ("build", "build an engine"),
        ("context", "make an execution context"),
        ("run", "run"),
    ],
)
def test_a_failure_is_an_error_by_name_and_a_warning_for_auto(bundle, caplog, step, message):
    tensorrt.state.fails = step
    with pytest.raises(FedPromptError, match=f"TensorRT 10.3.0.* cannot {message}"):
        Embedder(bundle, engine="tensorrt")
    assert "(tensorrt: it failed" in Embedder(bundle).engine
    assert "Trying the next engine" in caplog.text


@pytest.mark.parametrize("batch", [1, MAX_BATCH])
def test_an_engine_that_is_wrong_at_one_batch_size_is_refused(bundle, batch):
    tensorrt.state.wrong_at_batch = batch
    with pytest.raises(FedPromptError, match=r"on Orin, sm_87, .* from .*\.plan is refused"):
        Embedder(bundle, engine="tensorrt")


def test_no_gpu_and_an_old_release_are_named(bundle, monkeypatch):
    cudart.state.gpu = None
    with pytest.raises(FedPromptError, match=r"no GPU answers.*cudaErrorNoDevice"):
        Embedder(bundle, engine="tensorrt")
    monkeypatch.setattr(tensorrt, "__version__", "8.6.2")
    with pytest.raises(FedPromptError, match=r"8\.6\.2 is too old"):
        Embedder(bundle, engine="tensorrt")


def assert_serves_rightly(embedder, bundle):
    prompts = loud_prompts(bundle)
    images = noise(USUAL_BATCH + 1)
    expected = Embedder(bundle, prompts, engine="cpu")(images)
    embedder.load_prompts(prompts)
    for count in (3, USUAL_BATCH + 1, 1, USUAL_BATCH):
        np.testing.assert_allclose(embedder(images[-count:]), expected[-count:], atol=1e-4)


def test_small_batches_are_replayed_and_copies_are_pinned(bundle):
    embedder = Embedder(bundle, batch_size=MAX_BATCH)
    assert "with CUDA graphs up to batch 8" in embedder.engine
    cudart.state.launches = 0
    assert_serves_rightly(embedder, bundle)
    assert (cudart.state.launches, cudart.state.pageable_copies) == (3 + 1, 0)  # and the prompts


@pytest.mark.parametrize(
    ("library", "fault", "cause"),
    [
        (tensorrt, "more contexts", "make an execution context"),
        (tensorrt, "captured run", "TensorRT 10.3.0"),
        (cudart, "capture", "cudaErrorStreamCaptureInvalidated"),
        (cudart, "instantiate", "cudaErrorMemoryAllocation"),
        (cudart, "launch", "cudaErrorLaunchFailure"),
        (cudart, "empty capture", "batch 1 differs"),
    ],
)
def test_it_serves_without_cuda_graphs_that_fail(bundle, caplog, library, fault, cause):
    library.state.fails = fault
    embedder = Embedder(bundle, engine="tensorrt", batch_size=MAX_BATCH)
    assert "without CUDA graphs (they failed)" in embedder.engine
    assert cause in caplog.text
    assert_serves_rightly(embedder, bundle)


def test_it_serves_without_pinned_memory_and_with_cuda_graphs_turned_off(bundle, monkeypatch):
    cudart.state.fails = "pin"
    monkeypatch.setenv("FEDPROMPT_CUDA_GRAPHS", "0")
    assert_serves_rightly(Embedder(bundle, engine="tensorrt"), bundle)
    assert cudart.state.pageable_copies and not cudart.state.launches


def test_tensorrt_for_rtx_serves_where_tensorrt_is_absent(bundle, monkeypatch):
    install_tensorrt(monkeypatch, "tensorrt_rtx")
    monkeypatch.setattr(tensorrt, "__version__", "1.7.1")
    with pytest.raises(FedPromptError, match=r"does not support the Orin, sm_87\. Install the"):
        Embedder(bundle, engine="tensorrt")
    cudart.state.gpu, cudart.state.minor = b"L4", 9
    embedder = Embedder(bundle, engine="tensorrt")
    assert embedder.engine.startswith("TensorRT for RTX 1.7.1 on L4, sm_89, without CUDA graphs")
    assert_serves_rightly(embedder, bundle)


def test_a_failed_call_leaves_no_wrong_prompts_on_the_gpu(bundle):
    old, new = loud_prompts(bundle, 1), loud_prompts(bundle, 2)
    embedder, images = Embedder(bundle, old, batch_size=1), noise(2)
    expected = embedder(images)

    def fail_with_new_prompts_in_between():
        yield images[0]
        embedder.load_prompts(new)
        cudart.state.fails = "launch"
        with pytest.raises(FedPromptError, match="cudaErrorLaunchFailure"):
            embedder(images)
        cudart.state.fails = None
        yield images[1]

    assert np.array_equal(embedder(fail_with_new_prompts_in_between()), expected)


def test_gpu_memory_goes_with_the_engine(bundle):
    embedder = Embedder(bundle)
    assert cudart.state.memory and cudart.state.pinned
    del embedder
    assert not cudart.state.memory and not cudart.state.pinned


@pytest.mark.parametrize("method", ["pep-fedpt", "gpr-niam", "pfeddc", "fedotp"])
def test_the_methods_that_classify_run_on_it(class_bundle, method):
    bundle = class_bundle(method)
    gpu, cpu = (Classifier(bundle, loud_prompts(bundle), engine=e) for e in ("tensorrt", "cpu"))
    np.testing.assert_allclose(gpu.probabilities(noise(3)), cpu.probabilities(noise(3)), atol=1e-5)


def test_export_builds_the_engine_that_a_device_then_finds(command, model_folder):
    command("fedprompt export --tensorrt --precision FP16 --backbone", model_folder)
    assert (tensorrt.state.builds, builds_to_open("bundle")) == (VIEWS, 0)


def test_export_stops_at_once_if_tensorrt_could_not_take_its_result(command):
    line = "fedprompt export --tensorrt --backbone never-loaded --out new"
    cudart.state.gpu = None
    message = command(line, status=1)
    assert "no GPU answers" in message and "leave out --tensorrt" in message
