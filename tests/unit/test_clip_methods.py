"""CLIP's text side against open_clip, then what defines pFedDC and the baselines."""

from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch

from fedprompt import FedPromptError
from fedprompt.broker.storage.store import first_prompts
from fedprompt.edge_runtime import Classifier
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import Prompts
from fedprompt.formats.sentences import Tokenizer
from fedprompt.methods import method_of, options_for, options_of
from fedprompt.methods.base import Batch
from fedprompt.methods.fedotp.transport import OtpOptions, transport_plan
from fedprompt.methods.pfeddc.fusion import DualOptions, fused
from fedprompt.model.towers import Towers
from fedprompt.trainer.backbones import load_backbone
from tests.support.shapes import CLASSES
from tests.support.tiny import TINY_CLIP, noise, save_open_clip, tiny_backbone
from tests.support.torch_path import learner_for


@pytest.mark.parametrize(
    "text",
    [
        "a photo of a Golden  Retriever.",
        "737-800, F/A-18",
        "crème brûlée",
        "犬",
        "hen\u2019s egg 🥚",
    ],
)
def test_the_tokenizer_matches_open_clips(class_bundle, text):
    (ours,) = Tokenizer.of(class_bundle("promptfl")).sentences([text], prompts=0)
    (theirs,) = open_clip.tokenize([text]).tolist()
    assert ours.tolist() == theirs[: theirs.index(max(theirs)) + 1]


def test_a_name_that_spells_a_special_token_stays_text(class_bundle):
    (ids,) = Tokenizer.of(class_bundle("promptfl")).sentences(["<end_of_text> {0}"], prompts=0)
    assert (ids == ids.max()).sum() == 1


@pytest.mark.parametrize("method", ["gpr-niam", "pfeddc", "fedotp"])
def test_without_prompts_a_bundle_is_open_clips_zero_shot_classifier(
    class_bundle, clip_folder, method
):
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{clip_folder}")
    images = [open_clip.transform.F.to_pil_image(pixels) for pixels in noise(3, (32, 48))]
    texts = open_clip.tokenize([f"a photo of a {name.replace('_', ' ')}." for name in CLASSES])
    with torch.no_grad():
        logits, _ = model.eval().get_logits(torch.stack([preprocess(i) for i in images]), texts)
    found = Classifier(class_bundle(method)).probabilities(images)
    np.testing.assert_allclose(found, logits.softmax(1), atol=1e-3)


def test_what_cannot_be_exported_for_text_is_explained(clip_folder, tmp_path):
    def export(backbone, classes=CLASSES):
        export_bundle(backbone, tmp_path / "out", method="gpr-niam", classes=classes)

    with pytest.raises(FedPromptError, match="needs both towers of a CLIP model"):
        export(tiny_backbone())
    with pytest.raises(FedPromptError, match="Give --classes"):
        export(tiny_backbone(), classes=[])
    with pytest.raises(FedPromptError, match="text tower reads 77"):
        export(load_backbone(str(clip_folder)), classes=["cat", "x " * 70])
    text = TINY_CLIP["text_cfg"] | {"no_causal_mask": True}
    save_open_clip(tmp_path / "odd", TINY_CLIP | {"text_cfg": text})
    with pytest.raises(FedPromptError, match="off the library's"):
        export(load_backbone(str(tmp_path / "odd")))


def test_the_fingerprint_covers_the_order_of_classes(class_bundle, clip_folder, tmp_path):
    backbone = load_backbone(str(clip_folder))
    other = export_bundle(backbone, tmp_path, method="promptfl", classes=CLASSES[::-1])
    assert other.manifest.fingerprint != class_bundle("promptfl").manifest.fingerprint


def test_fusion_by_hand():
    name, eye = "text_prompts", np.eye(2)
    local = {f"{part}.{name}": eye for part in ("query", "key", "value")} | {
        f"local.{name}": 2 * eye
    }
    expected = [[2.888, 0.112], [0.112, 2.888]]
    np.testing.assert_allclose(fused(name, DualOptions(), {name: eye}, local), expected, atol=1e-3)
    assert np.array_equal(fused(name, DualOptions(text_fusion=False), {name: eye}, local), 3 * eye)
    assert np.array_equal(fused(name, DualOptions(), {name: eye}, {}), eye)


@pytest.mark.parametrize(("options", "kept"), [({}, 8), ({"vision_fusion": False}, 5)])
def test_pfeddc_trains_everything_and_uploads_the_global_prompts_alone(class_bundle, options, kept):
    bundle = class_bundle("pfeddc")
    learner = learner_for(bundle, first_prompts(bundle, "0", options), {})
    learner.step(Batch(inputs=torch.tensor(noise(2, (32, 32))), labels=torch.tensor([0, 1])))
    assert all(tensor.grad.abs().max() > 0 for tensor in (learner.sent | learner.kept).values())
    assert set(learner.upload()) == {"text_prompts", "vision_prompts"}
    assert len(learner.local_state()) == kept


def test_the_proximal_term_holds_the_prompt_near_the_global_one(class_bundle):
    def drift(method, **tuning):
        bundle = class_bundle(method)
        start = first_prompts(bundle, "0", {})
        learner = learner_for(bundle, start, {}, **tuning)
        for _ in range(30):
            learner.step(Batch(inputs=torch.eye(4, 24), labels=torch.arange(4)))
        return np.linalg.norm(learner.upload()["text_prompts"] - start.tensors["text_prompts"])

    assert drift("promptprox", proximal=50) < 0.7 * drift("promptfl")


def test_the_transport_plan_moves_its_mass_from_the_best_patches():
    cosines = np.linspace(0.6, -0.2, 20, dtype=np.float32).reshape(10, 2)
    plan = transport_plan(cosines, OtpOptions())
    np.testing.assert_allclose(plan.sum(0), 0.4, atol=1e-5)
    assert plan.sum(1).max() < 0.1 + 2e-3
    assert plan[-1].sum() < 0.3 * plan[0].sum()


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("promptfl", 1e-4), ("fedotp", 1e-4), ("pfeddc", 0.02), ("gpr-niam", 0.25)],
)
def test_the_defaults_start_at_zero_shot_and_random_prompts_do_not(class_bundle, method, tolerance):
    bundle = class_bundle(method)
    classifier, first = Classifier(bundle, engine="cpu"), first_prompts(bundle, "0", {})
    zero_shot = np.log(classifier.probabilities(noise(8)))

    def distance(prompts):
        classifier.load_prompts(prompts, learner_for(bundle, prompts, {}).local_state())
        return np.abs(np.log(classifier.probabilities(noise(8))) - zero_shot).max()

    options = options_for(bundle, {"start": "random"})
    tensors = method_of(bundle).first_tensors(Towers.load(bundle), options, seed=0)
    header = first.header.model_copy(update={"options": options.model_dump()})
    assert distance(first) < tolerance
    assert distance(Prompts.create(header, tensors)) > 0.5


@pytest.mark.parametrize("method", ["gpr-niam", "pfeddc"])
def test_a_released_bundle_keeps_its_start_its_rate_and_its_options(method):
    bundle = Bundle.open(Path(__file__).parents[1] / "released" / "v1" / method / "bundle")
    first, kind = first_prompts(bundle, "0", {}), method_of(bundle)
    options = options_of(bundle, first)
    assert first.header.options == bundle.manifest.options | {"start": "random"}
    assert options == kind.options_type(**kind.options_type.presets["paper"])
    assert kind.tuning_type().for_start(options).learning_rate == 1e-3
    assert kind.tuning_type(learning_rate=0.5).for_start(options).learning_rate == 0.5
    with pytest.raises(FedPromptError, match="Export a bundle with it"):
        first_prompts(bundle, "0", {"start": "zero-shot"})
