"""Real video, a real detector and real crops, with a backbone that was trained for ReID."""

import itertools
import json
from collections import Counter

import av
import numpy as np
import pytest

from benchmarks import identity
from benchmarks.unlinked import never_link
from fedprompt.broker.storage.store import first_prompts
from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.progress import never
from fedprompt.data.crops import Split, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.diagnostics.scenes.mot_files import read_boxes
from fedprompt.diagnostics.scenes.plan import plan_scene
from fedprompt.diagnostics.scenes.scores import score
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.federation.comparison import is_worse
from fedprompt.edge_runtime.learning.tracks import Tracks
from fedprompt.edge_runtime.state_folder import SERVING
from fedprompt.export import export_bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.trainer.backbones import load_backbone
from tests.support.programs import UNLINKED
from tests.support.tiny import loud_prompts

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def reid(real_data, tmp_path_factory):
    backbone = load_backbone(str(real_data("reid-base")))
    return Embedder(export_bundle(backbone, tmp_path_factory.mktemp("reid")))


def test_an_exported_detector_finds_people_who_keep_their_ids(reid, real_data, programs, tmp_path):
    with av.open(str(real_data("video") / "vtest.avi")) as video:
        for number, frame in enumerate(itertools.islice(video.decode(video=0), 16)):
            frame.to_image().save(tmp_path / f"{number:02}.jpg", quality=95)
    programs.run("fedprompt", "export-detector", timeout_s=600)
    flags = ["--bundle", reid.bundle.folder, "--source", "%02d.jpg", "--mot-out", "out.txt"]
    programs.run("edge_runtime", "run", *flags, timeout_s=300)
    ids = np.loadtxt(tmp_path / "out.txt", delimiter=",")[:, 1]
    assert sum(count >= 14 for count in Counter(ids[ids > 0]).values()) == 3
    again = programs.run("edge_runtime", "run", *flags, timeout_s=300).splitlines()
    assert {json.loads(line)["status"] for line in again if '"identified"' in line} == {"known"}


def test_tracks_alone_follow_the_people_of_pets(reid, real_data, programs, tmp_path):
    video, labels = real_data("video") / "vtest.avi", real_data("pets")
    flags = ["--bundle", reid.bundle.folder, "--source", video, "--detections", labels / "det.txt"]
    flags += ["--mot-out", "out.txt"]
    programs.run(UNLINKED, "run", *flags, timeout_s=300)
    scores = score(read_boxes(labels / "gt.txt"), read_boxes(tmp_path / "out.txt"))
    assert scores.idf1 >= 60 and scores.switches <= 47  # ByteTrack: 43 and 94


def test_a_config_file_takes_real_video_through_a_round_and_a_swap(
    reid, real_data, mosquitto, programs, tmp_path
):
    (site := tmp_path / "site").mkdir()
    shared = f'bundle = "{reid.bundle.folder}"\nmqtt = "{mosquitto.url}"\n'
    (site / "aggregator.toml").write_text(f"{shared}rounds = 1\nstatus-port = {free_port()}")
    (site / "device.toml").write_text(
        f"""{shared}
        state = "state/square"
        events = "events.jsonl"
        detector = "{real_data("fastestdet") / "FastestDet.onnx"}"
        stay = true
        steps = 2

        [cameras."The square"]
        source = "{real_data("video") / "vtest.avi"}"
        """
    )
    hub = programs.start("fedprompt", "serve", "--config", "site/aggregator.toml")
    # Each track is a person, or the video has too few to tune on.
    log = programs.run(UNLINKED, "run", "--config", "site/device.toml", timeout_s=300)
    hub.finish()

    assert "Round 1: tuned" in log
    served = Prompts.load(site / "state" / "square" / SERVING, reid.bundle)
    assert served.header.round == 0  # one camera proves no gain
    held = Prompts.load(site / "state" / "square" / LATEST, reid.bundle)
    assert held.digest == Prompts.load(site / "state" / "aggregator" / LATEST, reid.bundle).digest
    first = first_prompts(reid.bundle, "0", {})
    assert any((tensor != first.tensors[name]).any() for name, tensor in held.tensors.items())
    events = [json.loads(line) for line in (site / "events.jsonl").read_text().splitlines()]
    assert {event["camera"] for event in events} == {"The square"}
    assert max(event["frame"] for event in events) == 795
    assert len({event["person"] for event in events} - {None}) >= 19  # its true tracks


def test_tracks_alone_reject_harmful_prompts_and_pass_harmless_ones(
    reid, real_data, tmp_path, monkeypatch
):
    never_link(monkeypatch.setattr)
    gallery = Gallery(reid, tmp_path / "gallery.sqlite")
    for crops in list(by_person(read_dataset(real_data("cuhk01")).train).values())[:200]:
        gallery.identify([c.path for c in crops if c.camera == crops[0].camera], "door")
    validator = Tracks(gallery).validator()
    bare = validator(reid, never)
    assert is_worse(validator(reid.trying(loud_prompts(reid.bundle)), never), bare)
    assert not is_worse(validator(reid.trying(first_prompts(reid.bundle, "0", {})), never), bare)


def test_walking_times_give_better_ids_than_appearance_alone_on_real_people(reid, real_data):
    passes = plan_scene(read_dataset(real_data("cuhk01"), Split(holdout=1)), people=80, seed=1)
    embeddings = identity.embedded(reid, passes)
    timed, untimed = (
        float(identity.scores(reid, list(zip(own, embeddings, strict=True)))[1])
        for own in (passes, identity.shuffled(passes))
    )
    assert timed > untimed + 5
