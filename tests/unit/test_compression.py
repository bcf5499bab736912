import numpy as np
import pytest

from benchmarks.fleet.scale import aggregator_bundle
from fedprompt.formats.bundle import FIRST_PROMPTS
from fedprompt.formats.compression import compress, expand
from fedprompt.formats.prompts import Prompts, Update
from fedprompt.protocol.mqtt.chunks import Transfer

VIT_B_BYTES = 4 * 85_746_432  # at 256x128, without a head


@pytest.mark.parametrize(("encoding", "error"), [("fp32", 0), ("fp16", 1e-5), ("int8", 2e-4)])
def test_an_update_comes_back_close_to_what_was_tuned(encoding, error):
    rng = np.random.default_rng(0)
    start = {"prompts": rng.standard_normal((2, 5, 64), np.float32), "bias": np.ones(5, "f")}
    tuned = start | {
        "prompts": start["prompts"] + 0.01 * rng.standard_normal((2, 5, 64), np.float32),
        "prototypes": 0.01 * rng.standard_normal((3, 8), np.float32),
        "none": np.zeros((0, 8), np.float32),
        "prototype_classes": np.int32([0, 2, 2]),
    }
    found = expand(compress(tuned, start, encoding, {})[0], start, "It")
    assert {name: t.dtype for name, t in found.items()} == {n: t.dtype for n, t in tuned.items()}
    for name, tensor in tuned.items():
        np.testing.assert_allclose(found[name], tensor, rtol=0, atol=error)


def test_changes_too_small_for_int8_get_through_in_later_rounds():
    change = np.float32([1, 0.001, -0.002])

    def after_100_rounds(feedback):
        start, carried = {"x": np.zeros(3, np.float32)}, {}
        for _ in range(100):
            sent, lost = compress({"x": start["x"] + change}, start, "int8", carried)
            start, carried = expand(sent, start, "It"), lost if feedback else {}
        return start["x"]

    np.testing.assert_allclose(after_100_rounds(True), 100 * change, atol=0.005)
    assert after_100_rounds(False)[1:].tolist() == [0, 0]


def test_an_int8_update_is_within_its_share_of_vit_b_on_the_wire(tmp_path):
    bundle = aggregator_bundle(tmp_path / "bundle")
    start = Prompts.load(bundle.folder / FIRST_PROMPTS, bundle)
    sent, _ = compress({n: 2 * t for n, t in start.tensors.items()}, start.tensors, "int8", {})
    transfer = Transfer.of(Update.create(start, sent, sender=64 * "x", samples=500).encode())
    assert sum(len(transfer.chunk(index)) for index in transfer.indices) <= 0.0014 * VIT_B_BYTES
