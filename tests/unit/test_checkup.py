"""`fedprompt doctor --full`, which must pass on a sound machine and find each fault of another."""

import json
import subprocess
import sys

import pytest
import torch

from fedprompt.diagnostics.bench import subject
from fedprompt.diagnostics.checkup import serving
from fedprompt.diagnostics.checkup.models import Baseline
from fedprompt.diagnostics.checkup.results import attempt
from fedprompt.diagnostics.checkup.serving import EngineCheck
from fedprompt.diagnostics.checkup.tuning import check_tuning
from fedprompt.edge_runtime.inference.runner import Runner
from fedprompt.engines import doctor
from fedprompt.engines.tensorrt.engine import TensorRtEngine
from fedprompt.formats.bundle import WEIGHTS
from fedprompt.model import towers
from tests.support.detectors import spot_detector
from tests.support.fake_gpu import cudart, tensorrt
from tests.support.fake_gpu.install import install_tensorrt
from tests.support.fake_gpu.recorder import install_recorder
from tests.support.tiny import TINY


@pytest.fixture(autouse=True)
def _quick_and_alike_everywhere(monkeypatch):
    monkeypatch.setattr(doctor, "find_problems", lambda facts: [])
    monkeypatch.setattr(serving, "_TIMED_S", 0)
    monkeypatch.setitem(sys.modules, "openvino", None)


def checks_of(output):
    return {check["check"]: check for check in json.loads(output)["checks"]}


def on(engine, bundle, folder):
    return EngineCheck(bundle, Baseline(bundle, folder), engine, threads=1)


def test_it_proves_each_engine_tuning_and_a_detector(command, monkeypatch, tmp_path):
    install_tensorrt(monkeypatch)
    install_recorder(monkeypatch)
    spot_detector(tmp_path / "d.onnx")
    checks = checks_of(command("fedprompt doctor --full --bundle bundle --detector d.onnx --json"))
    for engine in ("tensorrt", "cpu"):
        assert "none of them mixed" in checks[f"fp32, {engine}, swaps"]["detail"]
        assert "x a prompt-free engine" in checks[f"fp32, {engine}, batch 8"]["detail"]
        assert checks[f"d.onnx, {engine}"]["verdict"] == "passed"
    assert "with CUDA graphs" in checks["fp32, tensorrt, tuning beside it"]["detail"]
    assert checks["fp32, openvino"]["verdict"] == "skipped"


def test_failures_and_warnings_are_reported_and_stop_nothing(command, monkeypatch, tmp_path):
    install_tensorrt(monkeypatch)
    tensorrt.state.wrong_at_batch = 1
    cudart.state.fails = "capture"
    (tmp_path / "bundle" / WEIGHTS).unlink()
    spot_detector(tmp_path / "d.onnx")
    with (tmp_path / "report").open("w") as report, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", report)
        command("fedprompt doctor --full --bundle bundle --detector d.onnx", status=1)
    report = (tmp_path / "report").read_text()
    for line in (
        "FAILED   fp32, tensorrt: TensorRT 10.3.0",
        "passed   fp32, cpu, swaps",
        f"skipped  fp32, cpu, tuning beside it: it needs the bundle's {WEIGHTS}",
        "FAILED   d.onnx, tensorrt: It gave way to ONNX Runtime",
        "Warning: Serving without CUDA graphs: CUDA reports cudaErrorStreamCaptureInvalidated",
        "Problem: The check 'fp32, tensorrt' fails.",
    ):
        assert line in report


def test_flags_that_cannot_work_stop_it_at_once(command, monkeypatch):
    assert "only by --full" in command("fedprompt doctor --detector d.onnx", status=1)
    assert "no detector at" in command("fedprompt doctor --full --detector d.onnx", status=1)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "needs onnx. Give --bundle" in command("fedprompt doctor --full", status=1)


def test_a_swap_that_reaches_half_of_a_call_is_found(bundle, monkeypatch, tmp_path):
    check = on("cpu", bundle, tmp_path)
    run = Runner._run
    first = check.runner._live
    other = check.runner.trying(serving._shaken(check.first, bundle))._live

    def mixed(self, images, live):
        yield from run(self, images[:-1], first if self is check.runner else live)
        yield from run(self, images[-1:], other if self is check.runner else live)

    monkeypatch.setattr(Runner, "_run", mixed)
    assert "belong to none of the prompts" in attempt("swaps", check.swaps).detail


def test_prompts_that_never_reach_the_gpu_are_found(bundle, monkeypatch, tmp_path):
    install_tensorrt(monkeypatch)
    check = on("tensorrt", bundle, tmp_path)
    run, first = TensorRtEngine.run_all, {}

    def stale(engine, inputs):
        kept = {name: first.setdefault(name, array) for name, array in inputs.items()}
        return run(engine, inputs | {name: kept[name] for name in kept.keys() - {"images"}})

    monkeypatch.setattr(TensorRtEngine, "run_all", stale)
    assert "change nothing" in attempt("swaps", check.swaps).detail


def test_tuning_in_bf16_is_held_to_fp32(bundle, monkeypatch, tmp_path):
    monkeypatch.setattr(towers, "has_bf16", lambda processor: True)
    check = on("cpu", bundle, tmp_path)
    assert "in bf16" in check_tuning(check, tmp_path / "crops", 1)

    def narrow_wrongly(model, dtype):
        for block in model.blocks:
            block.attention.value.weight.copy_(torch.flip(block.attention.value.weight, [1]))

    monkeypatch.setattr(towers, "narrow", narrow_wrongly)
    assert "differs" in attempt("", lambda: check_tuning(check, tmp_path / "crops", 1)).detail


@pytest.mark.real
def test_without_a_bundle_it_exports_its_own(command, monkeypatch):
    monkeypatch.setitem(subject.STANDARD, "small", TINY)
    checks = checks_of(command("fedprompt doctor --full --json"))
    passed = [name for name, check in checks.items() if check["verdict"] == "passed"]
    assert len([name for name in passed if name.endswith("cpu, swaps")]) == 2
    assert len([name for name in passed if name.endswith("tuning beside it")]) == 1


@pytest.mark.real
@pytest.mark.parametrize("method", ["pep-fedpt", "gpr-niam", "pfeddc"])
def test_a_bundle_that_classifies(class_bundle, method, tmp_path):
    check = on("cpu", class_bundle(method), tmp_path / "baseline")
    assert "none of them mixed" in check.swaps()
    assert "x a prompt-free engine" in check.speed(1)
    assert "4 steps" in check_tuning(check, tmp_path / "crops", 1)


@pytest.mark.real
def test_its_export_needs_none_of_the_libraries_that_load_backbones():
    program = """
import sys
sys.modules |= dict.fromkeys(["timm", "open_clip", "huggingface_hub", "torchvision", "tokenizers"])
import fedprompt.diagnostics.bench.subject, fedprompt.diagnostics.checkup.tuning
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
