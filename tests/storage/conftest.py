import sqlite3
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from fedprompt.core import uptime
from fedprompt.core.workers import Worker
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.matching.sightings import SightingRecord
from fedprompt.protocol.tracks import new_key
from tests.support.insides import contents_of, database_of, index_of
from tests.support.small_disk import NoSmallDiskError, SmallDisk

DAY_S = 86_400


class Machine:
    """The clocks of a pretended machine, as this process sees them."""

    def __init__(self, patch):
        self.true_time = self.wall = time.time()
        self.uptime = 5000.0
        self.boots = 0
        patch.setattr(time, "time", lambda: self.wall)
        patch.setattr(uptime, "uptime_s", lambda: self.uptime)
        patch.setattr(uptime, "boot_id", lambda: str(self.boots))

    def wait(self, seconds):
        self.true_time += seconds
        self.wall += seconds
        self.uptime += seconds

    def set_clock(self, wall=None):
        self.wall = self.true_time if wall is None else wall

    def reboot(self, off_s, wall=None):
        self.wait(off_s)
        self.boots += 1
        self.uptime = 30.0
        self.set_clock(wall)


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def bytes_in(folder):
    return contents_of(folder.iterdir())


def add_tracks(gallery, count, crop_bytes=4000, age_s=0, jpeg=None):
    """Each is a new person, whose crop is noise unless it is given. Return their keys."""
    database, rng = database_of(gallery), np.random.default_rng(0)
    index = index_of(gallery)
    keys = [new_key() for _ in range(count)]
    with database.transaction():
        for turn, key in enumerate(keys):
            stored_at = database.clock.now() - age_s - (count - turn) / 1000
            seen = SightingRecord(
                key,
                database.get_or_create_person(),
                None,
                "door",
                stored_at,
                turn * 9,
                turn * 9 + 1,
            )
            database.add(seen, [jpeg or rng.bytes(crop_bytes)])
            database.put_vector(
                key, index.version, rng.standard_normal(gallery.crop_embedder.live.width)
            )
    index.catch_up()
    return keys


def restless():
    """A worker for a step that is called by hand."""
    worker = Worker("test")
    worker.rest = lambda _: None
    return worker


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def embedder(bundle):
    return Embedder(bundle, engine="cpu", threads=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state/gallery.sqlite"


@pytest.fixture
def gallery(embedder, path):
    return Gallery(embedder, path)


@pytest.fixture
def disk(tmp_path):
    with ExitStack() as stack:
        try:
            small = stack.enter_context(SmallDisk(tmp_path / "disk", 24))
        except NoSmallDiskError as error:
            pytest.skip(str(error))
        yield small
