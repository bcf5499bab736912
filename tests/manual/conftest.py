"""Every file that the manual mentions. Tiny random models have the real ones' names."""

import shutil

import pytest
import torch
import transformers
from PIL import Image

from tests.manual.pages import ROOT
from tests.manual.reader import Reader
from tests.support.detectors import spot_detector
from tests.support.scenes import PEOPLE, Walk, film
from tests.support.shapes import CLASSES, draw_classes
from tests.support.tiny import reid_trunk

ANIMALS = ["cat", "dog", "fox"]


@pytest.fixture(scope="session")
def home(tmp_path_factory, model_folder, sites):
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(model_folder, home / "facebook" / "dinov2-small")
    _save_detector(home / "facebook" / "detr-resnet-50")
    spot_detector(home / "detector.onnx")  # so that none is fetched
    weights = reid_trunk((256, 128)).state_dict(prefix="base.")
    torch.save(weights | {"classifier.weight": torch.zeros(9, 128)}, home / "reid.pth")
    for name in ("crops", "Market-1501", "cuhk01", "cuhk03", "viper"):
        shutil.copytree(sites["a"], home / name)
    for name in ("photos", "new-photos"):
        draw_classes(home / name, CLASSES[:3], each=30)
        for drawn, animal in zip(CLASSES, ANIMALS, strict=False):
            (home / name / drawn).rename(home / name / animal)
    (home / "classes.txt").write_text("\n".join(ANIMALS))
    for name, person in {"a": 0, "b": 1, "ana": 2, "someone": 2}.items():
        Image.fromarray(PEOPLE[person]).save(home / f"{name}.jpg")
    walks = [Walk(n, 1 + 40 * (n // 4), lane=n % 4) for n in range(32)]  # some are held out
    film(home / "door.mp4", *walks, codec="mpeg4")
    shutil.copy(home / "door.mp4", home / "yard.mp4")
    shutil.copytree(ROOT / "examples", home / "examples")
    return home


@pytest.fixture
def reader(home, command, programs, mosquitto, tmp_path):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    reader = Reader(command, programs, mosquitto)
    with reader.cleanup:
        yield reader


def _save_detector(folder):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "embedding_size": 8}
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**sizes, out_features=["stage4"]),
        d_model=16,
        encoder_layers=1,
        decoder_layers=1,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        num_queries=20,
        id2label={0: "car", 1: "person"},
    )
    torch.manual_seed(0)
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"do_normalize": true}')
