"""Retrieval scores by the Market-1501 single-query protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedprompt.core.errors import FedPromptError

_QUERY_BLOCK = 256  # bounds the similarity matrix held at once

SCORE_LABELS = {
    "accuracy": "accuracy",
    "mAP": "mAP",
    **{f"rank{k}": f"Rank-{k}" for k in (1, 5, 10)},
    "mINP": "mINP",
}


@dataclass(frozen=True, kw_only=True)
class Embedded:
    """Aligned arrays, one row per crop."""

    vectors: np.ndarray  # (N, D), unit length
    people: np.ndarray
    cameras: np.ndarray


def rank_gallery(similarity: np.ndarray, person: int, camera: int, gallery: Embedded) -> np.ndarray:
    """Order the gallery's rows for one query, without those that the protocol removes."""
    order = np.argsort(-similarity, kind="stable")
    # Finding a person again on the same camera is too easy to count; other people there remain.
    return order[(gallery.people[order] != person) | (gallery.cameras[order] != camera)]


def match_ranks(query: Embedded, gallery: Embedded) -> list[np.ndarray]:
    """The 1-based ranks of each query's true matches. A query that has none is left out."""
    ranks = []
    for start in range(0, len(query.vectors), _QUERY_BLOCK):
        block = query.vectors[start : start + _QUERY_BLOCK] @ gallery.vectors.T
        for row, similarity in enumerate(block, start):
            order = rank_gallery(similarity, query.people[row], query.cameras[row], gallery)
            if (hits := gallery.people[order] == query.people[row]).any():
                ranks.append(np.flatnonzero(hits) + 1)
    return ranks


def average_precisions(ranks: Sequence[np.ndarray]) -> np.ndarray:
    if not ranks:
        raise FedPromptError(
            "No query has a match from another camera, so there is nothing to score. "
            "Add people seen by two cameras."
        )
    return np.array([np.mean(np.arange(1, len(found) + 1) / found) for found in ranks])


def summarise_ranks(ranks: Sequence[np.ndarray]) -> dict[str, float]:
    """mAP, Rank-1/5/10 and mINP, in percent."""
    per_query = {
        "mAP": average_precisions(ranks).tolist(),
        **{f"rank{k}": [found[0] <= k for found in ranks] for k in (1, 5, 10)},
        "mINP": [len(found) / found[-1] for found in ranks],
    }
    return {name: 100 * float(np.mean(values)) for name, values in per_query.items()}


def describe_scores(scores: Mapping[str, float]) -> str:
    return "  ".join(
        f"{label} {scores[key]:.1f}" for key, label in SCORE_LABELS.items() if key in scores
    )
