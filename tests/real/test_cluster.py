"""Rounds of full-size updates on a three-node cluster, one node of which is killed."""

import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from benchmarks.fleet.scale import aggregator_bundle
from fedprompt.edge_runtime.federation.client import Report
from fedprompt.formats.prompts import LATEST, Prompts, Update
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Link
from tests.support.clients import plain_client, run_client
from tests.support.clusters import Nats, RabbitMq
from tests.support.waiting import wait_until

pytestmark = pytest.mark.real

DEVICES = 6
ROUNDS = 2
PATIENCE_S = 240


class Noisy:
    """A device whose update is noise of its own, and is held back until `may_send`."""

    def __init__(self, index):
        self.name, self._index = f"d{index}", index
        self.held = self._update = None
        self.may_send = threading.Event()

    def take(self, prompts):
        rng = np.random.default_rng([self._index, prompts.header.round])
        ordered = sorted(prompts.tensors.items())
        tensors = {name: t + rng.random(t.shape, np.float32) for name, t in ordered}
        update = Update.create(prompts, tensors, sender=self.name, samples=100)
        self.held, self._update = prompts, Transfer.of(update.encode())

    def update_for(self, start):
        return self._update if start and self.may_send.is_set() else None

    def report(self):
        return Report(tunes=True, may_leave=True)


@contextmanager
def devices(bundle, url):
    members = [Noisy(index) for index in range(DEVICES)]
    connect = partial(Link, Address.parse(url))
    clients = [plain_client(bundle, connect, member.name) for member in members]
    threads = [
        threading.Thread(target=run_client, args=(client, member))
        for client, member in zip(clients, members, strict=True)
    ]
    for thread in threads:
        thread.start()
    try:
        yield members
    finally:
        for client in clients:
            client.stop()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize("kind", [Nats, RabbitMq])
def test_a_node_killed_in_a_round_changes_no_byte_of_the_prompts(kind, tmp_path, programs):
    cluster, bundle = kind(tmp_path), aggregator_bundle(tmp_path / "bundle")

    def serve(state):
        rules = ["--rounds", ROUNDS, "--min-clients", DEVICES, "--state", state]
        return programs.start("fedprompt", "serve", "--mqtt", cluster.url, *rules)

    def wait_for(condition):
        wait_until(condition, lambda: aggregator.output, PATIENCE_S)

    def finish(members):
        for member in members:
            member.may_send.set()
        wait_for(lambda: all(m.held and m.held.header.round == ROUNDS for m in members))
        return {member.held.content for member in members}

    def nodes_used():
        return [int(port) for port in re.findall(r"Connected to .*:(\d+)", aggregator.output)]

    with cluster:
        aggregator = serve("calm")
        with devices(bundle, cluster.url) as members:
            calm = finish(members)
        aggregator.process.kill()

        (tmp_path / "disturbed").mkdir()  # with the calm run's id
        shutil.copy(tmp_path / "calm/rounds/0.safetensors", tmp_path / "disturbed" / LATEST)
        aggregator = serve("disturbed")
        with devices(bundle, cluster.url) as members:
            wait_for(lambda: all(member.held for member in members))
            for member in members[1:]:  # the first keeps the round open
                member.may_send.set()
            wait_for(lambda: " sent " in aggregator.output)
            killed = nodes_used()[-1]
            cluster.kill(killed)
            disturbed = finish(members)

    assert nodes_used()[-1] != killed
    assert disturbed == calm == {Prompts.load(tmp_path / "calm" / LATEST, bundle).content}
    assert aggregator.output.count(" sent ") == ROUNDS * DEVICES
