"""`auto` times the CPU's engines, on a clock that each engine moves by its own amount."""

from types import SimpleNamespace

import pytest

from fedprompt.core.errors import is_installed
from fedprompt.edge_runtime import Embedder
from fedprompt.engines import fastest
from fedprompt.engines.onnx_runtime import CpuEngine
from fedprompt.engines.openvino import OpenVinoEngine

pytestmark = pytest.mark.skipif(not is_installed("openvino"), reason="needs openvino")


@pytest.fixture
def costs(monkeypatch):
    """What a call to each engine takes."""
    seconds, now = {CpuEngine: 1.0, OpenVinoEngine: 1.0}, [0.0]
    monkeypatch.setattr("fedprompt.engines.base._LARGE_BYTES", 0)
    monkeypatch.setattr(fastest, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    for kind in seconds:

        def run_all(engine, inputs, run=kind.run_all):
            now[0] += seconds[type(engine)]
            return run(engine, inputs)

        monkeypatch.setattr(kind, "run_all", run_all)
    return seconds


@pytest.mark.parametrize(
    ("openvino_s", "chosen"), [(0.5, "OpenVINO"), (1.1, "OpenVINO"), (1.3, "ONNX Runtime")]
)
def test_openvino_gives_way_where_it_is_clearly_slower(bundle, costs, openvino_s, chosen):
    costs[OpenVinoEngine] = openvino_s
    assert Embedder(bundle).engine.startswith(chosen)


def test_the_verdict_is_kept_for_the_same_graph_and_threads(bundle, costs):
    costs[OpenVinoEngine] = 2
    assert "openvino: slower on this processor" in Embedder(bundle, threads=1).engine
    assert Embedder(bundle, engine="openvino", threads=1).engine.startswith("OpenVINO")
    costs[OpenVinoEngine] = 0.5
    assert Embedder(bundle, threads=1).engine.startswith("ONNX Runtime")
    assert Embedder(bundle, threads=2).engine.startswith("OpenVINO")


def test_a_cache_that_cannot_be_written_changes_nothing(bundle, costs, tmp_path):
    (tmp_path / "cache").write_text("a file")
    costs[OpenVinoEngine] = 2
    assert Embedder(bundle).engine.startswith("ONNX Runtime")
