"""Users' corrections, the doubts that ask for them, and the audit log."""

import json

import pytest

from fedprompt.core.errors import FedPromptError, StorageError
from fedprompt.core.vectors import unit
from fedprompt.identity.people import corrections, doubts
from fedprompt.identity.results import NotFoundError
from fedprompt.identity.store import audit
from tests.support.insides import database_of
from tests.support.scenes import PEOPLE
from tests.support.user_labels import labels_of


def visits(site, look, *starts, camera="door"):
    return [site.see(look, camera, start) for start in starts]


def reviewed_again(site, sightings):
    site.restart()
    database_of(site.gallery).queue(*site.gallery.people())
    return site.numbers(sightings)


def test_a_merge_of_two_looks_lasts(site):
    seen = visits(site, 0, 0, 100) + visits(site, 1, 200, 300, 400)
    assert site.numbers(seen) == [1, 1, 2, 2, 2]
    assert site.gallery.merge(2, 1).number == 1
    seen += visits(site, 0, 500) + visits(site, 1, 600, camera="till")
    assert reviewed_again(site, seen) == [1] * 7
    assert site.gallery.person(2).number == 1
    assert labels_of(database_of(site.gallery)).confirmed == {one.key: 1 for one in seen[:5]}


def test_a_split_of_one_look_lasts_until_a_merge_undoes_it(site):
    seen = visits(site, 0, 0, 100, 200)
    assert site.gallery.split(1, [seen[1]]).number == 2
    first, split, last = reviewed_again(site, seen)
    assert split == 2 and 2 not in (first, last)
    keys = [one.key for one in seen]
    assert labels_of(database_of(site.gallery)).different == [({keys[0], keys[2]}, {keys[1]})]
    site.gallery.merge(2, first)
    assert reviewed_again(site, seen) == [first] * 3
    assert labels_of(database_of(site.gallery)).different == []


def test_a_split_outlasts_the_sightings_that_it_was_about(site):
    old = [*visits(site, 0, 0), *visits(site, 0, 100)]
    site.gallery.split(1, [old[1]])
    beside = [site.see(0, camera, 200, beside=[one]) for camera, one in zip("ab", old, strict=True)]
    assert [one.person.number for one in beside] == [2, 1]
    database_of(site.gallery).delete(one.key for one in old)
    assert reviewed_again(site, beside) == [2, 1]


def test_undoing_part_of_a_split_leaves_the_rest(site):
    seen = visits(site, 0, 0, 100, 200)
    site.gallery.split(1, seen[1:])
    site.gallery.merge(site.gallery.split(2, [seen[2]]).number, 1)
    assert reviewed_again(site, seen) == [1, 2, 1]
    different = labels_of(database_of(site.gallery)).different
    assert ({seen[0].key}, {seen[1].key}) in different


def test_names_and_the_staff_mark_follow_a_merge(site):
    site.numbers([site.see(look, "door", 100 * look) for look in range(3)])
    gallery = site.gallery
    gallery.rename(1, "Ana\u00a0María")
    gallery.rename(2, "Bo")
    gallery.mark_staff(3)
    with pytest.raises(FedPromptError, match="is person 1"):
        gallery.rename(3, "Ana María")
    with pytest.raises(FedPromptError, match="Remove one name"):
        gallery.merge(2, 1)
    gallery.rename(2, None)
    gallery.merge(1, 2)
    gallery.merge(3, 1)
    shown = gallery.show(3)
    assert (shown.number, shown.name, shown.is_staff) == (1, "Ana\u00a0María", True)


@pytest.fixture
def unsure(site):
    """Pairs of tracks that are ever less alike, so that some are a close call either way."""
    for pair in range(24):
        alike = 0.25 + 0.02 * pair
        other = unit(alike * site.looks[pair] + (1 - alike**2) ** 0.5 * site.looks[100 + pair])
        site.see(pair, "door", 1000 * pair, noise=0)
        site.see(other, "till", 1000 * pair + 300, noise=0)
    site.gallery.settle()
    return site


def sides_of(doubt):
    return [[seen.key for seen in side.sightings] for side in (doubt.first, doubt.second)]


@pytest.mark.parametrize("is_same", [True, False])
def test_doubts_come_in_order_and_a_settled_one_never_returns(unsure, is_same):
    listed = doubts.most_doubtful(database_of(unsure.gallery), 100)
    assert [one.doubt for one in listed] == sorted((one.doubt for one in listed), reverse=True)
    assert {one.first.person == one.second.person for one in listed} == {True, False}
    asked = []
    while listed := doubts.most_doubtful(database := database_of(unsure.gallery), 1):
        sides = sorted(sides_of(listed[0]))
        assert sides not in asked
        asked.append(sides)
        corrections.answer(database, listed[0].number, is_same)
        with pytest.raises(NotFoundError):
            corrections.answer(database, listed[0].number, is_same)
        unsure.gallery.settle()
    reviewed_again(unsure, [])
    for first, second in asked:
        stored = database_of(unsure.gallery).sightings(first + second)
        assert (stored[first[0]].person == stored[second[0]].person) == is_same
    again = doubts.most_doubtful(database_of(unsure.gallery), 100)
    assert not [one for one in again if sorted(sides_of(one)) in asked]


def test_an_open_doubt_keeps_its_number_through_a_review(unsure):
    before = doubts.most_doubtful(database_of(unsure.gallery), 1)[0]
    database_of(unsure.gallery).queue(before.first.person)
    unsure.gallery.settle()
    assert doubts.most_doubtful(database_of(unsure.gallery), 1)[0].number == before.number


def test_overtaken_doubts_are_passed_over_only_once(unsure):
    database = database_of(unsure.gallery)
    before = doubts.most_doubtful(database, 100)
    query = "INSERT INTO doubts (person, other, part, gain) VALUES (?1, ?1, ?2, 9)"
    for expired in range(250):
        database.run(query, before[0].first.person.number, f"[{expired}]")
    assert doubts.most_doubtful(database, 100) == before
    assert database.one("SELECT count(*) FROM doubts") == len(before)


def test_commands_correct_a_gallery_that_is_open_and_its_listener_hears(new_site, command):
    site = new_site("device/gallery.sqlite")
    seen = visits(site, 0, 0, 100) + visits(site, 1, 200, camera="till")
    heard = []

    def gallery(words, **expected):
        return command(f"edge_runtime gallery {words} --state device", **expected)

    assert "now person 1" in gallery("merge 2 1")
    site.gallery.settle()  # with nobody listening yet
    with site.gallery.service.listening(heard.append):
        keys = [own["key"] for own in json.loads(gallery("show 2 --json"))["sightings"]]
        assert "person 3" in gallery(f"split 1 {keys[1]}")
        assert site.numbers(seen) == [1, 3, 1]
    changes = [(one.key, one.previous.number, one.person.number) for one in heard]
    assert changes == [(seen[2].key, 2, 1), (seen[1].key, 1, 3)]

    gallery("rename 1 Ana")
    gallery("staff 1")
    assert "Person 1, Ana, staff\nWay: door > till" in gallery("show 1 --crops out")
    saved = site.path.parents[1] / "out" / f"{seen[0].key}-0.jpg"
    assert [saved.read_bytes()] == site.gallery.crops(seen[0])
    assert "no person 9" in gallery("merge 9 1", status=1)
    assert "--remove" in gallery("rename 1", status=1)
    gallery("forget --name Ana")
    log = json.loads(gallery("audit --json"))["entries"]
    assert [own["action"] for own in log] == ["forget", "staff", "name", "split", "merge"]
    assert {own["via"] for own in log} == {"command"}
    assert len(gallery("audit --person 3").splitlines()) == 2
    assert b"Ana" not in site.path.read_bytes()


def test_searches_never_push_an_erasure_out_of_the_audit_log(site, monkeypatch):
    monkeypatch.setattr(audit, "MAX_SEARCHES", 3)
    database = database_of(site.gallery)
    for look in range(2):
        site.gallery.forget(site.see(look, "door", 0).person.number)
    for _ in range(10):
        audit.record(database, "search", None)
    log = [(own.action, own.via, own.person) for own in audit.entries(database, limit=99)]
    assert log == [("search", "python", None)] * 3 + [
        ("forget", "python", 2),
        ("forget", "python", 1),
    ]


def test_without_room_for_its_entry_a_search_is_answered_and_a_correction_is_not_made(
    site, monkeypatch, caplog
):
    def full(*_):
        raise StorageError("The disk is full.")

    site.numbers([site.see(look, "door", 100 * look) for look in range(2)])
    monkeypatch.setattr(audit, "record", full)
    assert len(site.gallery.search(PEOPLE[0]).candidates) == 2
    assert "missing from the audit log" in caplog.text
    with pytest.raises(StorageError):
        site.gallery.merge(2, 1)
    assert len(site.gallery.people()) == 2
