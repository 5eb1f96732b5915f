"""Pseudo-relevance feedback: a short query moves toward the target items that answer it best."""

from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import map_rows


@dataclass(frozen=True)
class Feedback:
    """A fixed sample of the target stands in for the first hits, so a search still takes one pass."""

    items: np.ndarray
    """(n, M) embedded, less their mean."""
    weight: float
    temperature: float

    def moves(self, queries: np.ndarray) -> np.ndarray:
        """What to add (Q, M) to each of `queries` (Q, M), from that query alone."""
        if not len(self.items):
            return np.zeros_like(queries)
        return self.weight * map_rows(self._best_items, queries, len(self.items))

    def _best_items(self, queries: np.ndarray) -> np.ndarray:
        scores = queries @ self.items.T
        shares = np.exp((scores - scores.max(axis=1, keepdims=True)) / self.temperature)
        return shares / shares.sum(axis=1, keepdims=True) @ self.items


NO_FEEDBACK = Feedback(np.zeros((0, 0), np.float32), 0, 1)
