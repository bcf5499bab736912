"""The CLIP methods' defaults on the pretrained CLIP, where random prompts do real harm."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download

from fedprompt.core.architecture import ModelSpec
from fedprompt.formats.sentences import Tokenizer
from fedprompt.methods import METHODS
from fedprompt.methods.base import Batch, Start
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.methods.classifying.clip import zero_shot_inputs
from fedprompt.methods.fedotp.learner import PatchFeatures
from fedprompt.model.text import TextTransformer
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import load_backbone
from tests.support.tiny import noise

pytestmark = pytest.mark.real

CLASSES = ("cat", "dog")


@pytest.fixture(scope="module")
def towers():
    try:
        hf_hub_download("timm/vit_base_patch16_clip_224.openai", "open_clip_model.safetensors")
    except OSError as error:
        pytest.skip(f"needs the weights of CLIP ViT-B/16: {error}")
    backbone = load_backbone("ViT-B-16:openai")
    image, text = backbone.build(), backbone.text_tower("promptfl")
    return Towers(
        ModelSpec(architecture=image.architecture, text=text.architecture, classes=CLASSES),
        image,
        TextTransformer.from_weights(text.architecture, text.weights),
        Tokenizer(text.tokenizer_json, text.architecture.context),
    )


@pytest.fixture(scope="module")
def images():
    """Synthetic: coarse blocks of colour."""
    return torch.tensor(noise(2, (4, 4)).repeat(56, 1).repeat(56, 2))


@pytest.fixture(scope="module")
def features(towers, images):
    return PatchFeatures(towers.image)(images)


@pytest.mark.parametrize("name", ["promptfl", "fedotp", "gpr-niam", "pfeddc"])
def test_the_defaults_start_at_zero_shot_and_improve_on_it(towers, images, features, name):
    method, labels = METHODS[name], torch.tensor([0, 0])
    inputs = {"pfeddc": images, "fedotp": features}.get(name, features[:, 0])
    sentences = zero_shot_inputs(towers.spec, towers.tokenizer, CLASSES)
    texts = F.normalize(towers.text(*map(torch.tensor, sentences)))
    zero_shot = towers.spec.text_tower.logit_scale * F.normalize(features[:, 0]) @ texts.T

    options = method.options_type()
    start = Start(
        tensors=method.first_tensors(towers, options, seed=0),
        local_state={PRIOR: np.ones(2, np.float32)},
        names=CLASSES,
        rng=np.random.default_rng(0),
    )
    learner = method.learner(towers, options, method.tuning_type(), start)
    with torch.no_grad():
        np.testing.assert_allclose(learner.logits(inputs), zero_shot, atol=0.5)  # of about 20
    losses = [learner.step(Batch(inputs=inputs, labels=labels)) for _ in range(3)]
    assert losses[-1] < min(losses[0], F.cross_entropy(zero_shot, labels))
