"""The releases' folders. Galleries and tiny graphs are mostly padding, so they are compressed."""

import gzip
import shutil
from pathlib import Path

RELEASES = sorted(Path(__file__).parent.glob("v*"), key=lambda path: int(path.name[1:]))


def pack(release):
    for hidden in list(release.rglob(".*")):  # locks and reserves
        hidden.unlink()
    for path in [*release.rglob("*.sqlite"), *release.rglob("*.onnx")]:
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def unpacked(release, target):
    shutil.copytree(release, target)
    for path in list(target.rglob("*.gz")):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    return target
