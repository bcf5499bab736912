from fedprompt.data.crops import by_person
from fedprompt.data.layouts import read_dataset
from fedprompt.data.splits import Split
from fedprompt.demo import sites as demo_sites


def test_one_data_set_is_dealt_among_three_devices_without_its_held_out_people(sites, tmp_path):
    dealt, source = demo_sites.real_sites(sites["a"], tmp_path), read_dataset(sites["a"])
    shares = [read_dataset(path, Split(holdout=dealt.holdout)) for path in dealt.folders.values()]
    assert [len(by_person(share.train)) for share in shares] == [4, 4, 4]
    assert {crop.camera for crop in shares[0].train} == {"cam0", "cam1"}
    tuned_on = sorted(crop.path.read_bytes() for share in shares for crop in share.train)
    assert tuned_on == sorted(crop.path.read_bytes() for crop in source.train)
    assert dealt.scored["all"].test == source.test


def test_a_large_test_set_is_sampled_by_person(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(demo_sites, "_SCORED_CROPS", 12)
    scored = demo_sites.real_sites(sites["a"], tmp_path).scored["all"]
    assert [len(own) for own in by_person(scored.test).values()] == [4, 4, 4]
