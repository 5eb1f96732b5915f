"""Keels: fixed k-means centres that summarise frozen text or visual features."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import map_rows, require_finite, unit

LLOYD_ITERATIONS = 20


@dataclass(frozen=True)
class Keels:
    """`centres` (K, D) cluster the features after subtracting `mean` (D,) and scaling to length 1."""

    mean: np.ndarray
    centres: np.ndarray


def default_count(rows: int) -> int:
    """A keel count that grows with the data and leaves each keel several members."""
    return max(1, min(512, rows // 4, round(2 * math.sqrt(rows))), min(rows, 2))


def fit_keels(vectors: np.ndarray, count: int | None, seed: int, key: str) -> Keels:
    """Run Lloyd's k-means on `vectors` (n, D). `key` is the config key of `count`, for messages."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_info, threadpool_limits

    if not len(vectors):
        raise DataError(f"There is nothing to cluster for `{key}`: the collection is empty.")
    require_finite(vectors, f"features behind `{key}`")
    wanted = default_count(len(vectors)) if count is None else count
    starts = _distinct_rows(vectors, wanted, seed)
    if count is not None and len(starts) < count:
        raise DataError(
            f"`{key}` asks for {count} keels, but there are only {len(starts)} distinct vectors to cluster. "
            f"Set it to {len(starts)} or fewer, or leave it unset."
        )
    mean = vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    points = map_rows(lambda rows: unit(rows - mean), vectors, len(mean))
    kmeans = KMeans(
        len(starts), init=points[starts], max_iter=LLOYD_ITERATIONS, tol=0, algorithm="lloyd", copy_x=False
    )
    # scikit-learn adds up its threads' sums as they finish, which is repeatable for two threads at most.
    threads = min([2] + [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"])
    with threadpool_limits(threads, user_api="openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # rows that differ only by rounding
        kmeans.fit(points)
    return Keels(mean, kmeans.cluster_centers_.astype(np.float32))


def keel_cosines(keels: Keels, vectors: np.ndarray) -> np.ndarray:
    """Cosines (n, K) between the centred `vectors` (n, D) and the keels."""
    if vectors.shape[1] != len(keels.mean):
        raise DataError(
            f"The keels were fitted to {len(keels.mean)} dimensions, but the features have "
            f"{vectors.shape[1]}. Train again with the present `experts`."
        )
    directions = unit(keels.centres).T
    return map_rows(lambda rows: unit(rows - keels.mean) @ directions, vectors, max(directions.shape))


def _distinct_rows(vectors: np.ndarray, count: int, seed: int) -> list[int]:
    """Up to `count` random rows that all differ, so that no two keels start at one point."""
    found: dict[bytes, int] = {}
    for row in np.random.default_rng(seed).permutation(len(vectors)):
        found.setdefault(vectors[row].tobytes(), int(row))
        if len(found) == count:
            break
    return list(found.values())
