"""Sharing when things go wrong, on a clock and a network that the test drives."""

import time
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pytest

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.records import Versioned
from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime import Gallery
from fedprompt.edge_runtime.sharing import Sharing
from fedprompt.formats.tensorfile import decode_tensors
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.people import peers
from fedprompt.identity.store import erasing, expiry
from fedprompt.identity.store.database import Database
from fedprompt.protocol.mqtt.link import Connected, Message
from fedprompt.protocol.mqtt.topics import Topics
from fedprompt.protocol.sharing import SharingHeader, SharingMessage
from fedprompt.protocol.tracks import new_key
from tests.support.insides import database_of
from tests.support.waiting import wait_until

TOPICS = Topics()


class AnyHeader(Versioned, extra="allow"):
    """A header as it was sent."""


class Peer(nullcontext):
    """A device, and its own link to the network."""

    backlog = 0

    def __init__(self, network, name, gallery):
        super().__init__()
        self.network = network
        self.name = name
        self.gallery = gallery
        self.database = database_of(gallery)
        self.database.run("PRAGMA synchronous = OFF")
        self.is_deaf = False
        self.restart()

    def restart(self):
        self.sharing = Sharing(self.gallery, self, TOPICS, self.name, lambda: self.network.now)
        self.connected = True
        self.inbox = [Connected()]

    def publish(self, topic, payload):
        self.network.sent.append(Message(topic, payload))
        for peer in self.network.peers:
            if peer.connected and not peer.is_deaf:
                peer.inbox.append(Message(topic, payload))

    def next_event(self, timeout_s):
        return self.inbox.pop(0) if self.inbox else time.sleep(0.01)

    def wake(self):
        pass

    def see(self, fleet_ids):
        vector = np.ones(self.network.embedder.width)
        with self.database.transaction():
            for fleet_id in fleet_ids:
                seen = SightingRecord(
                    new_key(),
                    self.database.get_or_create_person(fleet_id),
                    None,
                    "a",
                    *[time.time()] * 3,
                )
                self.database.add(seen)
                self.database.put_vector(seen.key, "bare", vector)

    def forget(self, fleet_ids):
        with self.database.transaction():
            for fleet_id in fleet_ids:
                erasing.forget(self.database, self.database.get_or_create_person(fleet_id).number)

    def knows(self):
        return {person.fleet_id for person in self.gallery.people()}


class Network:
    """It hands each message to every peer that listens, and keeps the time."""

    def __init__(self, embedder, folder):
        self.embedder = embedder
        self.folder = folder
        self.now = 0.0
        self.peers = []
        self.sent = []

    def join(self, name, **options):
        self.peers.append(Peer(self, name, Gallery(self.embedder, self.folder / name, **options)))
        return self.peers[-1]

    def run(self, seconds, tick_s=0.25):
        for _ in range(round(seconds / tick_s)):
            self.now += tick_s
            for peer in self.peers:
                while peer.connected:
                    with suppress(StorageError):
                        peer.sharing.step(peer.inbox.pop(0) if peer.inbox else None)
                    if not peer.inbox:
                        break

    def message(self, sender, forgotten):
        header = SharingHeader(
            fingerprint=self.embedder.bundle.manifest.fingerprint,
            prompts="bare",
            asks=False,
            sightings=[],
            forgotten=forgotten,
        )
        message = SharingMessage(header, np.zeros((0, self.embedder.width)), [])
        return Message(TOPICS.sightings(sender), message.encode())


@pytest.fixture
def network(embedder, tmp_path):
    return Network(embedder, tmp_path)


@pytest.fixture
def pair(network):
    """Two devices that have said all that they say on meeting."""
    peers = network.join("door"), network.join("yard")
    network.run(20, tick_s=1)
    return peers


def ids(count, start=0):
    return [f"{number:016x}" for number in range(start, start + count)]


def test_a_message_has_the_fields_and_tensors_that_the_first_release_reads(network, pair):
    def form(payload):
        header, tensors = decode_tensors(AnyHeader, payload, "It")
        types = {name: (tensor.dtype, tensor.ndim) for name, tensor in tensors.items()}
        later = {"began_s", "duration_s", "crops_seen"}  # which it passes over
        fields = header.sightings[0].keys() - later
        return header.format_version, header.model_extra.keys(), fields, types

    (released,) = (Path(__file__).parents[1] / "released/v1").rglob("*sightings.door")
    pair[0].see(ids(1))
    network.run(0.25)
    assert form(network.sent[-1].payload) == form(released.read_bytes())


def test_a_backlog_of_sightings_is_taken_whole(network, pair):
    door, yard = pair
    door.see(ids(1000))
    for _ in range(70):
        network.now += 0.25
        door.sharing.step(None)
    assert len(yard.inbox) > 60
    network.run(0.25)
    assert yard.knows() == set(ids(1000))


def test_a_flood_is_cut_to_the_stated_rate(network, pair, caplog):
    _, yard = pair
    for fleet_id in ids(600):
        yard.sharing.step(network.message("loud", [fleet_id]))
    assert len(erasing.forgotten(yard.database)) == 500
    network.now += 2
    for fleet_id in ids(100, start=600):
        yard.sharing.step(network.message("loud", [fleet_id]))
    yard.sharing.step(network.message("quiet", ids(1, start=999)))
    assert len(erasing.forgotten(yard.database)) == 500 + 2 * 25 + 1
    assert "limit of 25 a second, and 500 at once" in caplog.text


def test_a_flood_under_ever_new_names_is_cut_too(network, pair):
    def is_taken(name, now):
        with suppress(FedPromptError):
            pair[1].sharing._receiver._check_rate(name, now)
            return True
        return False

    assert sum(is_taken(str(name), 1e6) for name in range(2000)) == 1024 + 500
    assert is_taken("later", 1e6 + 1)


def test_what_a_sender_over_the_limit_said_is_asked_for_again(network, pair):
    door, yard = pair
    yard.see(ids(1))
    network.run(1)
    door.see(ids(1, start=1))
    door.forget(ids(1))
    network.now += 0.25
    door.sharing.step(None)
    yard.inbox[:0] = [network.message("door", [])] * 500
    network.run(0.25)
    assert yard.knows() == set(ids(1))
    network.run(65, tick_s=1)
    assert yard.knows() == set(ids(1, start=1))


@pytest.mark.parametrize("away", ["door", "yard"])
def test_thousands_of_erasures_outlast_either_side_being_away(network, pair, away):
    door, yard = pair
    yard.see(ids(3001))
    absent = door if away == "door" else yard
    absent.connected = False
    door.forget(ids(3000))
    network.run(5)
    absent.restart()
    network.run(5)
    assert yard.knows() == set(ids(1, start=3000))


def test_erasures_whose_messages_were_lost_unnoticed_come_again(network, pair):
    door, yard = pair
    yard.see(ids(600))
    yard.is_deaf = True
    door.forget(ids(600))
    network.run(2)
    yard.is_deaf = False
    network.run(65, tick_s=1)
    assert not yard.knows()


def test_frequent_requests_do_not_starve_the_oldest_erasures(network, pair):
    door, yard = pair
    yard.see(ids(1))
    door.forget(ids(2000))
    door.restart()
    for _ in range(10):
        door.inbox.append(Connected())
        network.run(0.25)
    assert not yard.knows()


def test_an_erasure_outlives_its_senders_retention(network, monkeypatch):
    door, yard = network.join("door", retention="1h"), network.join("yard", retention="4w")
    yard.see(ids(1))
    door.forget(ids(1))
    tomorrow = time.time() + 86_400
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: tomorrow)
        expiry.expire(door.database)
    network.run(1)
    assert not yard.knows()


def test_an_erasure_is_passed_on_when_its_sender_is_gone(network, pair):
    door, _ = pair
    door.forget(ids(1))
    network.run(1)
    door.connected = False
    gate = network.join("gate")
    gate.see(ids(1))
    network.run(1)
    assert not gate.knows()


def test_a_sighting_that_comes_after_its_erasure_is_refused(network):
    yard = network.join("yard")
    yard.sharing.step(network.message("door", ids(1)))
    network.join("gate").see(ids(2))
    network.peers[-1].is_deaf = True
    network.run(1)
    assert yard.knows() == set(ids(1, start=1))


def test_erasures_wait_for_a_full_disk_even_if_their_sender_leaves(network, pair):
    door, yard = pair
    yard.see(ids(600))
    yard.database.run("PRAGMA query_only = ON")
    door.forget(ids(600))
    network.run(2)
    door.connected = False
    assert len(yard.knows()) == 600
    yard.database.run("PRAGMA query_only = OFF")
    network.run(0.25)
    assert not yard.knows()


def test_a_device_beyond_the_limit_of_peers_can_still_erase(network, pair, monkeypatch):
    monkeypatch.setattr(peers, "MAX_PEERS", 1)
    door, yard = pair
    door.see(ids(2))
    network.run(1)
    gate = network.join("gate")
    gate.see(ids(1, start=5))
    gate.forget(ids(1))
    network.run(1)
    assert yard.knows() == set(ids(1, start=1))


def test_an_erasure_by_another_process_is_told_at_once(network, pair):
    door, yard = pair
    yard.see(ids(1))
    network.run(1)
    other = Database(door.database.path)
    erasing.forget(other, other.get_or_create_person(ids(1)[0]).number)
    network.run(0.25)
    assert not yard.knows()


def test_a_device_that_stops_sends_all_of_its_new_erasures(network, pair):
    door, yard = pair
    yard.see(ids(1000))
    with door.sharing.running(Supervisor()):
        door.forget(ids(1000))
    door.connected = False
    network.run(0.25)
    assert not yard.knows()


def test_others_erasures_are_bounded_and_never_displace_our_own(network, monkeypatch):
    monkeypatch.setattr(erasing, "MAX_HEARD_ERASURES", 3)
    yard = network.join("yard")
    yard.forget(ids(1))
    for fleet_id in ids(9, start=1):
        yard.sharing.step(network.message("door", [fleet_id]))
    assert set(erasing.forgotten(yard.database)) == {*ids(1), *ids(3, start=7)}


def test_devices_with_no_news_fall_quiet(network, pair):
    pair[0].forget(ids(300))
    network.run(120, tick_s=1)
    network.sent.clear()
    network.run(120, tick_s=1)
    assert len(network.sent) == 2 * 2 * 2  # devices, minutes, and messages for 300 erasures


@pytest.mark.parametrize("error", [KeyError("odd"), StorageError("The disk is full.")])
def test_any_error_shows_and_the_erasure_is_tried_again(network, pair, monkeypatch, error):
    def fail(*_):
        raise error

    _, yard = pair
    yard.see(ids(1))
    supervisor = Supervisor()
    with yard.sharing.running(supervisor):
        with monkeypatch.context() as broken:
            broken.setattr(erasing, "follow_forgetting", fail)
            yard.inbox.append(network.message("door", ids(1)))
            assert wait_until(supervisor.problems)[0].startswith("sharing: ")
        wait_until(lambda: not yard.knows() and not supervisor.problems())
