"""Real video from two cameras that overlap, with a bare export and default settings."""

import shutil

import pytest

from benchmarks import footage

pytestmark = pytest.mark.real


def test_the_ten_people_of_pets_keep_their_ids_across_both_views(real_data, tmp_path):
    cameras = footage.cameras_of(real_data("footage") / "pets-s2l1")
    shutil.copytree(real_data("peers"), tmp_path / "cache")  # the default detector, as if offline
    result = footage.measure(footage.bare_export(tmp_path), cameras, tmp_path / "run")
    assert result.settled >= 85, result
    assert result.live >= 75, result
    assert 9 <= result.reported <= 12, result
