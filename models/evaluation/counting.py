"""Count what stands above each right answer, a tile of the score matrix at a time, with no sorting."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from acp_retrieval.models.evaluation.metrics import Standings

Tile = tuple[slice, slice, np.ndarray]  # some queries, some candidates, and their scores


@dataclass(frozen=True)
class Answers:
    """Every distinct pair of a query and a candidate that is right for it, in the order of the queries."""

    queries: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray

    def runs(self) -> list[slice]:
        """The answers of each query."""
        edges = np.flatnonzero(np.diff(self.queries, prepend=-1, append=-1))
        return [slice(start, end) for start, end in pairwise(edges)]

    def best(self) -> np.ndarray:
        """Each query's answer with the highest score."""
        return np.array([run.start + self.scores[run].argmax() for run in self.runs()])


def count_standings(answers: Answers, tiles: Iterable[Tile], tolerance: float) -> Standings:
    """`tiles` cover the score matrix once. Scores within `tolerance` of each other tie."""
    floors, ceilings = answers.scores - tolerance, answers.scores + tolerance
    above, reaching, right_above, right_reaching = np.zeros((4, len(floors)), np.int64)
    for queries, candidates, scores in tiles:
        own = np.arange(*np.searchsorted(answers.queries, [queries.start, queries.stop]))
        rows, columns = answers.queries[own] - queries.start, answers.candidates[own] - candidates.start
        # However this product rounded, an answer must tie with itself.
        inside = (columns >= 0) & (columns < scores.shape[1])
        scores[rows[inside], columns[inside]] = answers.scores[own[inside]]
        for answer, row in zip(own, rows, strict=True):
            above[answer] += np.count_nonzero(scores[row] > ceilings[answer])
            reaching[answer] += np.count_nonzero(scores[row] >= floors[answer])
    for run in answers.runs():
        right = np.sort(answers.scores[run])
        right_above[run] = len(right) - np.searchsorted(right, ceilings[run], side="right")
        right_reaching[run] = len(right) - np.searchsorted(right, floors[run])
    return Standings(above, reaching - above, right_above, right_reaching - right_above)
