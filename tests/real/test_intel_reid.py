"""Intel's person-reidentification-retail-0277 as a bundle."""

import pytest

from fedprompt.edge_runtime.learning.channel_tuner import checked_network
from fedprompt.export.fixed_model import export_fixed_model
from fedprompt.export.presets import INTEL, PRESETS
from tests.support.reid_graphs import assert_as_openvino
from tests.support.tiny import noise

pytestmark = pytest.mark.real


def test_torch_can_tune_its_prompts(real_data, tmp_path):
    bundle = export_fixed_model(real_data("peers") / INTEL.name, tmp_path, PRESETS["intel"])
    assert bundle.spec.shapes["prompts"] == (2, 4 * 384 + 4 * 512)
    assert checked_network(bundle, threads=None)


def test_it_is_the_pinned_one_and_gives_what_openvino_gives(real_data, tmp_path):
    peers = real_data("peers")
    assert all(file.is_at(peers / file.name) for file in INTEL.files)
    assert_as_openvino(peers / INTEL.name, tmp_path, noise(3, (256, 128)))
