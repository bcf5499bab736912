"""What real footage asks of linking, on made-up vectors: few people, faults, and strangers."""

from collections import Counter

import numpy as np
import pytest

from fedprompt.core.vectors import unit
from fedprompt.core.workers import Worker
from fedprompt.identity.linking import association
from fedprompt.identity.matching.standardising import Standardiser
from fedprompt.protocol.tracks import Revision
from tests.identity.test_association import whole_people
from tests.support.insides import database_of, identify_embedded, service_of, update

DAY = "1970-01-01"
NOON = 43_200


def stay(site, people, turns, tint, noise):
    """They are all on two cameras at once, each with its own cast, in tracks of 10 s."""
    who, seen = [], []
    for turn in range(turns):
        for camera, cast in (("a", site.looks[398]), ("b", site.looks[399])):
            for n in range(people):
                look = unit(site.looks[n] + tint * cast)
                seen.append(site.see(look, camera, NOON + 11 * turn + n / 4, 10, noise, count=12))
                who.append(n)
        site.gallery.service.review()
    return who, seen


def test_a_few_people_on_overlapping_cameras_get_one_id_each_and_count_once(site):
    heard = []
    with site.gallery.service.listening(heard.append):
        who, seen = stay(site, 8, turns=4, tint=1.0, noise=0.5)
        assert whole_people(who, site.numbers(seen)) == 8
    assert sum(isinstance(answer, Revision) for answer in heard) < len(seen) / 2
    report = site.gallery.service.report(since=DAY, timezone="UTC")
    assert (report.people, report.visits, max(hour.peak_occupancy for hour in report.hours)) == (
        8,
        8,
        8,
    )


@pytest.mark.parametrize("people", [1, 2])
def test_the_cameras_means_do_not_cancel_one_or_two_people(site, people):
    who, seen = stay(site, people, turns=8, tint=0.5, noise=0.5)
    assert whole_people(who, site.numbers(seen)) == people


def test_a_stream_of_strangers_stays_strangers(site):
    seen = [site.see(n, "street", 2 * n, seconds=10, count=12) for n in range(100)]
    assert len(set(site.numbers(seen))) >= 95


def test_a_second_of_overlap_is_forgiven(site):
    seen = [site.see(0, "door", start, seconds=20, count=12) for start in (0, 19)]
    assert [one.person.number for one in seen] == [1, 2]
    assert site.numbers(seen) == [1, 1]


def test_a_double_box_leaves_and_does_not_keep_its_person_in_two(site):
    first = site.see(0, "door", 0, seconds=20, count=12)
    double = site.see(0, "door", 10, seconds=2, noise=0.1, count=12)
    later = [site.see(0, "door", 30 * n, seconds=20, noise=0.1, count=12) for n in range(1, 5)]
    assert site.numbers([first, *later]) == [1] * 5
    assert site.numbers([double]) != [1]


def test_two_tracks_that_were_given_each_others_person_trade_places(site):
    for look in (0, 1):
        site.see(look, "door", 0, count=12)
    crossed = [site.see(look, "door", 30, count=2) for look in (1, 0)]
    for look, seen in enumerate(crossed):
        update(site.gallery, seen, crops=site.crops(look) * 12)
    assert site.numbers(crossed) == [1, 2]


def test_a_number_stays_with_who_first_had_it_when_most_of_its_tracks_leave(site):
    seen = [site.see(0, "door", 30 * n, count=12) for n in range(4)]
    for later in seen[1:]:
        update(site.gallery, later, crops=site.crops(1) * 12)
    assert site.numbers(seen) == [1, 2, 2, 2]


@pytest.mark.parametrize(("count", "number"), [(12, 1), (1, 2)])
def test_a_merge_keeps_the_older_number_unless_that_was_barely_seen(site, count, number):
    first = site.see(1, "yard", 0, count=count)
    later = [site.see(0, "door", 30 * n, count=12) for n in range(1, 4)]
    update(site.gallery, first, crops=site.crops(0) * count)
    assert site.numbers([first, *later]) == [number] * 4


def test_a_scrap_is_no_visit_unless_it_joins_one_or_a_user_vouches_for_it(site):
    def counts():
        report = site.gallery.service.report(since=DAY, timezone="UTC")
        return report.people, report.visits, report.returning

    site.see(0, "door", NOON - 3600, is_scrap=True)
    site.see(0, "door", NOON, count=12)
    site.see(0, "door", NOON + 10, is_scrap=True)
    stray = site.see(1, "door", NOON, is_scrap=True)
    assert counts() == (1, 1, 0)
    site.gallery.rename(stray.person.number, "Ana")
    assert counts() == (2, 2, 0)


def test_whitening_damps_what_a_crowd_shares_and_leaves_a_few_people_alone():
    rng = np.random.default_rng(0)
    shirts = np.outer(rng.choice([-1, 1], 600), np.eye(64)[0])
    vectors = unit(shirts + unit(rng.standard_normal((600, 64)))).astype(np.float32)

    def share_of_shirts(people):
        fitted = Standardiser.fit(
            vectors[:people], ["a"] * people, np.arange(people), np.ones(people)
        )
        return np.mean(fitted(vectors, ["a"] * 600)[:, 0] ** 2)

    assert share_of_shirts(600) < 0.1 and share_of_shirts(8) > 0.4


def corridor(site, order):
    """Forty people walk from one device's camera to another's. Give who each was, and the ids."""
    tracks = [
        (6 * person + 20 * step, camera, person, site.crops(person, 0.6) * 4)
        for person in range(40)
        for step, camera in enumerate(("one/door", "two/till", "one/door"))
    ]
    tracks.sort(key=order)
    seen = [
        identify_embedded(site.gallery, crops, camera, start, start + 8)
        for start, camera, _, crops in tracks
    ]
    return [person for _, _, person, _ in tracks], site.numbers(seen)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_device_that_sends_everything_late_gives_the_people_of_a_calm_run(new_site, direction):
    def late(track):
        start, camera, *_ = track
        return (1, direction * start) if camera == "two/till" else (0, start)

    calm, cut_off = corridor(new_site("calm"), lambda own: own[0]), corridor(new_site("late"), late)
    assert abs(len(set(cut_off[1])) - len(set(calm[1]))) <= 2
    assert whole_people(*cut_off) >= whole_people(*calm) - 2 >= 34


def test_a_site_is_learnt_from_all_devices_at_the_time_of_a_late_ones_tracks(site, monkeypatch):
    monkeypatch.setattr(association, "_TRACKS_LEARNT_FROM", 10)
    for camera in ("one/door", "two/till"):
        for person in range(20):
            site.see(person, camera, 30 * person + len(camera))
    learnt = service_of(site.gallery)._association._tracks_to_learn_from()
    assert Counter(track.camera for track in learnt) == {"one/door": 5, "two/till": 5}


def test_a_track_waits_for_no_review_while_a_worker_is_there_to_do_them(site):
    reviser = service_of(site.gallery)._reviser
    (worker := Worker("revision")).rest = lambda seconds: None
    reviser.step(worker)
    for person in range(12):
        site.see(person, "door", person, seconds=30)
    assert database_of(site.gallery).count("pending") == 12
    worker.stopping.set()
    site.see(12, "door", 12, seconds=30)
    assert database_of(site.gallery).count("pending") < 12
