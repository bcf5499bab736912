import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.core.files import sha256_of
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Embedder
from fedprompt.export import export_bundle, writer
from fedprompt.formats.bundle import CONTENTS, GRAPH, MANIFEST, WEIGHTS, Bundle
from fedprompt.formats.views import IMAGES_VIEW, PROMPTS_VIEW, VIEW_INDEX
from fedprompt.methods import method_of, options_of
from fedprompt.methods.fedbprompt.neck import neck_of
from tests.support.tiny import TINY, loud_prompts, noise, tiny_backbone, tiny_bundle


def shape_of(value):
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def test_prompts_and_mask_are_inputs_and_the_batch_is_free(bundle):
    model = onnx.load(bundle.folder / GRAPH)
    assert {value.name: shape_of(value) for value in model.graph.input} == {
        "images": ["batch", 32, 16, 3],
        "prompts": [3, 50, 32],
        "attention_mask": [1, 9, 59],
    }
    assert [shape_of(value) for value in model.graph.output] == [["batch", 32]]
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)


def test_the_graph_stores_each_weight_once(bundle):
    stored = onnx.load(bundle.folder / GRAPH).graph.initializer
    weights = sum(tensor.numel() for tensor in tiny_backbone().weights.values())
    assert sum(np.prod(tensor.dims) for tensor in stored) <= weights


@pytest.mark.parametrize("mask", ["symmetric", "official", "none"])
def test_one_export_serves_every_mask(bundle, mask):
    prompts, images = loud_prompts(bundle, mask=mask), noise(5)
    options = options_of(bundle, prompts)
    inputs = method_of(bundle).engine_inputs(bundle.spec, options, prompts.tensors, {})
    inputs = map(torch.tensor, inputs.values())
    features = tiny_backbone().build()(torch.tensor(images), *inputs).numpy()
    expected = unit(neck_of(prompts.tensors)(features))
    np.testing.assert_allclose(Embedder(bundle, prompts)(images), expected, atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": "quick_gelu", "input_norm": True, "projection": 12},
        {"activation": "gelu_tanh", "prefix_tokens": 0, "pooling": "mean_then_norm"},
    ],
)
def test_without_prompts_a_bundle_gives_the_backbones_own_output(tmp_path, changes):
    backbone, images = tiny_backbone(**changes), noise(2, (40, 24))
    bundle = export_bundle(backbone, tmp_path, size=(40, 24), stride=6, options={"neck": 4})
    expected = torch.nn.functional.normalize(backbone.build((40, 24), 6)(torch.tensor(images)))
    np.testing.assert_allclose(Embedder(bundle)(images), expected, atol=1e-5)


@pytest.mark.parametrize("baked", ["prompts", "mask"])
def test_a_graph_that_ignores_an_input_is_refused(tmp_path, bundle_copy, monkeypatch, baked):
    class Deaf(torch.nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, images, prompts, mask):
            if baked == "prompts":
                return self.network(images, prompts * 0, mask)
            return self.network(images, prompts, mask * 0)

    write = writer.write_graph
    monkeypatch.setattr(
        writer,
        "write_graph",
        lambda graph, *rest: write(replace(graph, network=Deaf(graph.network)), *rest),
    )
    before = {path.name: sha256_of(path) for path in bundle_copy.iterdir()}
    for out in (tmp_path / "new", bundle_copy):
        with pytest.raises(FedPromptError, match="disagrees with torch"):
            tiny_bundle(out, seed=5)
    assert not (tmp_path / "new").exists()
    assert {path.name: sha256_of(path) for path in bundle_copy.iterdir()} == before


def test_weights_that_are_not_finite_are_refused(tmp_path):
    backbone = tiny_backbone()
    backbone.weights["norm.bias"][0] = torch.nan
    with pytest.raises(FedPromptError, match="finite"):
        export_bundle(backbone, tmp_path)


def test_the_fingerprint_covers_weights_and_geometry_but_not_the_mask(
    bundle, other_bundle, tmp_path
):
    def fingerprint(**options):
        return tiny_bundle(tmp_path, **options).manifest.fingerprint

    ours = bundle.manifest.fingerprint
    assert fingerprint(name="renamed", options={"mask": "none"}) == ours
    others = {fingerprint(stride=4), fingerprint(options={"holistic": 1})}
    assert len({ours, other_bundle.manifest.fingerprint, *others}) == 4


def test_export_keeps_a_users_files(tmp_path):
    (tmp_path / GRAPH).write_text("mine")
    with pytest.raises(FedPromptError, match="would be overwritten"):
        tiny_bundle(tmp_path)
    (tmp_path / GRAPH).rename(tmp_path / "notes.txt")
    tiny_bundle(tmp_path)
    written = {MANIFEST, *CONTENTS, PROMPTS_VIEW, IMAGES_VIEW, VIEW_INDEX}
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", *written}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (4, 4)}, "8-pixel patches"),
        ({"stride": TINY.patch + 1}, "stride from 1 to 8"),
        ({"size": (1024, 1024)}, "tokens"),
        ({"method": "fedprompt"}, "Did you mean 'fedbprompt'"),
        ({"options": {"masks": "none"}}, "Did you mean 'mask'"),
        ({"options": {"holistic": 999}}, "1 to 512"),
    ],
)
def test_bad_settings_are_explained(tmp_path, options, message):
    with pytest.raises(FedPromptError, match=message):
        tiny_bundle(tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "has .* bytes"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
    ],
)
@pytest.mark.parametrize("name", CONTENTS)
def test_a_damaged_file_is_named(bundle_copy, name, damage, message):
    (bundle_copy / name).write_bytes(damage((bundle_copy / name).read_bytes()))
    with pytest.raises(FedPromptError, match=f"{name} is damaged.*{message}.*export"):
        Bundle.open(bundle_copy).check_present_files()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fields: fields["identity"]["architecture"].update(size=[64, 16]), "was changed"),
        (lambda fields: fields["files"].pop(GRAPH), "was changed"),
        (lambda fields: fields.pop("identity"), "'identity'"),
        (lambda fields: fields.update(format_version=2, new=1), "Upgrade fedprompt"),
    ],
)
def test_an_edited_manifest_is_refused(bundle_copy, edit, message):
    fields = json.loads((bundle_copy / MANIFEST).read_text())
    edit(fields)
    (bundle_copy / MANIFEST).write_text(json.dumps(fields))
    with pytest.raises(FedPromptError, match=message):
        Bundle.open(bundle_copy)


def test_a_manifest_saved_on_windows_and_a_bundle_without_weights_still_serve(bundle, bundle_copy):
    text = (bundle_copy / MANIFEST).read_text()
    (bundle_copy / MANIFEST).write_text(text, "utf-8-sig", newline="\r\n")
    (bundle_copy / WEIGHTS).unlink()
    assert np.array_equal(Embedder(bundle_copy)(noise(1)), Embedder(bundle)(noise(1)))
