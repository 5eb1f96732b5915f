"""Recall, rank and average precision from rank counts, and their confidence intervals.

Tied candidates count as if shuffled: each figure is its expected value over every order of the tie. So the
result does not depend on row order, and constant scores earn exactly chance.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

RECALL_CUTOFFS = (1, 5, 10)
_NORMAL_95 = 1.96
_WORTH_SORTING = 16  # answers to one query, from which sorting its scores beats a pass for each

Tile = tuple[slice, slice, np.ndarray]  # some queries, some candidates, and their scores


@dataclass(frozen=True)
class RankCounts:
    """Where each of n right candidates stands for its query. Every field is a count (n,)."""

    above: np.ndarray
    tied: np.ndarray
    """Includes the candidate itself, as `right_tied` does."""
    right_above: np.ndarray
    right_tied: np.ndarray

    def take(self, rows: np.ndarray) -> RankCounts:
        return RankCounts(*(counts[rows] for counts in vars(self).values()))

    def ranks(self) -> np.ndarray:
        """The rank (n,), from 1, of the first right candidate in each tie."""
        return self.above + (self.tied + 1) / (self.right_tied + 1)

    def found_within(self, cutoff: int) -> np.ndarray:
        """The chance (n,) that a right candidate of each tie is among the first `cutoff`."""
        miss = np.ones(len(self.above))
        for drawn in range(cutoff):
            wrong_left = np.maximum(self.tied - self.right_tied - drawn, 0)
            miss *= np.where(self.above + drawn < cutoff, wrong_left / (wrong_left + self.right_tied), 1)
        return 1 - miss

    def precisions(self) -> np.ndarray:
        """The precision (n,) of the list down to each candidate (McSherry and Najork, 2008)."""
        # At place j of its tie, (j − 1)·share right ones of the tie come first, and its rank is above + j.
        share = (self.right_tied - 1) / np.maximum(self.tied - 1, 1)
        harmonic = np.append(0, np.cumsum(1 / np.arange(1, (self.above + self.tied).max() + 1)))
        mean_inverse_rank = (harmonic[self.above + self.tied] - harmonic[self.above]) / self.tied
        return share + (self.right_above + 1 - share * (self.above + 1)) * mean_inverse_rank


def recalls(rank_counts: RankCounts, counted: np.ndarray | bool = True) -> dict[str, float]:
    """R@1, R@5 and R@10 in percent, from each query's best right candidate. One not `counted` is a miss."""
    return {f"r{k}": float(100 * (rank_counts.found_within(k) * counted).mean()) for k in RECALL_CUTOFFS}


def rank_summary(rank_counts: RankCounts) -> dict[str, float]:
    """`recalls`, with the median and mean rank."""
    ranks = rank_counts.ranks()
    return recalls(rank_counts) | {"median_rank": float(np.median(ranks)), "mean_rank": float(ranks.mean())}


def average_precisions(rank_counts: RankCounts, queries: np.ndarray) -> np.ndarray:
    """In percent (Q,), from all right candidates. `queries` (n,) numbers their queries, without gaps."""
    return 100 * np.bincount(queries, rank_counts.precisions()) / np.bincount(queries)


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


def count_ranks(answers: Answers, tiles: Iterable[Tile], tolerance: float) -> RankCounts:
    """`tiles` cover the score matrix once. Every query has an answer. Scores within `tolerance` tie."""
    floors, ceilings = answers.scores - tolerance, answers.scores + tolerance
    above, reaching, right_above, right_reaching = np.zeros((4, len(floors)), np.int64)
    runs = answers.runs()
    for queries, candidates, scores in tiles:
        own = np.arange(*np.searchsorted(answers.queries, [queries.start, queries.stop]))
        rows, columns = answers.queries[own] - queries.start, answers.candidates[own] - candidates.start
        # However this product rounded, an answer must tie with itself.
        inside = (columns >= 0) & (columns < scores.shape[1])
        scores[rows[inside], columns[inside]] = answers.scores[own[inside]]
        for run, row in zip(runs[queries], scores, strict=True):
            if run.stop - run.start >= _WORTH_SORTING:
                row = np.sort(row)
                above[run] += len(row) - np.searchsorted(row, ceilings[run], side="right")
                reaching[run] += len(row) - np.searchsorted(row, floors[run])
                continue
            for answer in range(run.start, run.stop):
                above[answer] += np.count_nonzero(row > ceilings[answer])
                reaching[answer] += np.count_nonzero(row >= floors[answer])
    for run in runs:
        right = np.sort(answers.scores[run])
        right_above[run] = len(right) - np.searchsorted(right, ceilings[run], side="right")
        right_reaching[run] = len(right) - np.searchsorted(right, floors[run])
    return RankCounts(above, reaching - above, right_above, right_reaching - right_above)


def precision_jackknife(
    answers: Answers, rank_counts: RankCounts, tiles: Iterable[Tile], tolerance: float, candidates: int
) -> np.ndarray:
    """How mean average precision would change (G,), in points, if each candidate in turn were left out."""
    precisions, runs = rank_counts.precisions(), answers.runs()
    means = average_precisions(rank_counts, answers.queries) / 100
    # Without a candidate above it, an answer's precision r/n becomes r/(n − 1), or (r − 1)/(n − 1) if that
    # candidate was right too.
    others = np.maximum(rank_counts.above + (rank_counts.tied - 1) / 2, 1)
    changes = np.zeros(candidates)
    for queries, columns, scores in tiles:
        for run, mean, row in zip(runs[queries], means[queries], scores, strict=True):
            own = run.start + np.argsort(answers.scores[run])
            below = np.searchsorted(answers.scores[own], row - tolerance)  # answers under each candidate
            change = np.append(0, np.cumsum(precisions[own] / others[own]))[below] / len(own)
            right = own[(columns.start <= answers.candidates[own]) & (answers.candidates[own] < columns.stop)]
            at = answers.candidates[right] - columns.start
            if len(own) == 1:  # the query goes with its only answer
                change[at] = (means.mean() - mean) * len(runs) / max(len(runs) - 1, 1)
            else:
                lost = np.append(0, np.cumsum((precisions[own] - 1) / others[own]))[below[at]]
                change[at] = (mean - precisions[right] + lost) / (len(own) - 1)
            changes[columns] += change
    return 100 * changes / len(runs)


def jackknife_interval(value: float, changes: np.ndarray) -> list[float] | None:
    """A 95% interval for `value`, from its `changes` (G,) as each sample is left out. None for one sample."""
    if len(changes) < 2:
        return None
    half = _NORMAL_95 * float(np.sqrt((len(changes) - 1) * changes.var()))
    return [value - half, value + half]


def interval(values: np.ndarray, owners: np.ndarray) -> list[float] | None:
    """A 95% interval for the mean of `values` (Q,), or None if they are all about one item.

    Queries with the same one of `owners` (Q,) succeed or fail together, so the items are the samples.
    """
    items = len(np.unique(owners))
    if items < 2:
        return None
    mean = float(values.mean())
    deviations = np.bincount(owners, values - mean)
    half = _NORMAL_95 * float(np.sqrt(items / (items - 1) * np.square(deviations).sum())) / len(values)
    return [mean - half, mean + half]


def percentage_interval(values: np.ndarray, owners: np.ndarray) -> list[float] | None:
    """Like `interval`, for `values` from 0 to 100, by Wilson's formula, which holds near either end."""
    if (plain := interval(values / 100, owners)) is None:
        return None
    share, error = float(values.mean()) / 100, (plain[1] - plain[0]) / 2 / _NORMAL_95
    samples = share * (1 - share) / error**2 if error > 1e-9 else len(np.unique(owners))
    pull = _NORMAL_95**2 / samples
    half = float(np.sqrt(pull * share * (1 - share) + pull**2 / 4))
    return [100 * (share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1)]
