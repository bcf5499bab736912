"""Who a track is taken for, and how that is revised."""

import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Gallery
from fedprompt.identity.limits import SIGHTINGS_PER_CAMERA
from fedprompt.identity.linking import association
from fedprompt.identity.matching.nearest import VectorTable
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.identity.store import erasing
from tests.support.faults import failing
from tests.support.insides import database_of, update
from tests.support.scenes import PEOPLE
from tests.support.waiting import wait_until

DAY = 86_400


def corridor(site, people, noise, walk_s=20, every_s=15):
    """Everyone passes the door, and then the till. Gives who each track is, and its sighting."""
    passes = [(every_s * n, "door", n) for n in range(people)]
    passes += [(start + 5 + walk_s + site.rng.normal(0, 1), "till", n) for start, _, n in passes]
    passes.sort()
    return [n for *_, n in passes], [site.see(n, at, start, noise=noise) for start, at, n in passes]


def whole_people(who, numbers):
    """How many have one id, that nobody else has."""
    pairs = Counter(zip(who, numbers, strict=True))
    return sum(count == who.count(n) == numbers.count(id) for (n, id), count in pairs.items())


def is_lookalike_joined(site, cosine, later_s):
    """Someone new passes the door, and then someone who resembles them passes the till."""
    look = site.looks[300]
    other = unit(site.looks[301] - (site.looks[301] @ look) * look)
    first = site.see(look, "door", 7000, noise=0)
    lookalike = cosine * look + (1 - cosine**2) ** 0.5 * other
    return first.person == site.see(lookalike, "till", 7000 + later_s, noise=0).person


def test_the_first_people_are_told_apart_and_known_again_next_day(site):
    visits = [(0, 0), (1, 30), (0, 60), (2, 90), (1, DAY), (0, 6 * DAY)]
    seen = [site.see(look, "door", start) for look, start in visits]
    assert [one.person.number for one in seen] == site.numbers(seen) == [1, 2, 1, 3, 2, 1]
    assert [one.similarity is None for one in seen] == [True, True, False, True, False, False]


def test_a_lone_resident_stays_one_person(site):
    seen = [site.see(0, "ab"[n % 2], 600 * n, noise=0.5) for n in range(60)]
    assert set(site.numbers(seen)) == {1}


def test_walking_times_find_people_whom_appearance_alone_cannot(new_site):
    site = new_site("timed")
    who, seen = corridor(site, 100, noise=1.0)
    untimed = new_site("untimed")
    order = untimed.rng.permutation(200).tolist()
    guessed = [
        untimed.see(n // 2, "ab"[n % 2], 15 * turn, noise=1.0) for turn, n in enumerate(order)
    ]
    by_appearance = whole_people([n // 2 for n in order], untimed.numbers(guessed))
    assert whole_people(who, site.numbers(seen)) >= max(by_appearance + 20, 80)


def test_links_have_their_walking_times(new_site, command):
    site = new_site(Path("device/gallery.sqlite").resolve())
    assert "No routes yet" in command("edge_runtime gallery links --state device")
    site.numbers(corridor(site, 30, noise=0.3)[1])
    (link,) = site.gallery.links()
    assert (link.source, link.target) == ("door", "till") and link.walks >= 28
    assert 17 < link.quick_s < link.seconds < link.slow_s < 23
    assert "20 s" in command("edge_runtime gallery links --state device")
    printed = json.loads(command("edge_runtime gallery links --state device --json"))
    assert printed["links"] == [vars(link)]


@pytest.mark.parametrize(("walk_s", "is_one"), [(20, False), (-4, True)])
def test_being_on_two_cameras_at_once_counts_only_against_those_that_are_apart(
    site, walk_s, is_one
):
    site.numbers(corridor(site, 100, noise=0.6, walk_s=walk_s, every_s=60)[1])
    assert is_lookalike_joined(site, cosine=0.52, later_s=1) == is_one


@pytest.mark.parametrize(("noise", "is_one"), [(1.0, True), (0.55, False)])
def test_a_model_that_brings_people_closer_asks_more_of_a_lookalike(site, noise, is_one):
    site.numbers(corridor(site, 30, noise=noise)[1])
    assert is_lookalike_joined(site, cosine=0.25, later_s=25) == is_one


def test_twins_seen_together_stay_two_whoever_resembles_both(site):
    twins = [site.see(0, "door", 0), site.see(0, "door", 2)]
    later = [site.see(0, camera, 30 * n) for n, camera in enumerate("abcabc", 1)]
    first, second, *_ = site.numbers(twins + later)
    assert first != second


def test_a_callers_word_keeps_two_apart_on_any_camera(site):
    first = site.see(0, "door", 0)
    second = site.see(0, "yard", 100, beside=[first])
    assert site.numbers([first, second]) == [1, 2]


def test_a_track_that_grows_into_another_of_its_person_parts_from_it(site):
    first, second = site.see(0, "door", 0), site.see(0, "door", 10)
    assert first.person == second.person
    update(site.gallery, first, end=12)
    assert site.numbers([first, second]) == [1, 2]


def test_a_crowd_writes_no_pairs(site):
    seen = [site.see(0, "door", n / 10, seconds=60) for n in range(40)]
    assert len(set(site.numbers(seen))) == 40
    assert database_of(site.gallery).one("SELECT count(*) FROM together") == 0


def test_history_outlasts_crops_and_still_keeps_people_apart(site):
    twin = site.see(0, "door", 0)
    own = [site.see(0, "door", 1)]
    own += [site.see(0, "door", 20 * n, beside=[twin]) for n in range(1, SIGHTINGS_PER_CAMERA + 3)]
    database = database_of(site.gallery)
    database.run("DELETE FROM together")
    database_of(site.gallery).queue(*site.gallery.people())
    assert not database.crops(own[0].key)
    first, second, *_ = site.numbers([twin, *own])
    assert first != second


def test_better_crops_merge_and_the_old_number_leads_on(site):
    first, second = site.see(0, "door", 0), site.see(1, "yard", 30)
    heard = []
    with site.gallery.service.listening(heard.append):
        update(site.gallery, second, crops=site.crops(0))
        assert site.numbers([first, second]) == [1, 1]
    assert [(r.key, r.previous, r.person) for r in heard] == [
        (second.key, second.person, first.person)
    ]
    site.restart()
    assert site.gallery.person(2) == first.person and site.gallery.people() == [first.person]
    site.gallery.forget(1)
    assert site.gallery.person(2) is None
    assert site.gallery.people() == [] and site.gallery.person_of(first) is None


def test_a_merge_can_be_undone_and_the_old_number_follows_its_track(site):
    first, second = site.see(0, "door", 0), site.see(1, "yard", 30)
    for look, numbers in ((0, [1, 1]), (1, [1, 3])):
        update(site.gallery, second, crops=site.crops(look))
        assert site.numbers([first, second]) == numbers
        assert site.gallery.person(2) == site.gallery.person_of(second)


def test_revisions_come_in_the_background_and_after_a_restart(site):
    first, second = site.see(0, "door", 0), site.see(1, "yard", 30)
    update(site.gallery, second, crops=site.crops(0))
    site.restart()
    with site.gallery as gallery:
        wait_until(lambda: gallery.person_of(second) == first.person)


def test_what_a_user_said_is_never_overruled(embedder, tmp_path):
    gallery = Gallery(embedder, tmp_path / "gallery")
    seen = gallery.identify(PEOPLE[0], "door", start=0)
    ana = gallery.enrol("Ana", PEOPLE[1], person=seen.person.number)  # in other clothes
    twins = [gallery.enrol(name, PEOPLE[2]) for name in ("Bo", "Cy")]
    again = [gallery.identify(PEOPLE[n], "yard", start=100 + 50 * n) for n in (0, 1)]
    gallery.settle()
    assert [gallery.person_of(one) for one in (seen, *again)] == [ana] * 3
    assert gallery.people() == [ana, *twins]


def test_a_search_gives_probabilities_that_agree_with_its_answer(embedder, tmp_path):
    gallery = Gallery(embedder, tmp_path / "gallery")
    for number in range(4):
        gallery.enrol(f"p{number}", PEOPLE[number])
    known, unknown = gallery.search(PEOPLE[0]), gallery.search(PEOPLE[9])
    assert known.match.probability > 0.99 and known.match.similarity >= known.threshold
    assert unknown.match is None and unknown.candidates[0].similarity < unknown.threshold
    chances = [match.probability for match in unknown.candidates]
    assert chances == sorted(chances, reverse=True) and chances[0] < 0.5 and sum(chances) < 1


def test_retention_counts_from_storing_so_that_an_old_recording_stays(site):
    seen = site.see(0, "door", 0)  # in 1970
    site.restart(retention="1h")
    assert site.gallery.person_of(seen) == seen.person


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ({"start": 9, "end": 8}, "before its start"),
        ({"start": float("nan")}, "seconds since 1970"),
        ({"end": 1.7e12}, "seconds since 1970"),
        ({"start": "noon"}, "seconds since 1970"),
    ],
)
def test_times_that_make_no_sense_are_refused(site, times, words):
    with pytest.raises(FedPromptError, match=words):
        site.gallery.identify(PEOPLE[0], "door", **times)
    assert site.gallery.people() == []


def test_a_large_table_finds_the_nearest_after_removals_and_replacements():
    rng = np.random.default_rng(0)
    vectors = unit(rng.standard_normal((5000, 96)))
    table = VectorTable(96)
    table.put(range(5000), -vectors)
    table.put(range(5000), vectors)
    for key in range(0, 5000, 2):
        table.remove(key)
    for key in (1, 2501, 4999):
        blurred = unit(vectors[key] + unit(rng.standard_normal(96)))
        nearest = table.nearest(blurred, 10)
        assert next(iter(nearest)) == key and all(found % 2 for found in nearest)
        assert nearest[key] == pytest.approx(vectors[key] @ blurred, abs=1e-3)


def test_an_old_number_cannot_rename_whom_it_was_merged_into(site):
    site.see(0, "door", 0)
    site.gallery.enrol("Ana", PEOPLE[0], person=1)
    update(site.gallery, second := site.see(1, "yard", 30), crops=site.crops(0))
    assert site.numbers([second]) == [1]
    with pytest.raises(FedPromptError, match="merged into person 1"):
        site.gallery.enrol("Ben", PEOPLE[1], person=2)
    assert site.gallery.person(1).name == "Ana"


def test_copies_that_release_0_2_heard_under_a_former_id_are_forgotten_too(site):
    database = database_of(site.gallery)
    seen = [site.see(0, "door", 0), site.see(1, "yard", 30)]
    site.gallery.merge(2, 1)
    former = database.get_or_create_person(seen[1].person.fleet_id)
    database.add(SightingRecord(7, former, "peer", "hall", time.time(), 90, 95))
    site.gallery.forget(1)
    assert site.gallery.people() == [] and erasing.is_forgotten(database, former.fleet_id)


def test_a_review_that_fails_holds_up_no_track(site, caplog):
    with failing(association, "Review"):
        seen = [site.see(look, "door", look, seconds=30) for look in range(12)]
    assert "injected" in caplog.text and len(set(site.numbers(seen))) == 12


def test_someone_enrolled_in_many_outfits_is_known_at_once_in_each(embedder, tmp_path):
    gallery = Gallery(embedder, tmp_path / "gallery")
    for look in range(4):
        ana = gallery.enrol("Ana", PEOPLE[look])
    seen = [gallery.identify(PEOPLE[look], "door", start=100 * look) for look in range(4)]
    assert [one.person for one in seen] == [ana] * 4
    gallery.settle()
    assert [gallery.person_of(one) for one in seen] == [ana] * 4
