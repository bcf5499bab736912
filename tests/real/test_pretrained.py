import pytest
import timm
import transformers

from fedprompt.core.bundle import FIRST_PROMPTS, GRAPH, Bundle
from fedprompt.core.mqtt.chunks import split
from fedprompt.core.prompts import Prompts, Update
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


def test_an_update_is_at_most_six_thousandths_of_vit_base(programs, tmp_path):
    options = ["--backbone", "google/vit-base-patch16-224", "--size", "256x128"]
    programs.run("fedprompt", "export", *options, timeout_s=300)
    bundle = Bundle.open(tmp_path / "bundle")
    first = Prompts.load(bundle.folder / FIRST_PROMPTS, bundle)
    update = Update.create(first, first.tensors, sender="a", samples=1)
    assert sum(map(len, split(update.encode()))) <= 0.006 * bundle.manifest.files[GRAPH].size
