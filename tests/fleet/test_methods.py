"""The methods that classify: export, an aggregator and two device processes, on Mosquitto."""

import subprocess
import sys
import threading

import numpy as np
import pytest

from fedprompt.core.images import images_under
from fedprompt.edge_runtime import Classifier, Device
from fedprompt.edge_runtime.state_folder import LocalState
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.methods.classifying.base import PRIOR
from fedprompt.methods.fedbprompt import FedBPrompt
from tests.support.brokers import Capture
from tests.support.fleet import Puppet, aggregator
from tests.support.shapes import CLASSES
from tests.support.torch_path import torch_probabilities
from tests.support.waiting import wait_until
from tests.support.wire import updates_in

PROTOTYPES = ["prototypes", "prototype_classes"]
SENT = {
    "pep-fedpt": ["prompts", "class_prompts", "head", "head_bias", *PROTOTYPES],
    "gpr-niam": ["text_prompts", *PROTOTYPES],
    "pfeddc": ["text_prompts", "vision_prompts"],
}
WITHOUT_TORCH = """
import sys
from fedprompt.cli.edge import app
app(sys.argv[1:], standalone_mode=False)
assert not {"torch", "timm", "open_clip"} & set(sys.modules)
"""


@pytest.mark.real
@pytest.mark.parametrize("method", SENT)
def test_a_method_from_export_to_the_engine(
    method, clip_folder, class_sites, mosquitto, programs, tmp_path
):
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    options = ["--backbone", clip_folder, "--method", method, "--classes", "classes.txt"]
    programs.run("fedprompt", "export", *options)
    bundle, shared = Bundle.open(tmp_path / "bundle"), ["--mqtt", mosquitto.url]
    rounds = [] if method == "gpr-niam" else ["--rounds", 2]  # it stops after one by itself
    with Capture(mosquitto.address) as capture:
        running = [programs.start("fedprompt", "serve", *shared, "--min-clients", 2, *rounds)]
        for name, folder in class_sites.items():
            own = ["--id", name, "--state", name, "--data", folder, "--steps", 4, "--threads", 1]
            running.append(programs.start("edge_runtime", "run", *shared, *own))
        for program in running:
            program.finish()

    latest = Prompts.load(tmp_path / "state/aggregator" / LATEST, bundle)
    assert latest.header.round == (2 if rounds else 1)
    assert {update.header.sender for update in updates_in(capture, bundle, SENT[method])} == {
        "a",
        "b",
    }
    local = LocalState.load(tmp_path / "a", bundle).tensors
    assert local[PRIOR].tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0])
    assert len(local) == (9 if method == "pfeddc" else 1)
    traffic = b"".join(message.payload for message in capture.messages)
    for name, tensor in local.items():  # nothing local is in any message, under any name
        assert tensor.tobytes()[:32] not in traffic, name

    images = images_under(class_sites["a"])[::6]
    if method == "gpr-niam":  # which serves every class, though a device tunes among its own
        del local[PRIOR]
    expected = torch_probabilities(bundle, latest, local, images)
    found = Classifier(bundle, state=tmp_path / "a").probabilities(images)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    command = [sys.executable, "-c", WITHOUT_TORCH, "classify", "--state", "a", *images]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=90).splitlines()
    assert [line.split("\t")[1] for line in lines] == [
        CLASSES[index] for index in expected.argmax(1)
    ]
    scores = programs.json("fedprompt", "eval", "--state", "a", "--data", class_sites["a"])
    assert (scores["images"], scores["round"]) == (36, latest.header.round)


def test_pfeddcs_local_state_survives_a_restart(class_bundle, class_sites, mosquitto, tmp_path):
    bundle = class_bundle("pfeddc")

    def run(folder, rounds):
        classifier = Classifier(bundle)
        options = {
            "id": "a",
            "state": folder / "a",
            "data": class_sites["a"],
            "tuning": {"steps": 2},
        }
        with (
            aggregator(bundle, folder / "state", mosquitto.address, rounds=rounds),
            Device(classifier, mqtt=mosquitto.url, **options) as device,
        ):
            assert device.wait(60)
        return classifier.probabilities(images_under(class_sites["b"])[:3])

    run(tmp_path / "restarted", rounds=1)
    assert np.array_equal(run(tmp_path / "restarted", rounds=2), run(tmp_path / "steady", rounds=2))


def test_a_device_serves_from_its_prior_before_it_has_tuned(
    class_bundle, class_sites, mosquitto, tmp_path
):
    bundle = class_bundle("pep-fedpt")
    classifier, images = Classifier(bundle), images_under(class_sites["b"])[:2]
    with (
        aggregator(bundle, tmp_path / "state", mosquitto.address, min_clients=2) as store,
        Device(classifier, mqtt=mosquitto.url, id="b", state=tmp_path / "b", data=class_sites["b"]),
    ):
        wait_until(lambda: classifier.round == 0)
    expected = Classifier(bundle, store.latest, prior=dict.fromkeys(CLASSES[1:], 1)).features(
        images
    )
    assert np.array_equal(classifier.features(images), expected)
    assert np.array_equal(Classifier(bundle, state=tmp_path / "b").features(images), expected)
    assert not np.array_equal(Classifier(bundle, store.latest).features(images), expected)


def test_devices_are_answered_during_a_long_server_step(bundle, mosquitto, tmp_path, monkeypatch):
    began, release, step = threading.Event(), threading.Event(), FedBPrompt.server_step

    def slowly(*arguments):
        began.set()
        release.wait(60)
        return step(*arguments)

    monkeypatch.setattr(FedBPrompt, "server_step", slowly)
    with (
        Capture(mosquitto.address) as capture,
        aggregator(bundle, tmp_path, mosquitto.address) as store,
    ):
        first, late = Puppet(capture, bundle, "first"), Puppet(capture, bundle, "late")
        first.join()
        first.await_directive(action="tune")
        first.send(store.latest)
        assert began.wait(60)
        late.join()
        late.await_directive(action="wait", round=0)
        release.set()
        late.await_directive(action="tune", round=1)
