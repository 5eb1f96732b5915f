"""The query adapter: it moves a query toward the captioned target items that the query resembles or names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks, spaced
from acp_retrieval.models.teaching.pca import TargetPCA
from acp_retrieval.models.teaching.words import Vocabulary

# Moves are measured in standard deviations of the query's own scores over the target.
STRENGTH = 2.5
UNLIKE, ALIKE = 0.62, 0.92  # the resemblance at which a caption starts to count, and counts in full
CAUTION, FEW_ITEMS = 0.2, 8  # among few captions, the nearest is often of another kind of item
TEMPERATURE = 0.07  # how fast a caption fades behind the one that the query resembles most
AGREEMENT = 0.3
MEANING_POWER = 0.15

NAME_STRENGTH = 3.0
KNOWN = 2.5  # the text model seems to know a name whose items score this high
MARGIN = 1.0  # by which named items clear the best of the others
KEPT_ORDER = 0.15  # the share of their differences that named items keep
LIFT_WHITENING, LIFT_RIDGE = 0.0003, 0.02
MAX_NAMED = 256


@dataclass(frozen=True)
class QueryAdapter:
    """What C captions of I target items teach, for embeddings of size M."""

    pca: TargetPCA
    vocabulary: Vocabulary
    items: np.ndarray
    """(I, M) embeddings, without the target's mean."""
    prototypes: np.ndarray
    """(I, M) for each item, the query that best finds it and the items like it."""
    owners: np.ndarray
    """(C,) each caption's item."""
    meanings: np.ndarray
    """(C, d) each caption's direction, from `meanings`."""
    agreements: np.ndarray
    """(C,) the correlation of a caption's scores with its prototype's."""
    miss_weights: np.ndarray
    """(C,) from 0, where the model finds a caption's item unaided, to 1."""
    prototype_spreads: np.ndarray
    """(I,) the standard deviation of each prototype's scores over the target."""

    def apply(self, texts: Sequence[str], queries: np.ndarray) -> np.ndarray:
        """Adapt the embedded `queries` (Q, M), each from its own text alone. Most stay as they are."""
        taught = queries.copy()
        for block in blocks(len(queries), 4 * max(len(self.owners), queries.shape[1])):
            standard = self.pca.standardised(queries[block])
            moves = self._by_resemblance(standard)
            for query, move, text in zip(standard, moves, texts[block], strict=True):
                move += self._by_words(text, query + move)
            moved = moves.any(axis=1)
            taught[block][moved] = self.pca.on_scale_of(queries[block][moved], (standard + moves)[moved])
        return taught

    def _by_resemblance(self, queries: np.ndarray) -> np.ndarray:
        """Moves (Q, M) toward the items whose captions mean nearly the same as the standardised `queries`."""
        agreements = self.pca.covariances(queries) @ self.prototypes.T / self.prototype_spreads
        resemblance = meanings(self.pca, queries) @ self.meanings.T
        resemblance += AGREEMENT * (agreements[:, self.owners] - self.agreements)
        unlike = UNLIKE + CAUTION * math.exp(-len(self.items) / FEW_ITEMS)
        weights = ((resemblance - unlike) / (ALIKE - unlike)).clip(0, 1)
        trust = weights.max(axis=1, keepdims=True)
        weights *= np.exp((resemblance - resemblance.max(axis=1, keepdims=True)) / TEMPERATURE)
        weights /= weights.sum(axis=1, keepdims=True) + 1e-12
        # An item counts once, by its nearest caption, however many it has.
        shares = np.maximum.reduceat(weights, np.flatnonzero(np.diff(self.owners, prepend=-1)), axis=1)
        return (
            STRENGTH
            * trust
            * (weights @ self.miss_weights)[:, None]
            * self.pca.standardised(shares @ self.prototypes)
        )

    def _by_words(self, text: str, query: np.ndarray) -> np.ndarray:
        """The move (M,) that brings the items whose captions `text` names to the top."""
        captions, has_name = self.vocabulary.named(text)
        move = np.zeros_like(query)
        if not captions:
            return move
        named = np.unique(self.owners[captions])
        named = named[spaced(len(named), MAX_NAMED)]
        items = self.items[named]
        if has_name:
            unknown = KNOWN - (items @ query).mean()
            prototype = self.prototypes[named].mean(axis=0, keepdims=True)
            move += NAME_STRENGTH * unknown.clip(0, 1) * self.pca.standardised(prototype)[0]
        return move + self._lift(items, self._shortfalls(items, query + move))

    def _shortfalls(self, items: np.ndarray, query: np.ndarray) -> np.ndarray:
        """How far (n,) each of `items` (n, M) is from the top of the results."""
        scores = items @ query
        goals = (self.pca.points @ query).max() + MARGIN + KEPT_ORDER * (scores - scores.max())
        return (goals - scores).clip(min=0)

    def _lift(self, items: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The smallest move (M,) that raises the scores of `items` (n, M) by `amounts` (n,)."""
        prototypes = self.pca.whitened(items, LIFT_WHITENING)
        overlaps = prototypes @ items.T
        overlaps += (LIFT_RIDGE * overlaps.diagonal().mean() + 1e-6) * np.eye(len(items), dtype=np.float32)
        return np.linalg.solve(overlaps, amounts) @ prototypes


def meanings(pca: TargetPCA, queries: np.ndarray) -> np.ndarray:
    """Unit vectors (Q, d) of `queries` (Q, M) without whatever cannot change a ranking of the target."""
    return pca.directions(queries, MEANING_POWER)
