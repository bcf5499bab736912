"""What a device tunes on and checks prompts with, given its gallery's people."""

from collections import Counter

import numpy as np
import pytest
import torch

from fedprompt.core.progress import never
from fedprompt.core.vectors import unit
from fedprompt.data.tracks import Track, crops_to_tune_on
from fedprompt.edge_runtime.federation.rollout import is_worse
from fedprompt.edge_runtime.federation.track_validation import match_scores
from fedprompt.edge_runtime.training.tracks import Tracks
from fedprompt.identity.sightings import Stored, new_key
from fedprompt.methods.base import Batch, Proxies
from fedprompt.methods.fedbprompt.losses import matches
from fedprompt.methods.fedbprompt.proxies import joined_with_proxies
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
    site.gallery._database.run("UPDATE sightings SET is_confirmed = 0")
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
    database, index = site.gallery._database, site.gallery._reindexer.index()
    theirs = Stored(new_key(), own.person, "other", "till", 1.0, 20, 25)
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
        tracks, count = Tracks(site.gallery), 0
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


def test_people_forgotten_during_a_check_score_nothing(site):
    pixels = np.random.default_rng(0).integers(256, size=(12, 32, 16, 3), dtype=np.uint8)
    site.restart(threshold=1)
    seen = [site.gallery.identify(image, "door") for image in pixels]
    validator = Tracks(site.gallery).validator()
    assert validator(site.embedder, never).all()
    for one in seen:
        site.gallery.forget(one.person.number)
    assert not validator(site.embedder, never).any()
