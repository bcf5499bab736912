"""The real aggregator on a thread, and devices that a test plays by hand."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np

from fedprompt.broker.aggregator import Aggregator
from fedprompt.broker.limits import Limits
from fedprompt.broker.rounds.coordinator import Policy
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.storage.store import Store
from fedprompt.core.files import exclusive_folder
from fedprompt.core.workers import Supervisor
from fedprompt.formats.prompts import Update
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.messages import Offer, Status
from fedprompt.protocol.mqtt.topics import Topics
from tests.support.waiting import wait_until

TOPICS = Topics()


@contextmanager
def aggregator(bundle, folder, address, topics=TOPICS, limits=None, **rules):
    """Give the store of a running aggregator."""
    with exclusive_folder(folder):
        store = Store(folder, bundle, {})
        policy = Policy(rules=Rules(**rules), limits=Limits(**limits or {}))
        link = Link(address, [topics.from_devices])
        running = Aggregator(store, policy, link, topics, Supervisor())
        thread = threading.Thread(target=running.run)
        thread.start()
        try:
            yield store
        finally:
            running.stop()
            thread.join()


def get(url, path, **headers):
    """The status and body of a route of the status page."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request("GET", path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def flat_update(start, sender, value=1.0, samples=10, **changes):
    tensors = {name: np.full_like(tensor, value) for name, tensor in start.tensors.items()}
    return Update.create(start, tensors | changes, sender=sender, samples=samples, loss=value)


class Puppet:
    def __init__(self, capture, bundle, name, instance="1"):
        self._capture, self._bundle, self.name, self._instance = capture, bundle, name, instance

    def say(self, presence="online", **fields):
        usual = {"fingerprint": self._bundle.manifest.fingerprint, "tunes": True}
        status = Status(presence=presence, instance=self._instance, **usual | fields)
        self._capture.link.publish(TOPICS.status(self.name), status.encode())

    def join(self):
        wait_until(lambda: self._capture.on(TOPICS.hello))
        self.say()
        self.await_directive()

    def send(self, start, value=1.0, samples=10, sender=None, **changes):
        self.upload(start, flat_update(start, sender or self.name, value, samples, **changes))

    def upload(self, start, update):
        """Without waiting to be asked."""
        transfer = Transfer.of(update.encode())
        size = len(transfer.content)
        self.say(offer=Offer(tuned_from=start.digest, transfer=transfer.name, size=size))
        for index in transfer.indices:
            self._capture.link.publish(TOPICS.update(self.name), transfer.chunk(index))

    def directive(self):
        sent = self._capture.on(TOPICS.directive(self.name))
        return json.loads(sent[-1]) if sent else None

    def await_directive(self, **expected):
        return wait_until(
            lambda: (found := self.directive()) and expected.items() <= found.items() and found,
            self.directive,
        )

    def await_refusal(self, words):
        wait_until(lambda: words in str((self.directive() or {}).get("refusal")), self.directive)
