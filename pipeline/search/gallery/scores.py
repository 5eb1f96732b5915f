"""One query's scores, and the items in their order. Only those that may be best are scored exactly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from acp_retrieval.models.scoring import Gallery

_TRIED_PER_HIT = 8  # items of the highest bounds, whose exact scores say how good a hit must be


@dataclass(frozen=True)
class Scores:
    """One query's scores: at most `bounds` (N,) for each item, and exactly what `exact` says for a few."""

    bounds: np.ndarray
    exact: Callable[[np.ndarray], np.ndarray]
    best_frames: Callable[[Gallery], np.ndarray]  # of some items, each counted within its item

    def plus(self, extra: np.ndarray) -> "Scores":
        """With `extra` (N,) added to the items' scores."""
        return replace(self, bounds=self.bounds + extra, exact=lambda items: self.exact(items) + extra[items])

    def best_first(self, among: np.ndarray | None, expected: int) -> Iterator[tuple[int, float]]:
        """The items `among` (n,), or all, with their scores. Those past the `expected` number cost more.

        Tied items keep the order of the index, so a longer list begins with the shorter one.
        """
        items = np.arange(len(self.bounds)) if among is None else among
        bounds = self.bounds if among is None else self.bounds[among]
        held, scores = items[:0], bounds[:0]
        floor = np.inf
        while floor > -np.inf:
            ceiling = floor
            if (tried := _TRIED_PER_HIT * expected) < len(items):
                likely = items[np.argpartition(bounds, -tried)[-tried:]]
                floor = min(floor, np.sort(self.exact(np.sort(likely)))[-expected])
            else:
                floor = -np.inf
            # Whatever scores the floor or more has such a bound too, so is now held.
            fresh = items[(bounds >= floor) & (bounds < ceiling)]
            held, scores = np.concatenate([held, fresh]), np.concatenate([scores, self.exact(fresh)])
            order = np.lexsort((held, -scores))
            sure, unsure = np.split(order, [np.count_nonzero(scores >= floor)])
            yield from zip(held[sure].tolist(), scores[sure].tolist(), strict=True)
            held, scores, expected = held[unsure], scores[unsure], 8 * expected
