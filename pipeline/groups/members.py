"""Which rows belong to each keel."""

import numpy as np

Members = dict[int, np.ndarray]


def keel_members(keels: np.ndarray, cosines: np.ndarray) -> Members:
    """Each keel's rows, nearest first, given every row's keel (N,) and cosine (N,). Largest keel first."""
    sizes = np.bincount(keels)
    rows = np.split(np.lexsort((-cosines, keels)), np.cumsum(sizes)[:-1])
    return {int(keel): rows[keel] for keel in np.argsort(-sizes, kind="stable") if sizes[keel]}
