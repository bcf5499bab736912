from tests.device.conftest import device_app
from tests.video.conftest import embedder, gallery

__all__ = ["device_app", "embedder", "gallery"]
