"""The real aggregator and sessions on one thread, with the network, clock and workers in hand."""

import json
from collections import defaultdict, deque
from concurrent.futures import Executor, Future
from functools import cache

import numpy as np
from paho.mqtt.client import topic_matches_sub

from fedprompt.broker.aggregator import Aggregator
from fedprompt.broker.storage.store import Store
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.federation.client import FederatedClient, Report
from fedprompt.edge_runtime.federation.masking import Masking
from fedprompt.formats.prompts import Update
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Connected, Message
from tests.support.fleet import TOPICS

_matches = cache(topic_matches_sub)


class Wire:
    backlog = 0

    def __init__(self, fleet, subscriptions, will=None):
        self._fleet, self._subscriptions, self._will = fleet, subscriptions, will
        self.connected, self.inbox = True, deque([Connected()])

    def wake(self):
        pass

    def wake_on_receipt(self):
        pass

    def publish(self, topic, payload):
        if self.connected:
            self._fleet.carry(Message(topic, payload))

    def offer(self, message):
        if self.connected and any(_matches(s, message.topic) for s in self._subscriptions):
            self.inbox.append(message)

    def cut(self):
        if self.connected and self._will:
            self._fleet.carry(self._will)
        self.connected, self.inbox = False, deque()

    def mend(self):
        if not self.connected:
            self.connected, self.inbox = True, deque([Connected()])


class Workers(Executor):
    def __init__(self):
        self.jobs = deque()

    def submit(self, work, *arguments):
        self.jobs.append((future := Future(), work, arguments))
        return future

    def do_one(self):
        future, work, arguments = self.jobs.popleft()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)


class Marker:
    """A device whose update adds 1 to a value of its own, so that a result shows who is in it."""

    def __init__(self, index):
        self.name, self.index, self.held, self._updates = f"d{index}", index, None, {}

    def take(self, prompts):
        self.held = prompts

    def update_for(self, start):
        if start and start.digest not in self._updates:
            bias = start.tensors["bias"] + np.eye(len(start.tensors["bias"]), dtype="f")[self.index]
            update = Update.create(
                start, start.tensors | {"bias": bias}, sender=self.name, samples=1
            )
            self._updates[start.digest] = Transfer.of(update.encode())
        return start and self._updates[start.digest]

    def report(self):
        return Report(tunes=True)


class Rehearsal:
    def __init__(self, bundle, folder, policy, devices, kept_rounds=10_000):
        self._open = lambda: Store(folder, bundle, {}, kept_rounds)
        self._bundle, self._policy, self.now = bundle, policy, 0.0
        self.members = [Marker(index) for index in range(devices)]
        self.wires, self._steps = {}, {}
        self.sent, self.acknowledged = [], defaultdict(set)
        self.loses = lambda message: False
        for name in ("aggregator", *range(devices)):
            self.restart(name)

    def restart(self, name):
        """As after SIGKILL: only the disk, or a device's prompts, are left."""
        if name in self.wires:
            self.wires[name].cut()
        if name == "aggregator":
            self.store, self.workers = self._open(), Workers()
            self.wires[name] = wire = Wire(self, [TOPICS.from_devices])
            parts = {"clock": lambda: self.now, "pool": self.workers}
            self.aggregator = Aggregator(
                self.store, self._policy, wire, TOPICS, Supervisor(), **parts
            )
            self._steps[name] = self.aggregator.step
            return
        member = self.members[name]
        session = FederatedClient(
            self._bundle,
            lambda *own: Wire(self, *own),
            TOPICS,
            member.name,
            lambda: self.now,
            masking=self.masking_of(member),
        )
        self.wires[name], self._steps[name] = session.link, lambda e: session.step(member, e)

    def masking_of(self, member):
        return Masking(self._bundle, self.store.folder / member.name, member.name)

    def carry(self, message):
        self.sent.append(message)
        if message.topic.endswith("/directive") and (said := json.loads(message.payload))["stored"]:
            self.acknowledged[said["round"] + 1].add(message.topic.split("/")[-2])
        if not self.loses(message):
            self.deliver(message)

    def deliver(self, message):
        for wire in self.wires.values():
            wire.offer(message)

    def step(self, name):
        inbox = self.wires[name].inbox
        self._steps[name](inbox.popleft() if inbox else None)

    def run_until(self, condition, within_s=300):
        """Time passes only when nothing else can happen."""
        deadline = self.now + within_s
        while not condition():
            assert self.now < deadline, self.aggregator.reporter.current().doing
            is_idle = not self.workers.jobs and not any(w.inbox for w in self.wires.values())
            self.now += 1 if is_idle else 0.01
            while self.workers.jobs:
                self.workers.do_one()
            for name in self.wires:
                self.step(name)

    @property
    def round(self):
        return self.store.latest.header.round
