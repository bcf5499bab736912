"""A gallery of the first release, opened by this one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.identity.store import connection, schema

RELEASE = Path(__file__).parents[1] / "released/v1"
TABLES = ("people", "sightings", "crops", "vectors", "together", "forgotten", "settings")


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(RELEASE / "fedbprompt/device/gallery.sqlite", tmp_path))


def opened(path):
    folder = RELEASE / "fedbprompt"
    return Gallery(Embedder(folder / "bundle", folder / "device/serving.safetensors"), path)


def rows(path):
    with closing(sqlite3.connect(path)) as file:
        return {table: file.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES}


def test_every_row_stays_and_its_people_are_found_by_tracks(path):
    before = rows(path)
    gallery = opened(path)
    gallery.settle()
    after = rows(path)
    for table, old in before.items():
        old = [row for row in old if row[0] != "threshold"]
        assert set(old) <= {row[: len(old[0])] for row in after[table] if old}
    assert len(after["sightings"]) == len(before["sightings"]) > 0
    seen = [gallery.identify(crop, "yard") for crop in np.load(RELEASE / "people.npy")[:2]]
    assert seen[0].person.name == "Ana" and seen[1].similarity > 0.9


def test_an_upgrade_that_fails_at_its_last_step_changes_nothing(path, monkeypatch):
    before = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(FedPromptError):
        patch.setattr(connection, "STEPS", (*schema.STEPS[:-1], f"{schema.STEPS[-1]};\nbroken"))
        opened(path)
    assert path.read_bytes() == before
    assert opened(path).people()


def test_a_stored_threshold_is_dropped_and_its_people_are_reviewed(path):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("REPLACE INTO settings VALUES ('threshold', 1.0)")
        # As that threshold would have left it: the same look, as two people.
        file.execute("INSERT INTO people VALUES (99, 'ffffffffffffffff', NULL)")
        hall = "FROM sightings WHERE camera = 'hall'"
        file.execute(f"INSERT INTO sightings SELECT 7, 99, NULL, camera, seen_at + 60 {hall}")
        file.execute(
            "INSERT INTO vectors SELECT 7, prompts, vector FROM vectors "
            f"WHERE sighting = (SELECT key {hall} AND key != 7)"
        )
    gallery = opened(path)
    gallery.settle()
    assert "threshold" not in dict(rows(path)["settings"])
    assert gallery.person(99).number != 99
