"""Real video from two cameras that overlap, with a bare export and default settings."""

import json
import shutil
from dataclasses import replace

import pytest

from benchmarks import counts, footage

pytestmark = pytest.mark.real


def test_the_ten_people_of_pets_keep_their_ids_and_are_counted_truly(real_data, tmp_path):
    filmed = footage.cameras_of(real_data("footage") / "pets-s2l1")
    cameras = [replace(camera, layout=counts.grid()) for camera in filmed]
    shutil.copytree(real_data("peers"), tmp_path / "cache")  # the default detector, as if offline
    result = footage.measure(footage.bare_export(tmp_path), cameras, tmp_path / "run")
    assert result.settled >= 85, result
    assert result.live >= 75, result
    assert 9 <= result.reported <= 12, result
    truth = counts.true_counts(footage.named(cameras), counts.grid())
    found = counts.reported_counts(json.loads((tmp_path / "run" / footage.REPORT).read_text()))
    assert found.crossings.total() == pytest.approx(truth.crossings.total(), rel=0.05)
    assert found.zone_s.total() == pytest.approx(truth.zone_s.total(), rel=0.1)
