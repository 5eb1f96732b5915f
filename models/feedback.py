"""Feedback from the visual keels: a short query moves toward the part of the target that answers it best."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Feedback:
    """Pseudo-relevance feedback, with the keels standing in for the first hits."""

    keels: np.ndarray
    """(K, M) the mean embedding of each keel's members, less the target's mean."""
    weight: float
    temperature: float

    def moves(self, queries: np.ndarray) -> np.ndarray:
        """What to add (Q, M) to each of `queries` (Q, M), from that query alone."""
        if not len(self.keels):
            return np.zeros_like(queries)
        scores = queries @ self.keels.T
        shares = np.exp((scores - scores.max(axis=1, keepdims=True)) / self.temperature)
        return self.weight * shares / shares.sum(axis=1, keepdims=True) @ self.keels


NO_FEEDBACK = Feedback(np.zeros((0, 0), np.float32), 0, 1)
