import pytest

from fedprompt.edge_runtime import Embedder, Gallery


@pytest.fixture
def embedder(bundle):
    return Embedder(bundle, engine="cpu", threads=1)


@pytest.fixture
def gallery(embedder, tmp_path):
    return Gallery(embedder, tmp_path / "gallery.sqlite")
