"""The real aggregator on a thread, and devices that a test plays by hand."""

import json
import threading
from contextlib import contextmanager

import numpy as np

from fedprompt.broker.aggregator import Aggregator
from fedprompt.broker.rounds import Rules
from fedprompt.broker.store import Store
from fedprompt.core.mqtt.messages import Status
from fedprompt.core.mqtt.topics import Topics
from fedprompt.core.prompts import Update
from tests.support.waiting import wait_until

TOPICS = Topics()


@contextmanager
def aggregator(bundle, folder, address, topics=TOPICS, **rules):
    """Give the store of a running aggregator."""
    store = Store(folder, bundle, {})
    running = Aggregator(bundle, store, Rules(**rules), address, topics)
    thread = threading.Thread(target=running.run)
    thread.start()
    try:
        yield store
    finally:
        running.stop()
        thread.join()


class Puppet:
    def __init__(self, capture, bundle, name):
        self._capture, self._bundle, self.name = capture, bundle, name

    def say(self, presence="online"):
        status = Status(
            presence=presence, fingerprint=self._bundle.manifest.fingerprint, tunes=True
        )
        self._capture.link.publish(TOPICS.status(self.name), status.encode())

    def join(self):
        wait_until(lambda: self._capture.on(TOPICS.hello))
        self.say()
        self.await_directive()

    def send(self, start, value=1.0, samples=10, sender=None):
        tensors = {name: np.full_like(tensor, value) for name, tensor in start.tensors.items()}
        update = Update.create(start, tensors, sender=sender or self.name, samples=samples)
        self._capture.link.publish_in_chunks(TOPICS.update(self.name), update.encode())

    def await_directive(self, **expected):
        def newest():
            sent = self._capture.on(TOPICS.directive(self.name))
            return json.loads(sent[-1]) if sent else None

        return wait_until(
            lambda: (found := newest()) and expected.items() <= found.items() and found, newest
        )
