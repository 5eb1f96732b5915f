"""Time `fit_keels` against faiss and scikit-learn on the same rows, and compare their inertia.

    pip install faiss-cpu && python benchmarks/keels.py

All three run the same number of Lloyd iterations from random rows. Only `fit_keels` is also timed for
checking, centring and normalising the rows; the other two get them ready-made.
"""

import argparse
import time

import faiss
import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min

from acp_retrieval.models.arrays import unit
from acp_retrieval.models.keels import LLOYD_ITERATIONS, fit_keels


def overlapping_topics(rows: int, dim: int) -> np.ndarray:
    """Rows (rows, dim) around many more topics than keels, with a falling spectrum like real features'."""
    rng = np.random.default_rng(0)
    spectrum = np.arange(1, dim + 1, dtype=np.float32) ** -0.5
    topics = rng.standard_normal((max(1, rows // 20), dim), np.float32)
    noise = rng.standard_normal((rows, dim), np.float32)
    return (topics[rng.integers(len(topics), size=rows)] + noise) * spectrum


def with_faiss(points: np.ndarray, count: int) -> np.ndarray:
    kmeans = faiss.Kmeans(points.shape[1], count, niter=LLOYD_ITERATIONS, max_points_per_centroid=len(points))
    kmeans.train(points)
    return kmeans.centroids


def with_scikit_learn(points: np.ndarray, count: int) -> np.ndarray:
    kmeans = KMeans(count, init="random", n_init=1, max_iter=LLOYD_ITERATIONS, tol=0, random_state=0)
    return kmeans.fit(points).cluster_centers_


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--dim", type=int, default=768)
    parser.add_argument("--keels", type=int, default=512)
    args = parser.parse_args()
    vectors = overlapping_topics(args.rows, args.dim)
    points = unit(vectors - vectors.mean(axis=0))
    tools = {
        "fit_keels": lambda: fit_keels(vectors, args.keels, 0, "--keels").centres,
        "faiss": lambda: with_faiss(points, args.keels),
        "scikit-learn": lambda: with_scikit_learn(points, args.keels),
    }
    print(f"{args.rows:,} × {args.dim}, k = {args.keels}, {LLOYD_ITERATIONS} iterations")
    print(f"{'':14}{'wall s':>8}{'CPU s':>8}{'inertia':>10}")
    seconds = {}
    for name, fit in tools.items():
        wall, cpu = time.perf_counter(), time.process_time()
        centres = fit()
        seconds[name], cpu = time.perf_counter() - wall, time.process_time() - cpu
        inertia = np.square(pairwise_distances_argmin_min(points, centres)[1]).sum()
        print(f"{name:14}{seconds[name]:8.1f}{cpu:8.1f}{inertia:10.0f}")
    ours = seconds.pop("fit_keels")
    print(
        f"fit_keels runs at {min(seconds.values()) / ours:.2f} times the speed of the faster of the others."
    )


if __name__ == "__main__":
    main()
