"""The target PCA, which sets the scale on which a query is moved, and label propagation over its sample.

Label propagation (Zhou et al., NeurIPS 2003) leads from a captioned item to the uncaptioned ones like it.
"""

from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks, unit

PCA_ITEMS = 2048  # spreading is cubic in this
LEADING_AXES = 256
WHITENING_RIDGE = 0.005  # a share of the whole variance; axes with less are not magnified further
_TINY = 1e-12

NEIGHBOURS = 10
ONWARD_SHARE = 0.9  # of a label, at each step along the graph
CORE = 5  # the items that a label reaches most belong to it in full
BACKGROUND_REACH = 0.02  # how strongly the kinds of item with no caption yet hold on to every item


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


@dataclass(frozen=True)
class Graph:
    """The PCA's sample of the target, with each item linked to its nearest neighbours."""

    pca: TargetPCA
    nodes: np.ndarray
    """(n, d) where the items lie."""
    diffusion: np.ndarray
    """(n, n) how much of a label on one item arrives at another."""

    def reach(self, items: np.ndarray) -> np.ndarray:
        """How strongly (I, n) a label on each of the embedded `items` (I, M) reaches each node."""
        from scipy.sparse import csr_array

        arrived = csr_array(_links(_places(self.pca, items - self.pca.mean), self.nodes)) @ self.diffusion
        core = min(CORE, len(self.nodes))
        full = np.partition(arrived, -core, axis=1)[:, -core, None]
        return np.square((arrived / np.maximum(full, 1e-6)).clip(0, 1.5))


def link(pca: TargetPCA) -> Graph:
    nodes = _places(pca, pca.points)
    links = _links(nodes, nodes)
    np.fill_diagonal(links, 0)
    links += links.T
    scale = (links.sum(axis=1) + 1e-6) ** -0.5
    step = ONWARD_SHARE * scale[:, None] * links * scale
    return Graph(pca, nodes, np.linalg.inv(np.eye(len(nodes), dtype=np.float32) - step))


def spread(graph: Graph, items: np.ndarray) -> np.ndarray:
    """The prototype (I, M) of each captioned item in `items` (I, M): a query for it and the items like it.

    Captioned items compete for the others, so a label stops where the next one begins.
    """
    pca, parts = graph.pca, list(blocks(len(items), len(graph.nodes)))
    total_reach = BACKGROUND_REACH + sum(graph.reach(items[part]).sum(axis=0) for part in parts)
    queries = np.empty_like(items)
    for part in parts:
        queries[part] = finding(pca, items[part], graph.reach(items[part]) / total_reach)
    return queries


def finding(pca: TargetPCA, items: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Queries (I, M) that score about 1 on `items` (I, M) and their `members` (I, n), and 0 on average."""
    centres = (items - pca.mean + members @ pca.points) / (1 + members.sum(axis=1, keepdims=True))
    queries = pca.whitened(centres)
    return queries / (np.einsum("ij,ij->i", queries, centres)[:, None] + 1e-6)


def _places(pca: TargetPCA, offsets: np.ndarray) -> np.ndarray:
    """Half-whitened coordinates (n, d), so that the target's widest axes do not decide every neighbour."""
    return pca.directions(offsets, power=-0.5, ridge=0.02)


def _links(places: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Weights (I, n) from each of `places` to its nearest `nodes`, of which one may be itself."""
    cosines = places @ nodes.T
    count = min(NEIGHBOURS + 1, len(nodes))
    farthest = np.partition(cosines, -count, axis=1)[:, -count, None]
    return np.where(cosines >= farthest, cosines.clip(min=0) ** 3, 0)
