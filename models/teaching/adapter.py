"""What the target's own captions teach: where to move a query that resembles or names one of them."""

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
    """C captions of I items."""

    survey: TargetPCA
    vocabulary: Vocabulary
    items: np.ndarray
    """(I, M) embeddings, without the target's mean."""
    finders: np.ndarray
    """(I, M) a query that finds each item and those like it."""
    owners: np.ndarray
    """(C,) each caption's item."""
    meanings: np.ndarray
    """(C, d) from `meanings`."""
    agreements: np.ndarray
    """(C,) the correlation of a caption's scores with its finder's."""
    needs: np.ndarray
    """(C,) from 0, where the model finds a caption's item unaided, to 1."""
    finder_spreads: np.ndarray
    """(I,)"""

    def apply(self, texts: Sequence[str], queries: np.ndarray) -> np.ndarray:
        """The embedded `queries` (Q, M) as taught, each from its own text alone. Most stay as they are."""
        taught = queries.copy()
        for block in blocks(len(queries), 4 * max(len(self.owners), queries.shape[1])):
            standard = self.survey.standardised(queries[block])
            moves = self._by_resemblance(standard)
            for query, move, text in zip(standard, moves, texts[block], strict=True):
                move += self._by_words(text, query + move)
            moved = moves.any(axis=1)
            taught[block][moved] = self.survey.on_scale_of(queries[block][moved], (standard + moves)[moved])
        return taught

    def _by_resemblance(self, queries: np.ndarray) -> np.ndarray:
        """Moves (Q, M) toward the items whose captions mean nearly the same as the standardised `queries`."""
        agreements = self.survey.covariances(queries) @ self.finders.T / self.finder_spreads
        resemblance = meanings(self.survey, queries) @ self.meanings.T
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
            * (weights @ self.needs)[:, None]
            * self.survey.standardised(shares @ self.finders)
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
            finder = self.finders[named].mean(axis=0, keepdims=True)
            move += NAME_STRENGTH * unknown.clip(0, 1) * self.survey.standardised(finder)[0]
        return move + self._lift(items, self._shortfalls(items, query + move))

    def _shortfalls(self, items: np.ndarray, query: np.ndarray) -> np.ndarray:
        """How far (n,) each of `items` (n, M) is from the top of the results."""
        scores = items @ query
        goals = (self.survey.points @ query).max() + MARGIN + KEPT_ORDER * (scores - scores.max())
        return (goals - scores).clip(min=0)

    def _lift(self, items: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """The smallest move (M,) that raises the scores of `items` (n, M) by `amounts` (n,)."""
        finders = self.survey.whitened(items, LIFT_WHITENING)
        overlaps = finders @ items.T
        overlaps += (LIFT_RIDGE * overlaps.diagonal().mean() + 1e-6) * np.eye(len(items), dtype=np.float32)
        return np.linalg.solve(overlaps, amounts) @ finders


def meanings(survey: TargetPCA, queries: np.ndarray) -> np.ndarray:
    """Unit vectors (Q, d) of `queries` (Q, M) without whatever cannot change a ranking of the target."""
    return survey.directions(queries, MEANING_POWER)
