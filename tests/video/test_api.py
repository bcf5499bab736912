"""The HTTP API of a real `edge_runtime run`, and what BoxMOT calls."""

import io
import re

import httpx
import numpy as np
import pytest
from PIL import Image

from fedprompt.web.admission import MAX_BODY_BYTES
from tests.support.scenes import PEOPLE

TOKEN = "0123456789abcdef"


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


@pytest.fixture
def api(programs, bundle):
    def start(*more):
        running = programs.start(
            "edge_runtime", "run", "--bundle", bundle.folder, "--api", 0, *more
        )
        running.wait_for("API: ")
        url = re.search(r"API: (\S+)", running.output)[1]
        return running, httpx.Client(base_url=url, trust_env=False, timeout=30)

    return start


def test_every_route_and_its_limits(api, embedder):
    running, client = api()
    assert client.base_url.host == "127.0.0.1"
    assert client.get("/v1/health").json()["healthy"]
    embedded = client.post("/v1/embed", content=png(PEOPLE[0])).json()
    np.testing.assert_allclose(embedded["vector"], embedder(PEOPLE[0])[0], atol=1e-4)
    ana = client.post("/v1/people", params={"name": "<Ana>"}, content=png(PEOPLE[0])).json()
    assert client.get("/v1/people").json() == [ana]
    assert client.post("/v1/search", content=png(PEOPLE[0])).json()["match"]["person"] == ana
    assert client.post("/v1/search", content=png(PEOPLE[1])).json()["match"] is None
    assert [client.delete("/v1/people/1").status_code for _ in range(2)] == [204, 404]
    assert "/v1/search" in client.get("/openapi.json").json()["paths"]

    assert client.post("/v1/embed", content=b"no picture").status_code == 400
    assert (
        client.post("/v1/embed", content=png(np.zeros((4100, 4100), np.uint8))).status_code == 400
    )
    assert client.post("/v1/embed", content=bytes(MAX_BODY_BYTES + 1)).status_code == 413
    for page in ({"Origin": "http://a.example"}, {"Host": "a.example"}):
        assert client.get("/v1/people", headers=page).status_code == 403
    running.process.terminate()
    running.finish(143)


def test_a_token_is_asked_for_and_never_logged(api, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    running, client = api("--api-token-file", "token")
    for given, status in (("", 401), (f"Bearer x{TOKEN}", 401), (f"Bearer {TOKEN}", 200)):
        assert client.get("/v1/people", headers={"Authorization": given}).status_code == status
    assert TOKEN not in running.output


def test_listening_beyond_loopback_needs_a_token(command):
    assert "--api-token-file" in command("edge_runtime run --api 0.0.0.0:0", status=1)


def test_get_features_takes_boxes_and_a_bgr_frame(embedder):
    frame = np.zeros((100, 100, 3), np.uint8)
    frame[10:74, 20:52] = PEOPLE[0][..., ::-1]
    features = embedder.get_features(np.array([[20, 10, 52, 74], [-5, 90, 30, 130.5]]), frame)
    np.testing.assert_allclose(features[0], embedder(PEOPLE[0])[0], atol=1e-6)
    assert features.shape == (2, embedder.width)
    assert embedder.get_features(np.empty((0, 4)), frame).shape == (0, embedder.width)
