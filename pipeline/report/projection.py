"""Both domains in two dimensions."""

from typing import Any

import numpy as np

MAX_POINTS = 600  # per domain
_NEIGHBOURS = 10


def project(embeddings: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """The first two principal components (n, 2) of `embeddings` (n, M), scaled to lie between -1 and 1.

    Components have no natural sign or order, so they are turned and mirrored to match `like` (n, 2).
    """
    centred = embeddings - embeddings.mean(axis=0)
    _, directions = np.linalg.eigh(centred.T @ centred)
    points = np.zeros((len(centred), 2))
    points[:, : min(2, len(directions))] = centred @ directions[:, :-3:-1]
    if like is not None:
        left, _, right = np.linalg.svd(points.T @ like)
        points = points @ left @ right
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return points / max(points.max(), 1e-6)


def mixing(source: np.ndarray, target: np.ndarray) -> float | None:
    """The share of items' nearest neighbours that are from the other domain: 0 apart, about 0.5 mixed.

    Both are embeddings (n, M) of length 1, in random order.
    """
    count = min(len(source), len(target))
    if count <= _NEIGHBOURS:
        return None
    both = np.vstack([source[:count], target[:count]])
    cosines = both @ both.T
    np.fill_diagonal(cosines, -np.inf)
    neighbours = np.argpartition(-cosines, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    in_target = np.arange(len(both)) >= count
    return float((in_target[neighbours] != in_target[:, None]).mean())


def panels(spaces: list[tuple[np.ndarray, np.ndarray]]) -> list[dict[str, Any]]:
    """One scatter plot for each pair of source and target embeddings of the same items."""
    drawn, points = [], None
    for source, target in spaces:
        points = project(np.vstack([source, target]), like=points)
        rounded = points.round(3).tolist()
        drawn.append(
            {
                "source": rounded[: len(source)],
                "target": rounded[len(source) :],
                "mixing": mixing(source, target),
            }
        )
    return drawn
