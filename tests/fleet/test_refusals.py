"""Bad updates and bad manners, on Mosquitto. The reason reaches the device and the status."""

from dataclasses import replace

import numpy as np
import pytest

from fedprompt.broker import limits
from fedprompt.broker.monitoring.snapshot import read_snapshot
from fedprompt.protocol.mqtt.chunks import CHUNK_BYTES, Transfer
from fedprompt.protocol.mqtt.messages import Offer
from tests.support.fleet import TOPICS, Puppet, flat_update
from tests.support.waiting import wait_until


def with_header(start, **changes):
    update = flat_update(start, "bad")
    return replace(update, header=update.header.model_copy(update=changes))


BAD_UPDATES = {
    "not finite": lambda start: flat_update(start, "bad", np.nan),
    "but the bundle takes": lambda start: flat_update(start, "bad", bias=np.ones(3, "f")),
    "--max-change is 100": lambda start: flat_update(start, "bad", 1e30),
    "--max-samples is 1,000,000": lambda start: flat_update(start, "bad", samples=10**7),
    "another sender": lambda start: flat_update(start, "good"),
    "another bundle": lambda start: with_header(start, fingerprint="0"),
    "not tuned from this round": lambda start: with_header(start, round=99),
    "This bundle's limit": lambda start: flat_update(start, "bad", bias=np.ones(10**5, "f")),
}


def is_shown(state, device, words):
    return any(r.device == device and words in r.reason for r in read_snapshot(state).refusals)


def test_bad_updates_are_refused_with_their_reasons(serve, join, state):
    with serve() as store:
        (good,) = join("good")
        for number, (reason, make) in enumerate(BAD_UPDATES.items(), 1):
            (bad,) = join("bad")
            bad.upload(store.latest, make(store.latest))
            wait_until(lambda: is_shown(state, "bad", reason))  # noqa: B023
            assert bad.await_directive(action="wait", stored=False)["refusal"]
            good.send(store.latest, number)
            good.await_directive(round=number)
            assert (store.latest.tensors["prompts"] == number).all()


def test_a_refused_device_may_try_again_once_it_has_restarted(serve, join, bundle, capture):
    with serve() as store:
        (before,) = join("bad")
        before.send(store.latest, np.inf)
        before.await_refusal("not finite")
        before.say("lost")
        after = Puppet(capture, bundle, "bad", instance="2")
        after.send(store.latest)
        after.await_directive(round=1)


def test_transfers_without_end_are_cut_off(serve, join):
    with serve() as store:
        (bad,) = join("bad")
        for name in range(limits.TRANSFERS_PER_ROUND + 1):
            bad.say(offer=Offer(tuned_from=store.latest.digest, transfer=str(name), size=9))
        bad.await_refusal("limit for one round")


@pytest.mark.parametrize("kind", ["statuses", "chunks", "noise"])
def test_a_flood_is_muted_and_the_round_goes_on(serve, join, capture, state, kind):
    with serve() as store:
        good, bad = join("good", "bad")
        for index in range(4 * limits.MESSAGE_BURST):
            if kind == "statuses":
                bad.say()
            else:
                chunk = Transfer.of(b"%d" % index).chunk(0)
                capture.link.publish(TOPICS.update("bad"), chunk if kind == "chunks" else b"?")
        bad.await_refusal("is ignored for 60 s")
        good.send(store.latest)
        good.await_directive(round=1)
        assert len(capture.on(TOPICS.directive("bad"))) < 2 * limits.MESSAGE_BURST
    assert is_shown(state, "bad", "messages a second")


def test_stray_messages_are_reported_and_do_no_harm(serve, join, capture, state):
    with serve() as store:
        (a,) = join("a")
        for topic in (TOPICS.status("a"), TOPICS.update("a"), "fedprompt/default/devices//x"):
            capture.link.publish(topic, b"\xffnoise")
        capture.link.publish(TOPICS.update("a"), Transfer.of(bytes(9 * CHUNK_BYTES)).chunk(0))
        a.await_refusal("larger than this bundle's limit")
        a.send(store.latest)
        a.await_directive(round=1)
    assert read_snapshot(state).refusal_count == 4


def test_another_backbone_and_a_full_fleet_are_turned_away(serve, bundle, other_bundle, capture):
    with serve(limits={"max_devices": 1}):
        for own, name, reason in ((other_bundle, "a", "bundle differs"), (bundle, "b", "is full")):
            (puppet := Puppet(capture, own, name)).join()
            puppet.await_refusal(reason)
            assert puppet.directive()["action"] == "wait"
