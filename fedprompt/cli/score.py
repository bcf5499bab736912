"""`fedprompt score`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fedprompt.cli import options
from fedprompt.cli.app import print_json
from fedprompt.core.errors import require_extra
from fedprompt.core.tables import aligned

_COLUMNS = {
    "idf1": "IDF1",
    "id_precision": "IDP",
    "id_recall": "IDR",
    "hota": "HOTA",
    "detection_accuracy": "DetA",
    "association_accuracy": "AssA",
    "switches": "switches",
    "people": "people",
    "true_people": "true people",
}


def score(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="TRUTH [RESULT] ...",
            help="Each camera's two MOT files; or a folder of NAME.gt.txt and one of NAME.mot.txt "
            "or NAME.txt; or one folder with both.",
        ),
    ],
    json: bool = options.JSON,
) -> None:
    """Score the ids in MOT files against the truth, on each camera and across them.

    Example: fedprompt score door.gt.txt door.mot.txt yard.gt.txt yard.mot.txt
    """
    require_extra("score", "Scoring ids")
    from fedprompt.diagnostics.scenes.mot_files import read_cameras
    from fedprompt.diagnostics.scenes.scores import score_site

    site = score_site(read_cameras(paths))
    if json:
        print_json(asdict(site))
        return
    named = [*site.cameras.items(), ("overall", site.overall)]
    rows = [[name, *(str(round(getattr(own, key), 1)) for key in _COLUMNS)] for name, own in named]
    print(aligned([["camera", *_COLUMNS.values()], *rows]))
