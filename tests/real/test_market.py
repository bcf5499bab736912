"""Our protocol against the lists of good and junk matches that come with Market-1501."""

import numpy as np
import pytest
from scipy.io import loadmat

from fedprompt.core.metrics import Embedded, rank_gallery
from fedprompt.data.layouts import read_dataset

pytestmark = pytest.mark.real


def listed(folder, stem, kind):
    numbers = loadmat(folder / f"{stem}_{kind}.mat")[f"{kind}_index"].ravel().astype(int)
    return numbers[numbers > 0] - 1  # they count from 1, and a lone 0 stands for none


def test_every_query_has_the_authors_good_and_junk_matches(real_data):
    root = real_data("Market-1501-v15.09.15")
    (trial,) = read_dataset(root).trials
    files = np.array(sorted(path.name for path in (root / "bounding_box_test").glob("*.jpg")))
    names = np.array([crop.path.name for crop in trial.gallery])
    people, cameras = np.array([(int(c.person), int(c.camera)) for c in trial.gallery]).T
    gallery = Embedded(vectors=np.zeros((len(names), 1)), people=people, cameras=cameras)
    # The authors' code adds these to each query's junk. We leave them out on reading.
    assert set(files) - set(names) == {name for name in files if name.startswith("-1_")}
    assert len(trial.query) == 3368
    for query in trial.query:
        stem = query.path.name.partition(".")[0]
        good, junk = (files[listed(root / "gt_query", stem, kind)] for kind in ("good", "junk"))
        order = rank_gallery(np.zeros(len(names)), int(query.person), int(query.camera), gallery)
        assert set(names[order[gallery.people[order] == int(query.person)]]) == set(good), stem
        assert set(np.delete(names, order)) == set(junk), stem
