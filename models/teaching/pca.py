"""The target PCA: how the target's embeddings vary, which sets the scale on which a query is moved."""

from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import unit

PCA_ITEMS = 2048  # spreading is cubic in this
LEADING_AXES = 256
WHITENING_RIDGE = 0.005  # a share of the whole variance; axes with less are not magnified further
_TINY = 1e-12


@dataclass(frozen=True)
class TargetPCA:
    """A sample of the target's embeddings, and their principal axes."""

    points: np.ndarray
    """(n, M) without their mean."""
    mean: np.ndarray
    """(M,)"""
    axes: np.ndarray
    """(M, M) as columns, the widest first."""
    variances: np.ndarray
    """(M,) along each axis."""

    def spreads(self, queries: np.ndarray) -> np.ndarray:
        """The standard deviation (Q, 1) of the scores of each of `queries` (Q, M) over the target."""
        return np.sqrt(np.square(queries @ self.axes) @ self.variances + _TINY)[:, None]

    def standardised(self, queries: np.ndarray) -> np.ndarray:
        """`queries` (Q, M) scaled so that their scores have a standard deviation of 1."""
        return queries / self.spreads(queries)

    def covariances(self, queries: np.ndarray) -> np.ndarray:
        """Vectors (Q, M) whose product with another query is the covariance of the two queries' scores."""
        return queries @ self.axes * self.variances @ self.axes.T

    def whitened(self, offsets: np.ndarray, ridge: float = WHITENING_RIDGE) -> np.ndarray:
        """The queries (Q, M) that best tell items at `offsets` (Q, M) from the mean apart from the rest."""
        return offsets @ self.axes / (self._shares + ridge) @ self.axes.T

    def directions(self, vectors: np.ndarray, power: float, ridge: float = 0) -> np.ndarray:
        """Unit coordinates (Q, d) along the leading axes, each weighted by its variance to `power`."""
        weights = (self._shares[:LEADING_AXES] + ridge) ** power
        return unit(vectors @ self.axes[:, :LEADING_AXES] * weights)

    def on_scale_of(self, originals: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """`moved` (Q, M) with the spread and mean score of `originals`, so that biases weigh as before."""
        moved = self.standardised(moved) * self.spreads(originals)
        level = self.whitened(self.mean[None])  # raises every score by nearly the same amount
        return moved + ((originals - moved) @ self.mean)[:, None] * level / (level @ self.mean + _TINY)

    @property
    def _shares(self) -> np.ndarray:
        return self.variances / (self.variances.sum() + _TINY)


def fit_pca(embeddings: np.ndarray) -> TargetPCA:
    """Fit the PCA to `embeddings` (n, M) of up to `PCA_ITEMS` items that stand for the target."""
    mean = embeddings.mean(axis=0)
    points = embeddings - mean
    variances, axes = np.linalg.eigh((points.T @ points).astype(np.float64) / len(points))
    variances, axes = variances[::-1].clip(min=0), np.ascontiguousarray(axes[:, ::-1], np.float32)
    return TargetPCA(points, mean, axes, variances.astype(np.float32))
