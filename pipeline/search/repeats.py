"""Items that would only repeat a hit: identical files, and neighbouring windows of one scene."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice, takewhile

import numpy as np

from acp_retrieval.models.arrays import unit

# Two frames show one scene when they are at most this far apart, as a share of the usual distance between
# the target's items. A share, because each model has its own range of cosines.
_SCENE_SHARE = 0.6
_SCENE_DISTANCE = 0.05  # 1 − cosine; this near is enough even in a target that shows little else


@dataclass(frozen=True)
class Copies:
    """The items that have the same content and features as another."""

    rows: np.ndarray  # (n,) ascending
    groups: np.ndarray  # (n,) the first row of each one's set

    def of(self, row: int) -> list[int]:
        """The other rows of a row's set."""
        place = np.searchsorted(self.rows, row)
        if place == len(self.rows) or self.rows[place] != row:
            return []
        return [other for other in self.rows[self.groups == self.groups[place]].tolist() if other != row]

    def spare(self, kept: np.ndarray, offline: Sequence[bool]) -> np.ndarray:
        """The rows among those `kept` (N,) but one of each set: its first that is not `offline`, if any."""
        present = np.flatnonzero(kept[self.rows])
        present = present[np.argsort([offline[row] for row in self.rows[present].tolist()], kind="stable")]
        return np.delete(self.rows[present], np.unique(self.groups[present], return_index=True)[1])


def find_copies(identities: np.ndarray) -> np.ndarray:
    """The fields of `Copies` as two columns (n, 2). Copies have equal `identities` (N,)."""
    _, firsts, sets, sizes = np.unique(identities, return_index=True, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(sizes[sets] > 1)
    return np.column_stack([rows, firsts[sets[rows]]])


def scene_distance(sample: np.ndarray) -> float:
    """How far apart, as 1 − cosine, two frames of one scene may be, given a `sample` (n, M) of the target."""
    mean = unit(sample).mean(axis=0)
    return max(_SCENE_SHARE * float(1 - mean @ mean), _SCENE_DISTANCE)


def rest_of_scene(
    row: int, adjoins: Callable[[int], bool], shown: Callable[[np.ndarray], np.ndarray], distance: float
) -> list[int]:
    """The run of windows on both sides of the window `row` that would show the same as it does.

    `adjoins` says whether a row is a window that continues the run, and `shown` gives the best frames (n, M)
    of some rows (n,).
    """
    if not (adjoins(row - 1) or adjoins(row + 1)):
        return []
    (own,) = unit(shown(np.array([row])))
    scene: list[int] = []
    for step in (-1, 1):
        neighbours, batch = takewhile(adjoins, count(row + step, step)), 2
        while rows := list(islice(neighbours, batch)):
            apart = np.flatnonzero(1 - unit(shown(np.array(rows))) @ own > distance)
            scene += rows[: apart[0]] if len(apart) else rows
            if len(apart):
                break
            batch = min(4 * batch, 1024)  # a fixed camera shows one scene for hours
    return scene
