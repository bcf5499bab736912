"""Fetching the default detector, from a server on loopback."""

import shutil
import threading
import types
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fedprompt import FedPromptError
from fedprompt.core.files import sha256_of
from fedprompt.edge_runtime.video.detectors import Detector, default
from tests.support.detectors import cell_detector
from tests.support.ssd import ssd_detector


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Stands in for the places where detectors are published. Its files are in `published`."""
    (folder := tmp_path / "published").mkdir()
    ssd_detector(folder / default.DEFAULT.name, has_one_head=True)
    cell_detector(folder / default.FASTESTDET.name)
    state = types.SimpleNamespace(change=bytes, status=200, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(name := self.path.lstrip("/"))
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.change((folder / name).read_bytes()))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        for key in ("DEFAULT", "FASTESTDET"):
            paths = [folder / file.name for file in getattr(default, key).files]
            files = tuple(default.File(p.name, p.stat().st_size, sha256_of(p)) for p in paths)
            url = f"http://127.0.0.1:{server.server_port}/"
            moved = replace(getattr(default, key), folder_url=url, files=files)
            monkeypatch.setattr(default, key, moved)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


def test_each_file_is_fetched_once_and_again_if_damaged(publisher, tmp_path):
    layers, weights = (file.name for file in default.DEFAULT.files)
    for _ in range(2):
        assert Detector(engine="cpu").format == "ssd"
    assert publisher.requests == [layers, weights]
    cached = tmp_path / "cache" / weights
    cached.write_bytes(bytes(cached.stat().st_size))
    assert not default.is_fetched(default.DEFAULT)
    Detector(engine="cpu")
    assert publisher.requests == [layers, weights, weights]
    assert default.is_fetched(default.DEFAULT)


def test_copies_in_the_cache_need_no_network(publisher, tmp_path):
    shutil.copytree(tmp_path / "published", tmp_path / "cache")
    assert Detector(engine="cpu").format == "ssd"
    assert not publisher.requests


def test_fastestdet_is_known_by_its_hash_and_fetched_for_its_formats(publisher, tmp_path):
    copy = tmp_path / "published" / "FastestDet.onnx"
    assert Detector(copy, engine="cpu").format == "fastestdet-tiled"
    assert Detector(format="fastestdet", engine="cpu").format == "fastestdet"
    assert publisher.requests == ["FastestDet.onnx"]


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
    publisher.change = change
    with pytest.raises(FedPromptError, match=rf"{cause}.*\.xml and .*\.bin .*copy to .*cache"):
        Detector()
    assert not list(tmp_path.glob("cache/*"))


def test_a_cache_that_cannot_be_written_is_explained(publisher, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(FedPromptError, match="FEDPROMPT_CACHE"):
        Detector()
