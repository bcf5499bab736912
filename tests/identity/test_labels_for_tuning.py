"""What a device tunes on and checks prompts with, given its gallery's people."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.unlinked import never_link
from fedprompt.core.errors import CancelledError
from fedprompt.core.progress import never
from fedprompt.core.vectors import unit
from fedprompt.data.crops import by_person
from fedprompt.data.tracks import Track, crops_to_tune_on
from fedprompt.edge_runtime.crops.embedding import as_jpegs
from fedprompt.edge_runtime.federation.comparison import is_worse
from fedprompt.edge_runtime.learning.track_validation import match_scores, validator_of_people
from fedprompt.edge_runtime.learning.tracks import Tracks
from fedprompt.formats.prompts import Prompts
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.methods.base import Batch, Proxies
from fedprompt.methods.fedbprompt.losses import joined_with_proxies, matches
from fedprompt.protocol.tracks import new_key
from tests.support.insides import database_of, identify_embedded, index_of
from tests.support.tiny import loud_prompts


def walk(site, people, cameras=("door", "till")):
    return [
        [site.see(person, camera, 100 * person + 20 * turn) for turn, camera in enumerate(cameras)]
        for person in people
    ]


def track(key, camera, certainty=1.0, **more):
    return Track(
        key=key, camera=camera, certainty=lambda _: certainty, **{"crops": [object]} | more
    )


def test_the_labels_are_the_gallerys_people_and_a_weak_link_is_less_certain(site):
    seen = walk(site, range(30))
    odd = site.see(99, "yard", 9000)
    site.gallery.merge(seen[0][0].person.number, odd.person.number)
    database_of(site.gallery).run("UPDATE sightings SET is_confirmed = 0")
    people = list(Tracks(site.gallery).people().values())
    keys = {frozenset(one.key for one in person) for person in people}
    assert keys >= {frozenset(one.key for one in own) for own in seen[1:]}
    certainty = {one.key: one.certainty for person in people for one in person}
    assert certainty[odd.key](seen[0][0].key) < 0.5
    assert certainty[seen[0][1].key](seen[0][0].key) > 0.99


def test_a_users_merge_is_a_certain_label(site):
    walk(site, range(20))
    first, second = site.see(50, "door", 9000), site.see(51, "till", 9900)
    site.gallery.merge(first.person.number, second.person.number)
    merged = Tracks(site.gallery).people()[site.gallery.person_of(first)]
    assert [one.key for one in merged] == [first.key, second.key]
    assert merged[0].certainty(second.key) == 1


def test_a_track_takes_part_as_often_as_it_is_certain():
    people = [[track(0, "a", 0.25), track(1, "b", 0.25)]]
    rounds = Counter(
        " ".join(crop.viewpoint for crop in crops_to_tune_on(people, seed)) for seed in range(400)
    )
    assert rounds.keys() == {"a b", "a a/restyled", "b b/restyled"}
    assert 70 < rounds["a b"] < 130


def test_another_devices_sighting_is_a_proxy_for_a_lone_camera(site):
    (own,), *_ = walk(site, range(20), ["door"])
    database, index = database_of(site.gallery), index_of(site.gallery)
    theirs = SightingRecord(new_key(), own.person, "other", "till", 1.0, 20, 25)
    with database.transaction():
        database.add(theirs)
        database.put_vector(theirs.key, index.version, site.crops(0)[0].vector)
    index.catch_up()
    person = Tracks(site.gallery).people()[own.person]
    (crop,) = crops_to_tune_on([person], 0)
    assert crop.viewpoint == "door" and crop.proxies[0] @ site.looks[0] > 0.85


def test_a_proxy_comes_out_of_the_neck_as_it_was_sent_and_is_its_persons_match():
    rng = np.random.default_rng(0)
    features = torch.tensor(5 + rng.standard_normal((4, 8)), dtype=torch.float32)
    damping = torch.diag(torch.linspace(0.2, 1, 8))
    proxies = Proxies(torch.eye(8)[:1] * 0.6 + torch.eye(8)[7:] * 0.8, torch.tensor([1]))
    batch = Batch(inputs=features, labels=torch.tensor([0, 0, 1, 1]), cameras=torch.zeros(4).long())
    joined, larger = joined_with_proxies(features, batch, proxies, damping)
    embedded = unit(((joined[4:] - features.mean(0)) @ damping).numpy())
    assert embedded == pytest.approx(proxies.vectors.numpy(), abs=1e-5)
    assert matches(larger)[2].tolist() == [False, False, False, False, True]


def test_each_round_uses_up_new_tracks_even_across_a_restart(site):
    def rounds():
        tracks, count = Tracks(site.gallery, rounds_per_track=10), 0
        while tracks.has_new():
            tracks.to_tune_on(loud_prompts(site.embedder.bundle))
            count += 1
        return count

    walk(site, range(25))
    assert rounds() == 3
    site.restart()
    assert rounds() == 0
    walk(site, range(25, 32))
    assert rounds() == 1


def test_the_score_follows_how_well_people_are_found_and_ignores_a_cameras_cast():
    rng = np.random.default_rng(0)
    people, cameras = np.divmod(np.arange(120), 2)
    looks, blur = unit(rng.standard_normal((60, 64))), unit(rng.standard_normal((120, 64)))

    def scores(noise, cast=0.0):
        vectors = unit(looks[people] + noise * blur + cast * np.eye(64)[cameras])
        return np.array(list(match_scores(vectors, people, cameras).values()))

    assert 50 < scores(1.2).mean() < 90
    assert is_worse(scores(1.3), scores(1.2)) and not is_worse(scores(1.2), scores(1.3))
    assert scores(1.2, cast=1).mean() == pytest.approx(scores(1.2).mean(), abs=3)


def test_people_forgotten_during_a_check_score_nothing(site, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(12, 32, 16, 3), dtype=np.uint8)
    never_link(monkeypatch.setattr)
    seen = [site.gallery.identify(image, "door") for image in pixels]
    validator = Tracks(site.gallery).validator()
    assert validator(site.embedder, never).all()
    for one in seen:
        site.gallery.forget(one.person.number)
    assert not validator(site.embedder, never).any()


def labels_of(people):
    """The keys under each label. Each track's one crop is its key."""
    found = {}
    for crop in crops_to_tune_on(people, 0):
        found.setdefault(crop.label, set()).add(crop.load)
    return sorted(map(sorted, found.values()))


def looking(key, camera, look, **more):
    return track(key, camera, crops=[key], vector=unit(np.array(look, float)), **more)


def test_clear_mutual_matches_join_people_whom_the_gallery_left_in_pieces():
    looks = {"a": [[1, 0, 0], [0, 1, 0]], "b": [[1, 0, 0.3], [0, 1, 0.3], [0, 1, -0.35]]}
    seen = [(camera, look) for camera, own in looks.items() for look in own]
    people = [[looking(key, *own)] for key, own in enumerate(seen)]
    assert labels_of(people) == [[0, 2], [1], [3], [4]]  # 3 and 4 are about as like 1


def test_a_match_never_gives_a_person_two_tracks_of_one_camera():
    linked = [looking(0, "a", [1, 0, 0]), looking(1, "b", [0, 1, 0])]
    others = [[looking(2, "b", [1, 0, 0])], [looking(3, "a", [0, 0, 1])]]
    assert labels_of([linked, *others]) == [[0, 1], [2], [3]]


def test_a_users_split_outweighs_a_mutual_match(site):
    seen = walk(site, range(20))
    site.gallery.split(seen[0][0].person.number, [seen[0][1].key])
    database_of(site.gallery).run("UPDATE sightings SET is_confirmed = 0")  # the ruling is enough

    def are_joined(people):
        crops = crops_to_tune_on(people, 0)
        keys = {one.key for one in seen[0]}
        return len({crop.label for crop in crops if crop.load.args[0] in keys}) == 1

    people = list(Tracks(site.gallery).people().values())
    assert not are_joined(people)
    assert are_joined([[replace(one, is_corrected=False) for one in own] for own in people])


def test_tracks_are_matched_by_the_rounds_prompts_when_the_gallery_trails_them(site, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(24, 4, 2, 3), dtype=np.uint8)
    never_link(monkeypatch.setattr)
    for camera in ("door", "till"):
        for image in pixels:  # the same picture twice, stored with vectors that say nothing
            (crop,) = site.crops(int(site.rng.integers(400)))
            (jpeg,) = as_jpegs([image], site.embedder.bundle.architecture.size)
            at = site.rng.uniform(0, 1e6)
            identify_embedded(site.gallery, [replace(crop, jpeg=jpeg)], camera, at, at)
    loud = loud_prompts(site.embedder.bundle)
    centre = site.embedder.trying(loud).features(list(pixels)).mean(0)  # or all look alike to it
    start = Prompts.create(loud.header, loud.tensors | {"centre": centre})
    tracks = Tracks(site.gallery)
    people = by_person(crop for crop in tracks.to_tune_on(start) if crop.style is None)
    pairs = [[crop.open().tobytes() for crop in own] for own in people.values() if len(own) == 2]
    assert sum(first == second for first, second in pairs) >= 5
    with pytest.raises(CancelledError):
        tracks.to_tune_on(start, lambda: True)


@pytest.mark.parametrize(
    ("count", "evidence"), [(7, "stand-ins"), (31, "few tracks"), (32, "tracks")]
)
def test_what_a_check_can_prove_follows_how_many_people_are_held_out(count, evidence):
    people = [[track(2 * n, "a"), track(2 * n + 1, "b")] for n in range(count + 40)]
    assert validator_of_people(people[:count], people[count:]).evidence == evidence
