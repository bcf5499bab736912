import json
import sys

import pytest

from fedprompt.engines import doctor
from fedprompt.engines.doctor import Facts, find_problems
from tests.support.fake_gpu import tensorrt
from tests.support.fake_gpu.install import install_tensorrt

ON_A_JETSON = {"numpy": "1.26.4", "tensorrt": "10.3.0", "cuda-bindings": "12.9.0"}
CPU = {"numpy": "2.1.0", "onnxruntime": "1.23.0"}


def jetson(versions=ON_A_JETSON, jetpack=6, **facts):
    return Facts(jetpack=jetpack, has_gpu=True, versions=versions, **facts)


@pytest.mark.parametrize(
    ("facts", "remedies"),
    [
        (Facts(versions=CPU, torch_sees_gpu=False), []),
        (jetson(torch_sees_gpu=True), []),
        (jetson(ON_A_JETSON | {"numpy": "2.1.0"}, jetpack=7), []),
        (jetson(ON_A_JETSON | {"numpy": "2.1.0"}), ["numpy<2"]),
        (jetson(ON_A_JETSON | {"tensorrt": "8.6.2"}), ["JetPack 6.1"]),
        (jetson({"tensorrt": "10.3.0"}), ["cuda-bindings=="]),
        (jetson(CPU), ["numpy<2", "--system-site-packages"]),
        (jetson(torch_sees_gpu=False), ["NVIDIA's build"]),
        (Facts(versions=CPU | {"onnxruntime-gpu": "1.23.0"}), ["pip uninstall"]),
        (Facts(versions=CPU, has_gpu=True), [".[tensorrt]"]),
        (Facts(versions=CPU, has_gpu=True, driver_cuda=12), [".[tensorrt-cu12]"]),
        (Facts(versions={"tensorrt-rtx": "1.7.1", "cuda-bindings": "13.0.0"}, has_gpu=True), []),
        (jetson(driver_cuda=12, built_for_cuda={"cuda-bindings": 13}), [".[tensorrt-cu12]"]),
        (jetson(driver_cuda=12, built_for_cuda={"onnxruntime-gpu": 13}), [".[gpu-cu12]"]),
        (jetson(driver_cuda=13, built_for_cuda={"cuda-bindings": 12}), []),
        (jetson(forbidden_devices=["/dev/dri/renderD128"]), ["video,render"]),
        (Facts(), [".[cpu]"]),
    ],
)
def test_each_trap_has_its_remedy(facts, remedies):
    problems = list(find_problems(facts))
    assert len(problems) == len(remedies)
    assert all(part in problem.remedy for part, problem in zip(remedies, problems, strict=True))


def test_it_recognises_a_jetson_and_a_library_that_fails(command, monkeypatch, tmp_path):
    (tmp_path / "release").write_text("# R36 (release), REVISION: 4.3, GCID: 38968081")
    (tmp_path / "tensorrt.py").write_text("raise OSError('libnvinfer.so.10 is missing')")
    monkeypatch.setattr(doctor, "_TEGRA_RELEASE", tmp_path / "release")
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    facts = doctor.gather_facts()
    assert (facts.jetpack, facts.has_gpu) == (6, True)
    assert "libnvinfer.so.10 is missing" in next(find_problems(facts)).cause


def test_it_tries_a_bundle_on_every_engine(command, monkeypatch):
    monkeypatch.setattr(doctor, "find_problems", lambda facts: [])  # whatever this machine has
    install_tensorrt(monkeypatch)
    engines = json.loads(command("fedprompt doctor --bundle bundle --json"))["engines"]
    assert engines["cpu"].startswith("right, with ONNX Runtime")
    assert engines["tensorrt"].startswith("right, with TensorRT")
    assert "No problem found" in command("fedprompt doctor")
    tensorrt.state.wrong_at_batch = 1
    command("fedprompt doctor --bundle bundle", status=1)
