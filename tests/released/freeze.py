"""Write small files of every stored format, for later releases to open. Never change old ones.

Run: python -m tests.released.freeze tests/released/v3
The models have random weights, the people are drawn, and the secrets guard nothing.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tests.released.folders import pack
from tests.released.freezing.models import PEOPLE, freeze_classifier, freeze_reid
from tests.released.freezing.secure import freeze_secure_round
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
        photos = draw_classes(scratch / "photos")
        for method in ("pep-fedpt", "gpr-niam", "pfeddc"):
            expected[method] = freeze_classifier(method, out / method, broker, photos)
        freeze_site(out / "site", reid, broker, scratch)
        freeze_secure_round(out / "secure", reid, scratch)
    np.save(out / "people.npy", PEOPLE)
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    write_surface(out)
    pack(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
