"""Devices that agree on ids, through Mosquitto."""

from contextlib import ExitStack

import numpy as np
import pytest

from fedprompt.edge_runtime import Device, Embedder, Gallery
from fedprompt.protocol.mqtt.topics import Topics
from tests.support.brokers import Capture
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE
from tests.support.tiny import loud_prompts
from tests.support.waiting import wait_until


@pytest.fixture
def sharer(bundle, mosquitto, tmp_path):
    with ExitStack() as stack:

        def start(name, prompts=None):
            embedder = Embedder(bundle, prompts, engine="cpu", threads=1)
            gallery = stack.enter_context(Gallery(embedder, tmp_path / f"{name}.sqlite"))
            device = Device(embedder, mqtt=mosquitto.url, id=name, state=tmp_path / name)
            stack.enter_context(device.sharing(gallery))
            return embedder, gallery

        yield start


def test_two_devices_agree_on_an_id_and_send_no_picture_or_name(sharer, mosquitto):
    with Capture(mosquitto.address) as capture:
        _, door = sharer("door")
        first = door.identify([PEOPLE[0]], "a").person
        door.enrol("Anastasia", PEOPLE[0])
        _, yard = sharer("yard")  # which joins late
        wait_until(yard.people)
        assert yard.identify([PEOPLE[0]], "b").person.fleet_id == first.fleet_id
        assert yard.identify([PEOPLE[1]], "b").person.fleet_id != first.fleet_id
        wait_until(lambda: len(door.people()) == 2)
    sent = b"".join(message.payload for message in capture.messages)
    assert first.fleet_id.encode() in sent and b"JFIF" not in sent and b"Anastasia" not in sent


def test_forgetting_reaches_the_other_device(sharer):
    (_, door), (_, yard) = sharer("door"), sharer("yard")
    person = door.identify([PEOPLE[0]], "a").person
    wait_until(lambda: yard.search(PEOPLE[0]).match)
    yard.identify([PEOPLE[0]], "b")
    door.forget(person.number)
    wait_until(lambda: not yard.people() and not door.people())
    assert not yard.search(PEOPLE[0]).candidates


def test_ids_that_were_given_apart_come_together(sharer, embedder, tmp_path):
    apart = [Gallery(embedder, tmp_path / f"{name}.sqlite") for name in ("door", "yard")]
    ids = [gallery.identify([PEOPLE[0]], "a").person.fleet_id for gallery in apart]
    galleries = [sharer(name)[1] for name in ("door", "yard")]
    wait_until(lambda: all(len(gallery.people()) == 2 for gallery in galleries))
    assert {g.identify([PEOPLE[0]], "a").person.fleet_id for g in galleries} == {min(ids)}


def test_vectors_of_other_prompts_are_not_compared_until_both_have_them(sharer, bundle):
    prompts = loud_prompts(bundle, 1)
    (_, door), (embedder, yard) = sharer("door", prompts), sharer("yard")
    person = door.identify([PEOPLE[0]], "a").person
    wait_until(yard.people)
    assert not yard.search(PEOPLE[0]).candidates
    embedder.load_prompts(prompts)
    assert wait_until(lambda: yard.search(PEOPLE[0]).match).person.fleet_id == person.fleet_id


def test_a_device_that_stops_just_after_forgetting_still_tells(sharer, bundle, mosquitto, tmp_path):
    _, yard = sharer("yard")
    person = yard.identify([PEOPLE[0]], "b").person
    embedder = Embedder(bundle, engine="cpu", threads=1)
    door = Gallery(embedder, tmp_path / "door.sqlite")
    with Device(embedder, mqtt=mosquitto.url, id="door", state=tmp_path / "door").sharing(door):
        door.forget(
            database_of(door).get_or_create_person(person.fleet_id).number
        )  # perhaps before it connects
    wait_until(lambda: not yard.people())


def test_a_broken_message_is_passed_over(sharer, mosquitto, caplog):
    _, door = sharer("door")
    with Capture(mosquitto.address) as capture:

        def is_ignored():
            capture.link.publish(Topics().sightings("odd"), np.arange(99).tobytes())
            return "Ignored a message" in caplog.text

        wait_until(is_ignored)
    sharer("yard")[1].identify([PEOPLE[0]], "b")
    wait_until(door.people)
