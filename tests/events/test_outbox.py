"""The queue on disk, with no thread or network."""

import json
import re

import pytest

from fedprompt.core import uptime
from fedprompt.core.errors import StorageError
from fedprompt.identity.store import expiry, outbox
from fedprompt.identity.store.outbox import Outbox
from tests.support.faults import failing
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE


@pytest.fixture
def database(gallery):
    return database_of(gallery)


def put(box, *bodies, about=(None, None)):
    for body in bodies:
        box.add(body, *about)
    box.store()


def drained(box, receiver):
    bodies = []
    while queued := box.next_for(receiver):
        bodies.append(queued.body)
        box.mark_delivered(receiver, queued)
    box.save_progress()
    return bodies


def test_each_receiver_keeps_its_place_and_a_mended_url_gets_what_waits(database):
    first = Outbox(database, ["quick", "misspelt"])
    put(first, "secret-1", "secret-2")
    assert drained(first, "quick") == ["secret-1", "secret-2"]

    second = Outbox(database, ["quick", "mended"])
    put(second, "secret-3")
    assert drained(second, "quick") == ["secret-3"]
    assert drained(second, "mended") == ["secret-1", "secret-2", "secret-3"]
    assert b"secret" not in database.path.read_bytes()

    third = Outbox(database, ["quick", "mended"])
    put(third, "4")
    assert drained(third, "quick") == ["4"]


def test_the_oldest_go_when_it_is_full(database, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 3)
    box = Outbox(database, ["a"])
    put(box, *"12345")
    assert (drained(box, "a"), box.dropped) == (["3", "4", "5"], 2)


def test_on_a_full_disk_events_go_out_from_memory_in_their_turn(database):
    box = Outbox(database, ["a", "b"])
    put(box, "1")
    with failing(database, "transaction", StorageError("Full.")), pytest.raises(StorageError):
        put(box, "2", "3")
    assert drained(box, "a") == ["1", "2", "3"]
    put(box, "4")
    assert drained(Outbox(database, ["a", "b"]), "b") == ["1", "2", "3", "4"]


def test_forgetting_takes_the_events_of_their_sightings_and_no_others(gallery, database):
    first, second = (gallery.identify(PEOPLE[0], camera) for camera in ("door", "yard"))
    ana = gallery.rename(first.person.number, "Ana")
    box = Outbox(database, ["a"])
    put(box, "secret", about=(ana.fleet_id, first.key))
    put(box, "secret of release 0.2", about=(ana.fleet_id, None))
    put(box, '{"name": "Ana"}', about=(ana.fleet_id, second.key))
    box.add("secret in memory", "a fleet id that it had before", first.key)
    box.add('{"possibly": "Ana"}', ana.fleet_id, second.key)
    gallery.split(ana.number, [second])
    gallery.forget(ana.number)
    put(box, "secret and late", about=(ana.fleet_id, first.key))
    assert not re.search(b"secret|Ana", database.path.read_bytes())
    assert list(map(json.loads, drained(box, "a"))) == [{"name": None}, {"possibly": None}]


def test_retention_reaches_it(database, monkeypatch):
    box = Outbox(database, ["a"])
    put(box, "secret")
    later = uptime.uptime_s() + database.retention_s + 1
    monkeypatch.setattr(uptime, "uptime_s", lambda: later)
    put(box, "new")
    assert box.next_for("a").body == "new"
    expiry.expire(database)
    assert b"secret" not in database.path.read_bytes() and box.count_for("a") == 1


def test_a_receiver_that_is_left_out_of_a_run_keeps_its_backlog(database):
    first = Outbox(database, ["always", "away"])
    put(first, "1")
    drained(first, "away")
    put(first, "2")
    put(second := Outbox(database, ["always"]), "3")
    assert drained(second, "always") == ["1", "2", "3"]
    assert drained(Outbox(database, ["always", "away"]), "away") == ["2", "3"]
