"""A short form of benchmarks/three_sites.sh: CUHK01, CUHK03 and VIPeR as three processes."""

import math
from dataclasses import replace
from statistics import fmean

import pytest

from fedprompt.core.files import sha256_of
from fedprompt.core.seeding import stable_hash
from fedprompt.data.crops import Trial, by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.edge_runtime import Embedder
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.formats.bundle import FIRST_PROMPTS, GRAPH, Bundle
from fedprompt.formats.prompts import LATEST
from tests.support.brokers import Capture
from tests.support.wire import updates_in

pytestmark = pytest.mark.real

ROUNDS, STEPS, SCORED_CROPS = 2, 8, 320
CROPS_PER_PERSON = 6


def sample_held_out(dataset, budget):
    """The same trials, among as many held-out people as fit a budget of crops."""
    sides = [by_person(side) for trial in dataset.trials for side in (trial.query, trial.gallery)]
    kept = set()
    for person in sorted(sides[0], key=stable_hash):
        for side in sides if len(kept) < budget else ():
            own = sorted(side.get(person, []), key=lambda crop: crop.viewpoint)
            kept.update(own[:: math.ceil(len(own) / CROPS_PER_PERSON) or 1])
    trials = [
        Trial([c for c in trial.query if c in kept], [c for c in trial.gallery if c in kept])
        for trial in dataset.trials
    ]
    return replace(dataset, train=[], trials=trials)


@pytest.fixture
def learn(real_data, mosquitto, programs, tmp_path):
    """Runs the fleet from a backbone, and gives a function from prompts to their mean mAP."""
    sites = {name: real_data(name) for name in ("cuhk01", "cuhk03", "viper")}

    def run(backbone):
        bare = ["--backbone", backbone, "--starter", "none"]
        programs.run("fedprompt", "export", *bare, timeout_s=300)
        bundle = Bundle.open(tmp_path / "bundle")
        graph_before = sha256_of(bundle.folder / GRAPH)
        with Capture(mosquitto.address) as capture:
            rules = ["--rounds", ROUNDS, "--min-clients", 3, "--state", "state"]
            running = [programs.start("fedprompt", "serve", "--mqtt", mosquitto.url, *rules)]
            for name, folder in sites.items():
                own = ["--id", name, "--data", folder, "--steps", STEPS, "--threads", 1]
                running.append(programs.start("edge_runtime", "run", "--mqtt", mosquitto.url, *own))
            for program in running:
                program.finish(timeout_s=600)
        assert len({(u.header.sender, u.header.round) for u in updates_in(capture, bundle)}) == 6
        assert sha256_of(bundle.folder / GRAPH) == graph_before
        samples = [sample_held_out(read_dataset(path), SCORED_CROPS) for path in sites.values()]
        return lambda prompts: fmean(score(Embedder(bundle, prompts), s)["mAP"] for s in samples)

    return run


def test_a_plain_backbone_learns_to_reidentify(learn, tmp_path):
    mean_map = learn("facebook/dinov2-small")
    assert mean_map(tmp_path / "state" / LATEST) > mean_map(None) + 15


def test_a_reid_backbone_is_not_harmed_at_first_and_then_gains(learn, real_data, tmp_path):
    mean_map = learn(real_data("reid-base"))
    bare = mean_map(None)
    assert mean_map(tmp_path / "bundle" / FIRST_PROMPTS) >= bare - 1
    assert mean_map(tmp_path / "state" / LATEST) > bare + 1
