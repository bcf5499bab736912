"""Fetching the default detector, from a server on loopback."""

import hashlib
import threading
import types
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime.video.detectors import Detector, default
from tests.support.detectors import cell_detector


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Stands in for the place where the default detector is published."""
    content = cell_detector(tmp_path / "copy.onnx").read_bytes()
    state = types.SimpleNamespace(content=content, sent=content, status=200, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.sent)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        published = replace(
            default.DEFAULT,
            url=f"http://127.0.0.1:{server.server_port}/d.onnx",
            sha256=hashlib.sha256(content).hexdigest(),
            size=len(content),
        )
        monkeypatch.setattr(default, "DEFAULT", published)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


def test_it_is_fetched_once_and_again_if_damaged(publisher, tmp_path):
    for _ in range(2):
        assert Detector(engine="cpu").format == "fastestdet-tiled"
    assert publisher.requests == 1
    cached = tmp_path / "cache" / "FastestDet.onnx"
    cached.write_bytes(bytes(len(publisher.content)))
    Detector(engine="cpu")
    assert (publisher.requests, cached.read_bytes()) == (2, publisher.content)


def test_a_copy_needs_no_network_and_is_read_as_the_default_is(publisher, tmp_path):
    assert Detector(tmp_path / "copy.onnx", engine="cpu").format == "fastestdet-tiled"
    (tmp_path / "cache").mkdir()
    (tmp_path / "copy.onnx").rename(tmp_path / "cache" / "FastestDet.onnx")
    assert Detector(format="fastestdet", engine="cpu").format == "fastestdet"
    assert publisher.requests == 0


@pytest.mark.parametrize(
    ("status", "change", "cause"),
    [
        (404, bytes, "404"),
        (200, lambda _: b"<html>Log in to the guest network</html>", "not the published file"),
        (200, lambda content: content[:-1], "not the published file"),
        (200, lambda content: content + b"more", "not the published file"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_how_to_do_without(
    status, change, cause, publisher, tmp_path
):
    publisher.status = status
    publisher.sent = change(publisher.content)
    with pytest.raises(FedPromptError, match=rf"{cause}.*copy it to .*cache/FastestDet\.onnx"):
        Detector()
    assert not list(tmp_path.glob("cache/*"))


def test_a_cache_that_cannot_be_written_is_explained(publisher, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(FedPromptError, match="FEDPROMPT_CACHE"):
        Detector()
