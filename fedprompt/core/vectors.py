"""Small pieces of arithmetic on the last axis."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(lengths, np.finfo(np.float32).tiny)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def logistic(log_odds: np.ndarray | float) -> np.ndarray:
    """Probabilities, in a form that cannot overflow."""
    return (1 + np.tanh(log_odds / 2)) / 2
