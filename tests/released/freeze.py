"""Write small files of every stored format, for later releases to open. Never change old ones.

Run: python -m tests.released.freeze tests/released/vN
The models have random weights, the people are drawn, and the secrets guard nothing.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np

from tests.released.folders import pack
from tests.released.freezing.models import (
    PEOPLE,
    freeze_classifier,
    freeze_finished_model,
    freeze_reid,
)
from tests.released.freezing.secure import freeze_secure_round
from tests.released.freezing.shop import freeze_shop
from tests.released.freezing.site import freeze_site
from tests.released.surface import write_surface
from tests.support.brokers import Mosquitto
from tests.support.shapes import draw_classes


def main(out):
    (reid := out / "fedbprompt").mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(scratch := Path(name)) as broker,
        mock.patch("fedprompt.core.uptime.boot_id", lambda: "frozen"),  # a gallery stores it
    ):
        expected = freeze_reid(reid, broker, scratch)
        expected["finished"] = freeze_finished_model(out / "finished", broker, scratch)
        photos = draw_classes(scratch / "photos")
        for method in ("pep-fedpt", "gpr-niam", "pfeddc"):
            expected[method] = freeze_classifier(method, out / method, broker, photos)
        freeze_site(out / "site", reid, broker, scratch)
        freeze_shop(out / "shop", reid, broker)
        freeze_secure_round(out / "secure", reid, scratch)
    assert not (empty := tables_without_a_row(out)), f"Give these tables a row: {empty}"
    np.save(out / "people.npy", PEOPLE)
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    write_surface(out)
    pack(out)


def tables_without_a_row(release):
    tables, used = set(), set()
    for gallery in release.rglob("gallery.sqlite"):
        with closing(sqlite3.connect(gallery)) as file:
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            tables |= {name for (name,) in file.execute(query)}
            used |= {name for name in tables if file.execute(f"SELECT 1 FROM {name}").fetchone()}
    return tables - used


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
