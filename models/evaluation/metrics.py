"""Recall, rank and average precision, from counts of the candidates above or level with a right one.

Tied candidates count as if shuffled: each figure is its expected value over every order of the tie. So the
result does not depend on row order, and constant scores earn exactly chance.
"""

from dataclasses import dataclass

import numpy as np

RECALL_CUTOFFS = (1, 5, 10)


@dataclass(frozen=True)
class Standings:
    """Where each of n right candidates stands for its query. Every field is a count (n,)."""

    above: np.ndarray
    tied: np.ndarray
    """Includes the candidate itself, as `right_tied` does."""
    right_above: np.ndarray
    right_tied: np.ndarray

    def take(self, rows: np.ndarray) -> "Standings":
        return Standings(*(counts[rows] for counts in vars(self).values()))

    def alone(self) -> "Standings":
        """As if each were the only right candidate for its query."""
        return Standings(self.above, self.tied, np.zeros_like(self.above), np.ones_like(self.above))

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


def recalls(standings: Standings, counted: np.ndarray | bool = True) -> dict[str, float]:
    """R@1, R@5 and R@10 in percent, from each query's best right candidate. One not `counted` is a miss."""
    return {f"r{k}": float(100 * (standings.found_within(k) * counted).mean()) for k in RECALL_CUTOFFS}


def rank_summary(standings: Standings) -> dict[str, float]:
    """`recalls`, with the median and mean rank."""
    ranks = standings.ranks()
    return recalls(standings) | {"median_rank": float(np.median(ranks)), "mean_rank": float(ranks.mean())}


def mean_average_precision(standings: Standings, queries: np.ndarray) -> float:
    """In percent, from all right candidates. `queries` (n,) numbers their queries from 0, without gaps."""
    return float(100 * (np.bincount(queries, standings.precisions()) / np.bincount(queries)).mean())
