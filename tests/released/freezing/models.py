"""Each method's bundle, and what a round leaves on a device, the aggregator and the wire."""

import shutil
from dataclasses import replace

import numpy as np
import tokenizers
import torch

from fedprompt.broker.limits import Limits
from fedprompt.broker.provisioning.folder import provision
from fedprompt.broker.rounds.verdict import Votes
from fedprompt.core.architecture import TextArchitecture
from fedprompt.data.synthetic import draw_site
from fedprompt.edge_runtime import CameraEmbedder, Classifier, Device, Embedder, Gallery
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.export import export_bundle
from fedprompt.formats.bundle import WEIGHTS
from fedprompt.methods.fedbprompt.settings import PromptOptions
from fedprompt.methods.own_part import with_own_part
from fedprompt.model.text import TextTransformer
from fedprompt.protocol.mqtt.chunks import Chunk, Transfer
from fedprompt.protocol.mqtt.messages import Status
from fedprompt.trainer.backbones.checkpoints import save_backbone
from fedprompt.trainer.backbones.source import TextTower
from fedprompt.trainer.starter import StarterRecipe, train_starter
from tests.support import scenes
from tests.support.brokers import Capture
from tests.support.fleet import aggregator, flat_update
from tests.support.reid_graphs import fixed_bundle
from tests.support.shapes import CLASSES
from tests.support.tiny import tiny_backbone
from tests.support.waiting import PATIENCE_S

PEOPLE = np.array(scenes.PEOPLE[:10])[:, ::2, ::2]  # kept too, as drawing may change
SMALL = {"width": 8, "depth": 2, "mlp_width": 8}


def run_round(model, out, broker, data, **tuning):
    own = {"mqtt": broker.url, "id": "door", "state": out / "device", "check": False}
    with (
        aggregator(model.bundle, out / "aggregator", broker.address, rounds=1) as store,
        Device(model, data=data, tuning=tuning, **own) as device,
    ):
        assert device.wait(PATIENCE_S)
    return store


def freeze_reid(out, broker, scratch):
    save_backbone(backbone := tiny_backbone(**SMALL), out / "backbone.safetensors")
    options = {"upper": 1, "mid": 1, "lower": 1, "holistic": 1, "neck": 2}
    starter = out / "starter.safetensors"
    train_starter(backbone, starter, PromptOptions(**options), StarterRecipe(steps=1))
    adapted = {"starter": starter, "options": {"rank": 2}}
    embedder = Embedder(export_bundle(backbone, out / "bundle", **adapted), engine="cpu")
    for precision in ("int8", "fp16"):
        export_bundle(backbone, out / precision, precision=precision, **adapted)
        (out / precision / WEIGHTS).unlink()  # serving needs none
    draw_site(scratch / "site", people=12)
    with Capture(broker.address) as capture:
        private = {"encoding": "int8", "privacy_noise": 5, "privacy_clip": 0.01}
        store = run_round(embedder, out, broker, scratch / "site", steps=1, share=0.5, **private)
        gallery = Gallery(embedder, out / "device" / "gallery.sqlite", retention="9999w")
        gallery.enrol("Ana", PEOPLE[0])
        gallery.identify([PEOPLE[1]], "hall")
    (out / "messages").mkdir()
    for message in capture.messages:
        (out / "messages" / message.topic.replace("/", ".")).write_bytes(message.payload)

    update = Transfer.of(flat_update(store.latest, "yard").encode())  # of a round that is open
    store.save_invited(["door", "yard"])
    inbox = store.inbox(Limits())
    inbox.spool("yard", Chunk.read(update.chunk(0), inbox.max_size))
    inbox.check("yard", len(update.content))
    inbox.keep(["yard"])

    votes = Votes(store.folder)
    vote = {"holds": store.latest.digest, "vote": "passed", "fingerprint": "0", "tunes": True}
    votes.note("door", Status(presence="online", instance="0", **vote))
    votes.record(store.latest.digest)

    camera = CameraEmbedder(embedder, out / "camera-mean")
    camera(PEOPLE[:8])
    camera.save()
    site = {"site": "shop", "site_hosts": ["shop.local"], "own_broker": True}
    site |= {"home_assistant": True, "events": "shop/{device}/events"}
    provision(scratch / "keys", hosts=["hub.local"], add=["door"], **site)
    for name in ("roster.json", "device-door/holder.json"):  # no key belongs in a repository
        shutil.copy(scratch / "keys" / name, out)
    whole = with_own_part(store.latest, LocalState.load(out / "device", embedder.bundle).tensors)
    return {
        "with_own_part": embedder.trying(whole)(PEOPLE[0])[0].tolist(),
        "vector": embedder(PEOPLE[0])[0].tolist(),
        "camera": camera(PEOPLE[9], learn=False)[0].tolist(),
    }


def freeze_finished_model(out, broker, scratch):
    shutil.copytree(fixed_bundle(scratch / "finished").folder, out / "bundle")
    run_round(embedder := Embedder(out / "bundle", engine="cpu"), out, broker, scratch / "site")
    return embedder(PEOPLE[0])[0].tolist()


def freeze_classifier(method, out, broker, photos):
    backbone = replace(tiny_backbone(**SMALL, projection=8), load_text=small_text_tower)
    bundle = export_bundle(backbone, out / "bundle", method=method, classes=CLASSES)
    classifier = Classifier(bundle, engine="cpu")
    run_round(classifier, out, broker, photos, steps=1)
    (bundle.folder / WEIGHTS).unlink()
    return classifier.probabilities(PEOPLE[0])[0].tolist()


def small_text_tower():
    words = ["?", "a", "photo", "of", ".", "red", "green", "blue", "café", "<start>", "<end>"]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "?")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    shape = TextArchitecture(
        **SMALL, heads=2, vocabulary=len(words), context=40, logit_scale=5, projection=8
    )
    torch.manual_seed(0)
    weights = {k: torch.randn(v.shape) / 2 for k, v in TextTransformer(shape).state_dict().items()}
    return TextTower(architecture=shape, weights=weights, tokenizer_json=tokenizer.to_str())
