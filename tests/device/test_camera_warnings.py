"""A camera whose people the detector misses is reported, and its device stays healthy."""

import numpy as np
import pytest

from fedprompt.edge_runtime.health import health_of
from tests.support.detectors import fixed_detector
from tests.support.scenes import Walk, film
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("score", "is_blind"), [(0.1, True), (0.9, False)])
def test_health_warns_of_motion_in_which_nobody_is_found(score, is_blind, device_app, tmp_path):
    film(video := tmp_path / "lobby.mkv", Walk(0, 1, frames=60))
    rows = np.zeros((1, 5, 2100))  # YOLOv8's: centre, size and score
    rows[0, :, 0] = 36, 42, 32, 64, score
    detector = fixed_detector(tmp_path / "people.onnx", {"output": rows})
    settings = {"cameras": {"lobby": {"source": str(video)}}, "events": tmp_path / "events"}
    with device_app(detector=detector, stay=True, **settings) as (app, client):
        wait_until(lambda: app.pipeline.has_ended)
        wait_until(lambda: bool(app.warnings()) == is_blind)
        health = client.get("/v1/health").raise_for_status().json()
        heartbeat = health_of(tmp_path, app.supervisor, cameras=app.pipeline.camera_states())
    assert health["healthy"]
    assert ["lobby" in text and "tilt" in text for text in health["warnings"]] == [True] * is_blind
    assert heartbeat.cameras[0].finds_nobody == is_blind
