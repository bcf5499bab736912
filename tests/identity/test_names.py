"""A name, a search's match and an alert are given only when they are sure. Vectors are made up."""

import numpy as np
import pytest
from PIL import Image

from fedprompt.core.errors import FedPromptError
from fedprompt.core.vectors import unit
from fedprompt.identity.matching.cohort import Cohort
from fedprompt.protocol.tracks import SURE, Alert, Revision
from tests.support.insides import update
from tests.support.scenes import PEOPLE

HOUR = 3600


def picture(site, look, noise=0.0):
    return site.gallery.crop_embedder.embedding(site.crops(look, noise))


def enrol(site, name, look, person=None):
    return site.gallery.service.enrol(name, picture(site, look), [b"jpeg"], person)


def search(site, *looks):
    return site.gallery.service.search([picture(site, look) for look in looks], None, 5)


def lookalike(site, look, cosine=0.7):
    """Alike enough to be linked, and not enough to be sure."""
    own, other = site.looks[look], site.looks[399]
    return cosine * own + np.sqrt(max(1 - cosine**2, 0)) * unit(other - (other @ own) * own)


@pytest.fixture
def crowded(site):
    for look in range(100, 130):
        site.see(look, "door", 20 * look)
    return site


@pytest.fixture
def heard(site):
    answers = []
    with site.gallery.service.listening(answers.append):
        yield answers


def test_enrolling_a_lookalike_never_names_a_visitor(crowded):
    visitor = crowded.see(0, "door", HOUR, noise=0)
    ana = enrol(crowded, "Ana", lookalike(crowded, 0))
    assert crowded.numbers([visitor]) == [visitor.person.number] != [ana.number]
    assert crowded.gallery.person(visitor.person.number).name is None
    (doubt,) = crowded.gallery.service.most_doubtful(1)
    assert {doubt.first.person, doubt.second.person} == {visitor.person, ana}


def test_an_enrolment_is_a_new_person_and_takes_over_a_visitor_only_once_that_is_sure(
    crowded, heard
):
    visitor = crowded.see(0, "door", HOUR, noise=0.05)
    assert enrol(crowded, "Ana", 0) != visitor.person
    crowded.gallery.settle()
    assert crowded.gallery.person_of(visitor).name == "Ana"
    assert not any(isinstance(answer, Alert) for answer in heard)  # that visit is no news


def test_enrolling_by_number_does_not_rename_someone(site):
    ana = enrol(site, "Ana", 0)
    with pytest.raises(FedPromptError, match="is 'Ana'"):
        enrol(site, "Ben", 1, person=ana.number)


@pytest.mark.parametrize("size", [(768, 576), (360, 640), (1080, 1920), (100, 100), (10, 300)])
def test_a_picture_that_is_not_cut_to_one_person_is_refused(site, size):
    with pytest.raises(FedPromptError, match="not the shape of one person"):
        site.gallery.enrol("Ana", [PEOPLE[0], Image.new("RGB", size)])
    assert site.gallery.people() == []


def test_a_doubtful_track_has_the_number_and_only_possibly_the_name(crowded):
    ana = enrol(crowded, "Ana", 0)
    seen = crowded.see(lookalike(crowded, 0), "door", HOUR, noise=0)
    assert (seen.person.number, seen.person.name, seen.possibly) == (ana.number, None, "Ana")
    assert 0 < seen.probability < SURE
    crowded.gallery.settle()
    assert crowded.gallery.person_of(seen).name is None


def test_a_lookalike_cannot_vouch_for_themselves_and_nor_does_a_users_other_change(crowded):
    ana, look = enrol(crowded, "Ana", 0), lookalike(crowded, 0)
    seen = [crowded.see(look, "door", HOUR + 10 * turn, noise=0) for turn in range(3)]
    assert crowded.numbers(seen) == [ana.number] * 3
    crowded.gallery.rename(ana.number, "Anna")
    crowded.gallery.mark_staff(ana.number)
    enrol(crowded, "Anna", 0, person=ana.number)
    crowded.gallery.settle()
    assert [crowded.gallery.person_of(one).name for one in seen] == [None] * 3
    (found,) = search(crowded, look)
    assert found.match is None and found.possible.person.name == "Anna"


@pytest.mark.parametrize("by_command", [True, False])
def test_a_user_sees_and_confirms_what_is_only_possibly_someone(new_site, command, by_command):
    site = new_site("device/gallery.sqlite")
    enrol(site, "Ana", 0)
    seen = site.see(lookalike(site, 0, 0.8), "door", HOUR, noise=0)
    if by_command:
        assert "possibly them" in command("edge_runtime gallery show --state device 1")
        command(f"edge_runtime gallery confirm --state device 1 {seen.key}")
    else:
        site.gallery.confirm(1, [seen])
    assert (seen.possibly, site.gallery.person_of(seen).name) == ("Ana", "Ana")


def test_a_track_earns_and_loses_the_name_with_its_crops_and_listeners_hear(crowded, heard):
    ana = enrol(crowded, "Ana", 0)
    seen = crowded.see(lookalike(crowded, 0), "door", HOUR, noise=0)
    for look in (0, lookalike(crowded, 0)):
        update(crowded.gallery, seen, crops=crowded.crops(look, 0) * 4)
        crowded.gallery.settle()
    changes = [own for own in heard if isinstance(own, Revision) and own.key == seen.key]
    assert [(own.person.name, own.possibly) for own in changes] == [("Ana", None), (None, "Ana")]
    assert {own.previous for own in changes} == {ana}
    assert changes[0].probability >= SURE > changes[1].probability


def test_someone_who_was_only_named_keeps_the_name_once_their_first_tracks_are_history(crowded):
    crowded.gallery.rename(crowded.see(0, "door", HOUR, noise=0.05).person.number, "Ana")
    for turn in range(1, 30):
        seen = crowded.see(0, "door", HOUR + 20 * turn, noise=0.05)
        crowded.gallery.service.review()
    assert seen.person.name == crowded.gallery.person_of(seen).name == "Ana"


def test_an_alert_comes_once_a_visit_whenever_its_tracks_arrive(crowded, heard):
    enrol(crowded, "Ana", 0)
    crowded.gallery.rename(crowded.see(1, "door", HOUR).person.number, "Ben")  # not enrolled
    crowded.see(lookalike(crowded, 0), "door", 5 * HOUR, noise=0)
    visits = [(2 * HOUR, "one/door"), (2 * HOUR + 500, "two/till"), (3 * HOUR, "one/door")]
    late = [(2 * HOUR - 30, "three/yard"), (2 * HOUR + 1000, "three/yard"), (HOUR, "three/yard")]
    for start, camera in visits + late:
        crowded.see(0, camera, start, noise=0)
        crowded.see(1, camera, start, noise=0)
    crowded.gallery.settle()
    alerts = [own for own in heard if isinstance(own, Alert)]
    assert [own.end - 5 for own in alerts] == [2 * HOUR, 3 * HOUR, HOUR]
    assert all(own.person.name == "Ana" and own.probability >= SURE for own in alerts)
    crowded.restart()
    with crowded.gallery.service.listening((after := []).append):
        assert crowded.see(0, "two/till", 3 * HOUR + 60, noise=0).person.name == "Ana"
    assert not any(isinstance(answer, Alert) for answer in after)


def test_an_alert_that_is_not_sure_says_possibly_and_is_not_repeated(crowded, heard):
    enrol(crowded, "Ana", 0)
    seen = crowded.see(lookalike(crowded, 0), "door", HOUR, noise=0)
    for cosine in (*np.arange(0.72, 1, 0.02), 1):
        update(crowded.gallery, seen, crops=crowded.crops(lookalike(crowded, 0, cosine), 0))
        crowded.gallery.settle()
    (alert,) = [own for own in heard if isinstance(own, Alert)]
    assert (alert.person.name, alert.possibly) == (None, "Ana") and 0.9 <= alert.probability < SURE
    assert crowded.gallery.person_of(seen).name == "Ana"


def test_a_search_says_found_possibly_or_nothing(crowded):
    ana = enrol(crowded, "Ana", 0)
    sure, alike, other = (search(crowded, own)[0] for own in (0, lookalike(crowded, 0), 1))
    assert (sure.match.person, sure.possible) == (ana, None)
    assert (alike.match, alike.possible.person) == (None, ana)
    assert alike.possible.similarity < alike.threshold <= sure.match.similarity
    assert other.match is None and other.candidates[0].probability < alike.possible.probability


def test_two_people_of_one_photo_are_never_the_same_one(crowded):
    enrol(crowded, "Ana", 0)
    for looks in ((0, 0), (lookalike(crowded, 0), 0)):
        named = [found.match or found.possible for found in search(crowded, *looks)]
        assert sum(bool(match and match.person.name) for match in named) == 1
    assert [found.match for found in search(crowded, 0, 0)] == [None, None]


def test_neither_of_two_who_look_the_same_is_found(site):
    for name in ("Ana", "Her twin"):
        enrol(site, name, 0)
    (found,) = search(site, 0)
    assert found.match is None and 0.4 < found.possible.probability <= 0.5


def test_two_photos_do_not_match_just_because_neither_looks_like_the_cameras(crowded):
    photos = unit(1.5 * crowded.looks[398] + crowded.looks[:8])
    for number, look in enumerate(photos[:4]):
        enrol(crowded, f"p{number}", look)
    assert [search(crowded, look)[0].match for look in photos[4:]] == [None] * 4


@pytest.mark.parametrize(("axes", "shared"), [(8, 0), (64, 0), (64, 5), (512, 0)])
@pytest.mark.parametrize("people", [20, 1000])
def test_hardly_a_stranger_is_found_whatever_the_backbone_and_the_crowd(axes, shared, people):
    rng = np.random.default_rng(0)
    looks = unit(rng.standard_normal((people + 300, axes)) + shared)
    known, found = looks[:people], 0
    for stranger in looks[people:]:
        best = (known @ stranger).argmax()
        cohort = Cohort(
            vectors=np.delete(known, best, 0),
            people=np.arange(people - 1),
            is_sampled=np.ones(people - 1, bool),
            size=people - 1,
            drawn=np.zeros(3),
        )
        found += cohort.leads(stranger[None], known[[best]]).of_a_picture().item() >= np.log(49)
    assert found <= 1
