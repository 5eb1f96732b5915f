"""A frame in its context. Captions describe scenes, and one frame shows only part of its scene."""

from itertools import pairwise

import numpy as np

from acp_retrieval.models.arrays import blocks, unit

FADING_FRAMES = 6  # over this many frames, a neighbour's weight falls by a factor of e


def in_context(frames: np.ndarray, offsets: np.ndarray, reach: float) -> np.ndarray:
    """Unit rows (F, M), each halfway between one of the embedded `frames` (F, M) and the mean of its scene.

    Its scene is the frames of its own item, as `offsets` divides them, weighted by nearness in order and in
    cosine. Those beyond the cosine distance `reach` weigh nothing, so a clip keeps its rows inside a longer
    video.
    """
    blended = np.empty_like(frames)
    for start, end in pairwise(np.unique(offsets)):
        own, places = frames[start:end], np.arange(end - start, dtype=np.float32)
        for block in blocks(len(own), len(own)):
            likeness = (1 - (1 - own[block] @ own.T) / reach).clip(min=0)
            weights = likeness * np.exp(-np.abs(places[block, None] - places) / FADING_FRAMES)
            blended[start:end][block] = unit(own[block] + unit(weights @ own))
    return blended
