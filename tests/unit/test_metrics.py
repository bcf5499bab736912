import numpy as np
import pytest

from fedprompt import FedPromptError
from fedprompt.core.metrics import Embedded, match_ranks, summarise_ranks


def embedded(vectors, labels):
    people, cameras = np.array(labels).T
    return Embedded(vectors=np.array(vectors, np.float32), people=people, cameras=cameras)


# (person, camera). With unit axes as its vectors, a query's vector is its row of similarities.
GALLERY = embedded(np.eye(6), [(7, 1), (3, 2), (7, 2), (0, 1), (5, 1), (7, 3)])


def test_a_worked_example():
    query = embedded(
        [[6, 5, 4, 3, 2, 1], [5, 6, 4, 3, 2, 1], [1, 2, 3, 4, 5, 6]], [(7, 1), (3, 1), (5, 1)]
    )
    ranks = match_ranks(query, GALLERY)
    # The first query's own camera is removed; the third has no other camera, and is skipped.
    assert [list(found) for found in ranks] == [[2, 5], [1]]
    assert summarise_ranks(ranks) == pytest.approx(
        {"mAP": 72.5, "rank1": 50, "rank5": 100, "rank10": 100, "mINP": 70}
    )


def test_ties_keep_the_gallerys_order_in_every_block_of_queries():
    query = embedded(np.ones((600, 6)), [(7, 1)] * 599 + [(3, 1)])
    assert [list(found) for found in match_ranks(query, GALLERY)] == [[2, 5]] * 599 + [[2]]


def test_no_valid_query_is_an_error():
    with pytest.raises(FedPromptError, match="another camera"):
        summarise_ranks(match_ranks(embedded([[1] * 6], [(5, 1)]), GALLERY))
