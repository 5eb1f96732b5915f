"""Results that the user marked right or wrong, and what they do to one search."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.teaching.adapter import with_marks
from acp_retrieval.models.teaching.pca import TargetPCA, fit_pca
from acp_retrieval.pipeline.search.gallery.ranking import Ranking
from acp_retrieval.pipeline.search.index import Index

_PCA_ITEMS = 1024
_RIGHT_BONUS = 2.0  # the whole range of a cosine


class Marked(NamedTuple):
    query: np.ndarray  # (M,)
    extra: np.ndarray  # (N,) puts the right items first
    without: list[int]


class Marks:
    """For one ranking of an index."""

    def __init__(self, index: Index, ranking: Ranking) -> None:
        self._index, self._ranking = index, ranking

    def apply(self, query: np.ndarray, right: Sequence[str], wrong: Sequence[str]) -> Marked:
        """The search for an embedded `query` (M,), given the ids that are marked."""
        for name in set(right).intersection(wrong):
            raise UserError(f"`{name}` is marked both right and wrong. Keep one of the marks.")
        good, bad = self._rows(right), self._rows(wrong)
        embeddings = (self._ranking.take(np.array(rows, np.int64)).rows for rows in (good, bad))
        extra = np.zeros(len(self._index), np.float32)
        extra[[same for row in good for same in (row, *self._index.copies.of(row))]] = _RIGHT_BONUS
        return Marked(with_marks(self._survey, query, *embeddings), extra, bad)

    def _rows(self, names: Sequence[str]) -> list[int]:
        try:
            return sorted({self._row_of[name] for name in names})
        except KeyError as error:
            raise UserError(
                f"No item has the id `{error.args[0]}`, so it cannot be marked. Copy an id from the results."
            ) from None

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self._index.column("id"))}

    @cached_property
    def _survey(self) -> TargetPCA:
        return fit_pca(self._ranking.take(spaced(len(self._index), _PCA_ITEMS)).rows)
