"""Relevance feedback after Rocchio: a query moves toward results marked right and away from wrong ones."""

import numpy as np

from acp_retrieval.models.teaching.pca import TargetPCA

# In standard deviations of the query's own scores.
TOWARD, AWAY = 2.0, 0.4
WHITENING = 0.03


def with_marks(pca: TargetPCA, query: np.ndarray, right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The embedded `query` (M,) after marking the embedded items `right` (R, M) and `wrong` (W, M)."""
    moved = pca.standardised(query[None])
    for items, weight in (right, TOWARD), (wrong, -AWAY):
        if len(items):
            offset = items.mean(axis=0, keepdims=True) - pca.mean
            moved += weight * pca.standardised(pca.whitened(offset, WHITENING))
    return pca.on_scale_of(query[None], moved)[0]
