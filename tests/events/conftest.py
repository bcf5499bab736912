from tests.video.conftest import embedder, gallery

__all__ = ["embedder", "gallery"]
