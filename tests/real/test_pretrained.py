import numpy as np
import pytest
import timm
import torch
import transformers

from fedprompt.core.images import to_pixels
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import FIRST_PROMPTS, GRAPH, Bundle
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.formats.reference import load_references
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.trainer.backbones import load_backbone
from tests.support.parity import assert_same_as_timm, assert_same_output

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("name", "size", "mean", "std"),
    [
        ("google/vit-base-patch16-224", None, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
        ("facebook/dinov2-small", (168, 84), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ],
)
def test_hub_models_match_transformers(name, size, mean, std):
    library = transformers.AutoModel.from_pretrained(name).eval()
    assert_same_output(load_backbone(name).build(size), lambda x: library(x)[0][:, 0], mean, std)


def test_a_trained_timm_folder_matches_timm(real_data):
    folder = real_data("reid-base")
    library = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    assert_same_as_timm(load_backbone(str(folder)).build(), library)


def test_int8_keeps_real_embeddings_and_its_check_can_still_fail(real_data, tmp_path):
    backbone = load_backbone(str(real_data("reid-base")))
    bundle = export_bundle(backbone, tmp_path, precision="int8")
    crops = [crop.open() for crop in read_dataset(real_data("viper")).train[:16]]
    pixels = np.stack([to_pixels(crop, bundle.architecture) for crop in crops])
    exact = torch.nn.functional.normalize(backbone.build()(torch.tensor(pixels))).numpy()
    for engine in ("cpu", "auto"):
        assert (Embedder(bundle, engine=engine)(crops) * exact).sum(1).min() > 0.995
    prompted, bare = (r.at_batch(2) for r in load_references(bundle, GRAPH))
    blind, deaf = bare.features.mean(0, keepdims=True).repeat(2, 0), bare.features
    assert bare.error_of(lambda _: blind) > 2 * bare.tolerance
    assert prompted.error_of(lambda _: deaf) > 2 * prompted.tolerance


def test_the_default_bundle_finds_real_people_again_untuned(real_data, programs):
    programs.run("fedprompt", "export", timeout_s=300)
    assert (
        programs.json("fedprompt", "eval", "--data", real_data("viper"), timeout_s=300)["mAP"] > 44
    )


def test_an_update_is_at_most_six_thousandths_of_vit_base(programs, tmp_path):
    options = ["--backbone", "google/vit-base-patch16-224", "--size", "256x128"]
    programs.run("fedprompt", "export", *options, timeout_s=300)
    bundle = Bundle.open(tmp_path / "bundle")
    first = Prompts.load(bundle.folder / FIRST_PROMPTS, bundle)
    transfer = Transfer.of(Update.create(first, first.tensors, sender="a", samples=1).encode())
    on_the_wire = sum(len(transfer.chunk(index)) for index in transfer.indices)
    assert on_the_wire <= 0.006 * bundle.manifest.files[GRAPH].size
