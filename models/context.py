"""A frame in its context. Captions describe scenes, and one frame shows only part of its scene."""

from itertools import pairwise

import numpy as np

from acp_retrieval.models.arrays import unit

CONTEXT_SHARE = 0.5


def in_context(frames: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each of the embedded `frames` (F, M) blended with the others of its item, as `offsets` divides them."""
    blended = np.empty_like(frames)
    for start, end in pairwise(np.unique(offsets)):
        own = frames[start:end]
        blended[start:end] = (1 - CONTEXT_SHARE) * own + CONTEXT_SHARE * unit(own.mean(axis=0, keepdims=True))
    return blended
