"""The real programs in secure rounds."""

from pathlib import Path

import numpy as np
import pytest

from fedprompt.broker.provisioning.folder import device_folder, provision
from fedprompt.broker.storage.archive import Archive
from fedprompt.edge_runtime.state_folder import SERVING, LocalState
from fedprompt.formats.bundle import Bundle
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from tests.support.brokers import Mosquitto

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
BUNDLE = ROOT / "tests" / "released" / "v1" / "fedbprompt" / "bundle"


def device(name, url, sites, *more):
    own = ["--id", name, "--state", name, "--data", sites[name[0]], "--steps", 1, "--threads", 1]
    return ["edge_runtime", "run", "--bundle", BUNDLE, "--mqtt", url, "--no-check", *own, *more]


def serve(url, *more):
    return ["fedprompt", "serve", "--bundle", BUNDLE, "--mqtt", url, "--state", "hub", *more]


def archive_in(folder):
    return Archive(folder / "hub", Prompts.load(folder / "hub" / LATEST, None))


def test_a_provisioned_fleet_runs_a_secure_round(programs, sites, tmp_path):
    broker, out = Mosquitto(tmp_path), tmp_path / "credentials"
    place = {"hosts": [LOOPBACK], "listen": LOOPBACK, "port": broker.address.port}
    url = provision(out, add=["a", "b", "c"], **place).url
    broker.use(out / "broker" / "mosquitto.conf")

    def member(name, *more):
        return device(name, url, sites, "--credentials", device_folder(out, name), *more)

    with broker:
        own = ["--secure", "--rounds", 1, "--credentials", out / "aggregator"]
        running = [programs.start(*serve(url, *own))]
        running += [programs.start(*member(name)) for name in "ab"]
        running.append(programs.start(*member("c", "--secure-only")))
        for program in running:
            program.finish(timeout_s=300)

    archive = archive_in(tmp_path)
    assert archive.history[1].updates == 3
    assert (tmp_path / "c" / SERVING).read_bytes() == archive.latest.content
    assert b'"certificate":"MII' in (tmp_path / "a" / "secure.json").read_bytes()
    updates = [LocalState.load(tmp_path / name, Bundle.open(BUNDLE)).update for name in "abc"]
    plain = np.average(
        [update.tensors["prompts"] for update in updates],
        axis=0,
        weights=[update.header.samples for update in updates],
    )
    step = plain - Prompts.load(archive.path_of(0), None).tensors["prompts"]
    assert np.linalg.norm(archive.latest.tensors["prompts"] - plain) < 0.01 * np.linalg.norm(step)
