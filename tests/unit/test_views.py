"""A bundle's views serve what its whole graph does, and it serves without them."""

import gc
import shutil
import tracemalloc

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime import Embedder
from fedprompt.engines import open_engine, open_on_cpu
from fedprompt.engines.graphs import ProjectingEngine
from fedprompt.engines.onnx_runtime import CpuEngine
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import GRAPH, Bundle
from fedprompt.formats.reference import load_references
from fedprompt.formats.views import FUSED_VIEW, IMAGES_VIEW, PROMPTS_VIEW, VIEW_FILES, VIEW_INDEX
from tests.support.fake_gpu.install import install_tensorrt
from tests.support.shapes import CLASSES
from tests.support.tiny import loud_prompts, noise, tiny_backbone


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_two_views_give_what_the_whole_graph_does(bundle_in, precision):
    bundle = bundle_in(precision)
    engine, whole = open_engine(bundle, "cpu"), open_on_cpu(bundle.folder / GRAPH)
    assert isinstance(engine, ProjectingEngine)
    inputs = load_references(bundle, GRAPH)[0].inputs
    tolerance = 2e-3 if precision == "fp16" else 1e-5  # keys and values are rounded between them
    np.testing.assert_allclose(engine.run(inputs), whole.run(inputs), atol=tolerance)


def test_prompts_are_projected_once_a_swap_even_beside_a_candidate(bundle, monkeypatch):
    embedder, projections, run = Embedder(bundle, engine="cpu"), [], CpuEngine.run_all

    def counting(engine, inputs):
        projections.append("prompts" in inputs)
        return run(engine, inputs)

    monkeypatch.setattr(CpuEngine, "run_all", counting)
    embedder.load_prompts(loud_prompts(bundle, 1))
    candidate = embedder.trying(loud_prompts(bundle, 2))
    for _ in range(3):
        embedder(noise(9))
        candidate(noise(1))
    embedder(noise(1), hidden=[np.eye(4, dtype=bool)])
    assert sum(projections) == 2


def test_projections_go_with_their_prompts(bundle):
    embedder, prompts = Embedder(bundle, engine="cpu"), loud_prompts(bundle)
    tracemalloc.start()
    for _ in range(50):
        embedder.load_prompts(prompts)
        embedder(noise(1))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * len(prompts.content)
    assert len(embedder._engine._projected) == 1


@pytest.mark.parametrize("left_out", [VIEW_INDEX, PROMPTS_VIEW, IMAGES_VIEW])
def test_a_bundle_serves_without_them(bundle, bundle_copy, left_out):
    (bundle_copy / left_out).unlink()
    found, expected = (
        Embedder(b, loud_prompts(bundle), engine="cpu") for b in (bundle_copy, bundle)
    )
    np.testing.assert_allclose(found(noise(2)), expected(noise(2)), atol=1e-5)


@pytest.mark.parametrize("engine", ["cpu", "openvino"])
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_bundle_of_links_serves(bundle, bundle_copy, tmp_path, link, engine):
    (tmp_path / "links").mkdir()
    for file in bundle_copy.iterdir():
        getattr(tmp_path / "links" / file.name, link)(file)
    found = Embedder(tmp_path / "links", engine=engine)(noise(2))
    np.testing.assert_allclose(found, Embedder(bundle, engine="cpu")(noise(2)), atol=1e-5)


@pytest.mark.parametrize("engine", ["cpu", "openvino"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_writing_over_the_graph_changes_nothing_that_is_served(
    bundle_in, tmp_path, precision, engine
):
    folder = shutil.copytree(bundle_in(precision).folder, tmp_path / "copy")
    embedder, prompts = Embedder(folder, engine=engine), loud_prompts(bundle_in(precision))
    expected = Embedder(bundle_in(precision), prompts, engine=engine)(noise(7))
    with (folder / GRAPH).open("r+b") as file:
        file.write(bytes((folder / GRAPH).stat().st_size))
    embedder.load_prompts(prompts)
    np.testing.assert_allclose(embedder(noise(7)), expected, atol=1e-5)


def test_a_damaged_view_is_named(bundle_copy):
    (bundle_copy / IMAGES_VIEW).write_bytes((bundle_copy / IMAGES_VIEW).read_bytes()[:-1])
    with pytest.raises(FedPromptError, match=r"view-images\.onnx is damaged.*Copy the bundle"):
        Embedder(bundle_copy)


def test_the_views_of_another_graph_are_not_used(bundle_in, bundle_copy):
    for name in set(VIEW_FILES) - {FUSED_VIEW}:
        shutil.copy(bundle_in("int8").folder / name, bundle_copy)
    assert not isinstance(open_engine(Bundle.open(bundle_copy), "cpu"), ProjectingEngine)


def test_an_export_removes_those_of_the_bundle_that_it_replaces(bundle_copy):
    export_bundle(tiny_backbone(), bundle_copy, method="head-only", classes=CLASSES)
    assert not [name for name in VIEW_FILES if (bundle_copy / name).exists()]


def test_an_int8_bundle_without_its_signed_view_stays_on_the_cpu(bundle_in, tmp_path, monkeypatch):
    install_tensorrt(monkeypatch)
    folder = shutil.copytree(bundle_in("int8").folder, tmp_path / "copy")
    (folder / VIEW_INDEX).unlink()
    assert "on CPU (tensorrt: this int8 bundle is for CPUs" in Embedder(folder).engine
