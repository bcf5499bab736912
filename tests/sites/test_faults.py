"""A site through outages, losses, wrong clocks, cloned ids and new prompts."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime.app import DeviceApp
from fedprompt.edge_runtime.crops.embedding import version_of
from fedprompt.edge_runtime.membership import uplink
from fedprompt.protocol.mqtt.chunks import Transfer
from fedprompt.protocol.mqtt.exchange import NoAnswerError
from fedprompt.protocol.mqtt.link import Link
from fedprompt.protocol.mqtt.topics import SiteTopics
from fedprompt.protocol.sync import DeviceStatus
from fedprompt.protocol.tracks import MatchWith, Passage, TrackUpdate
from fedprompt.site.prompts import choose
from tests.sites.conftest import NINE
from tests.sites.test_people import picture_of
from tests.support.insides import with_crops
from tests.support.scenes import PEOPLE
from tests.support.tiny import loud_prompts
from tests.support.waiting import PATIENCE_S, wait_until


def test_a_device_that_is_cut_off_spools_and_its_tracks_get_their_people_later(
    new_shop, monkeypatch
):
    shop = new_shop().open()
    shop.run("door", [0, 1, 2])
    shop.close()
    monkeypatch.setattr(uplink, "FLUSH_PATIENCE_S", 0.2)
    monkeypatch.setattr(uplink, "_FIRST_CONTACT_S", 0)
    with pytest.raises(FedPromptError, match=r"3 tracks have not reached the site.*next run"):
        shop.run("till", [0, 1, 2], at=20)
    assert [own["status"] for own in shop.events("till", "left")] == ["unknown"] * 3

    with shop.staying("till", [1], at=60):
        shop.open()
        wait_until(lambda: len(shop.events("till", "revised")) >= 4)
    late = shop.events("till", "revised")[:4]
    assert [(own["person"], own["previous_person"]) for own in late] == [
        (n, None) for n in (1, 2, 3, 2)
    ]
    assert shop.counts() == (3, 7)


def test_with_every_other_reply_lost_nothing_is_counted_twice(shop, monkeypatch):
    call, losses = uplink.Uplink.call, iter([False, False, True] * 1000)

    def lossy(self, *args, **more):
        reply = call(self, *args, **more)
        if next(losses):
            raise NoAnswerError("Lost.")
        return reply

    monkeypatch.setattr(uplink.Uplink, "call", lossy)
    with shop.staying("door", [0, 1, 2]) as door:
        door.gallery.service.store_passages(None, [Passage("in", "cam", "gate", NINE, NINE)])
        monkeypatch.setattr(uplink.Uplink, "call", call)
        wait_until(lambda: door.member.uplink.catch_up(1))
    assert shop.counts() == (3, 4)


@pytest.mark.parametrize("has_backup", [False, True])
def test_a_site_that_has_lost_its_state_gets_it_back_from_its_devices(shop, command, has_backup):
    state = shop.folder / "shop"
    shop.run("door", [0])
    command(f"edge_runtime gallery backup --state {state} old.sqlite")
    shop.service.change(1, {"name": "Ana"})
    shop.run("door", [1, 2], at=20)
    shop.close()
    shutil.rmtree(state)
    if has_backup:
        command(f"edge_runtime gallery restore --state {state} old.sqlite")
    shop.open().run("door", [0], at=60)
    assert shop.counts() == (3, 4)
    assert shop.service.named("Ana")


def test_a_recording_that_is_run_again_is_counted_once_at_the_site(shop):
    shop.run("door", [0, 1, 2])
    shop.run("door", [0, 1, 2])
    assert shop.counts() == (3, 3)
    rows = (shop.folder / "door-0.txt").read_text().splitlines(keepends=True)
    (shop.folder / "door-0.txt").write_text("".join(rows[17:]))
    shop.run("door", [0, 1, 2])
    assert shop.counts() == (2, 2)


def test_a_live_track_is_placed_by_the_sites_clock(shop, monkeypatch):
    with_news = shop.site._host.with_news_for
    monkeypatch.setattr(
        shop.site._host,
        "with_news_for",
        lambda *args: replace(with_news(*args), time=time.time() + 7200),
    )
    with shop.staying("door", [0]) as door:
        now, crops = time.time(), with_crops(door.gallery, door.gallery.crop_embedder(PEOPLE[1]))
        door.member._replica.store(
            TrackUpdate(key=7, camera="cam", start=now - 5, end=now, **crops)
        )
        door.member.uplink.catch_up(10)
        assert "7,200 s from the site's" in door.warnings()[0]
    recorded, live = (shop.service.profile(number).first_seen for number in (1, 2))
    assert recorded == NINE and live == pytest.approx(now - 5 + 7200, abs=1)


def test_a_second_device_with_the_same_id_is_named_and_loses_nothing(shop, monkeypatch):
    with shop.staying("jetson", [0]), monkeypatch.context() as patch:
        patch.setattr(uplink, "_FIRST_CONTACT_S", 0)
        twin = shop.staying("jetson", [1], at=20, state=shop.folder / "twin")
        with twin as second:
            wait_until(lambda: "its own --id" in " ".join(second.problems()))
            assert "same id" in " ".join(shop.site.problems())
    shop.run("yard", [2], at=40, state=shop.folder / "twin")
    assert shop.counts() == (3, 3)


def test_a_device_that_is_gone_is_retired_and_its_sightings_stay(shop, command):
    line = f"edge_runtime gallery devices --state {shop.folder / 'shop'} --retire"
    with shop.staying("door", [0, 1]):
        assert "Stop it" in command(f"{line} door", status=1)
    shop.service.forget(1)
    assert "door: It is out of reach" in shop.site.problems()[0]
    assert "door" not in command(f"{line} door")
    assert shop.site.problems() == [] and shop.counts() == (1, 1)
    assert shop.service.crops(shop.service.profile(2).sightings[0].key) == []


def test_the_site_moves_to_prompts_that_a_device_has_passed_and_the_other_follows(shop, bundle):
    with shop.staying("door", [0, 1]) as door, shop.staying("till", [0, 1], at=20) as till:
        shop.api.post("/v1/people?name=Cy", **picture_of(2)).raise_for_status()
        door.model.load_prompts(prompts := loud_prompts(bundle, 3))
        wait_until(lambda: version_of(till.gallery.crop_embedder.matching) == prompts.digest)
        assert till.model.prompts is None and shop.service.matching().prompts == prompts.digest
        assert len(shop.service._index()) == 5

        def found(person):
            answer = shop.api.post("/v1/search", **picture_of(person))
            return answer.is_success and answer.json()["candidates"][0]["person"]["number"]

        wait_until(lambda: [found(person) for person in range(3)] == [1, 2, 3])
        shop.close()
        shop.open()
        assert len(shop.service._index()) == 5


def test_a_device_learns_from_how_the_others_saw_its_people(shop):
    shop.run("till", [0, 2], at=20)
    with shop.staying("door", [0, 1]) as door:
        people = door.gallery.service.labelled_people(100)
    views = {own.person.number: [seen.view for seen in own.proxies] for own in people}
    assert views == {1: ["till/cam"], 3: []}

    with DeviceApp(shop.config("door", [0, 1])) as door:  # at once, as its tuning asks
        people = door.gallery.service.labelled_people(100)
    assert {own.person.number: [seen.view for seen in own.proxies] for own in people} == views


def vote(serves, round, gain=None, fingerprint="f"):
    made_of = {"version": "", "engine": "", "fingerprint": fingerprint, "matching": "bare"}
    return DeviceStatus(serves=serves, round=round, gain=gain, **made_of)


@pytest.mark.parametrize(
    ("votes", "chosen"),
    [
        ([vote("old", 1), vote("old", 1), vote("new", 2)], ("f", "old")),
        ([vote("old", 1), vote("a", 2, 1.0), vote("b", 2, 3.0)], ("f", "b")),
        ([vote("old", 1, 0.0), vote("better", 1, 9.0)], ("f", "old")),
        ([vote("bare", 0), vote("bare", 0)], ("f", "bare")),
        ([vote("bare", 0, fingerprint="g"), vote("old", 1)], ("f", "old")),
        ([vote("bare", 0, fingerprint="g")] * 2 + [vote("old", 1)], ("g", "bare")),
    ],
)
def test_the_site_goes_by_the_majority_and_does_not_flap(votes, chosen):
    fingerprint, digests = choose(votes, MatchWith(fingerprint="f", prompts="old", content=b""))
    assert (fingerprint, digests[0]) == chosen


def test_broken_messages_are_passed_over(shop, caplog):
    topics = SiteTopics("shop")
    noise = np.random.default_rng(0).bytes(300)
    with Link(shop.broker.address, [topics.down("x", "#")]) as link:
        link.next_event(10)
        link.publish(topics.up("x", "request/1"), noise)
        for name, body in enumerate([noise, b'{"method": "forget", "arguments": "{}"}']):
            link.publish(topics.up("x", f"request/{name}"), Transfer.of(body).chunk(0))
        assert all(b"FedPromptError" in link.next_event(10).payload for _ in range(2))
    shop.run("door", [0])
    assert shop.counts() == (1, 1) and "Ignored a message" in caplog.text


def test_devices_that_replay_the_same_time_wait_for_each_others_tracks(shop, caplog):
    caplog.set_level("INFO")
    with DeviceApp(shop.config("till", [0, 1])) as till, ThreadPoolExecutor(1) as pool:
        till.pipeline.step()
        till.member.uplink.catch_up(10)
        door = pool.submit(shop.run, "door", [0])
        wait_until(lambda: "Waiting for till" in caplog.text or door.done())
        assert not door.done()
        till.run()
        door.result(PATIENCE_S)
