"""A small tmpfs of the test's own, which can really be filled."""

import subprocess
from contextlib import suppress


class NoSmallDiskError(Exception):
    pass


class SmallDisk:
    def __init__(self, folder, megabytes):
        self.path = folder
        self._megabytes = megabytes

    def __enter__(self):
        self.path.mkdir(exist_ok=True)
        size = f"size={self._megabytes}m"
        try:
            subprocess.run(["mount", "-t", "tmpfs", "-o", size, "small", self.path], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise NoSmallDiskError("needs to mount a tmpfs: run it under `unshare -Urm`") from error
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def fill(self):
        assert self.path.is_mount()
        with (self.path / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(1 << 16)):
                pass

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)
