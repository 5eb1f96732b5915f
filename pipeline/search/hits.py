"""From one query's scores to its hits: each with its best moment, and none repeating another."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile
from typing import Any

import numpy as np

from acp_retrieval.features.decoding.pieces import Probe
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.collections.folder import Availability
from acp_retrieval.pipeline.migrations import merges_windows
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.rank import BestFrames, Ranking, Scores

# The cosine distance within which two frames repeat each other: more than the noise in a still scene, and
# less than two slides of one template. docs/search.md has the measurements.
_REPEAT_DISTANCE = 0.033
_RIGHT_BONUS = 2.0  # the whole range of a cosine


@dataclass(frozen=True)
class Hit:
    """One result. Times are seconds from the start of the file."""

    id: str
    path: str | None
    score: float
    start: float | None  # of a part of a video, with the neighbouring windows that repeat it
    end: float | None
    row: int  # its place in the index
    time: float | None = None  # of a video's best frame
    copies: tuple[str, ...] = ()  # the paths of identical files
    companions: tuple[str, ...] = ()  # the paths of a photo's RAW file or Live Photo clip
    offline: bool = False  # whether the file's drive was away at the time of the search

    def as_json(self) -> dict[str, Any]:
        """The fields that apply to this hit."""
        times = {"start": self.start, "end": self.end, "time": self.time}
        files = {"copies": self.copies, "companions": self.companions}
        record: dict[str, Any] = {"id": self.id, "path": self.path, "score": self.score}
        record |= {name: time for name, time in times.items() if time is not None}
        record |= {name: list(paths) for name, paths in files.items() if paths}
        return record | {"offline": True} if self.offline else record


class Hits:
    """Makes the hits of one ranking of an index."""

    def __init__(self, index: Index, ranking: Ranking) -> None:
        self._index, self._ranking = index, ranking
        self._lengths: dict[str, float] = {}

    def best(
        self,
        scores: Scores,
        top: int,
        among: np.ndarray | None = None,
        without: Collection[int] = (),
        right: Collection[int] = (),
    ) -> list[Hit]:
        """The `top` best of the ascending rows `among` (n,), or of all.

        The rows `without` are left out and those marked `right` come first, each with its copies.
        """
        positions, hits = self._index.segments.positions, []
        passed, marked = ({int(positions[row]) for row in rows} for rows in (without, right))
        if marked:
            scores = scores.plus(np.isin(positions, list(marked)) * np.float32(_RIGHT_BONUS))
        for found, score in scores.best_first(among, 2 * (top + len(without))):
            if positions[found] in passed:
                continue
            row = self._copy_at_hand(found, among)
            hit = self.hit(row, score, scores)
            if repeats := self._repeats(row, scores, passed, marked):
                windows = [self._index.item(each) for each in (row, *repeats)]
                start, end = min(each.start or 0 for each in windows), max(each.end or 0 for each in windows)
                hit = replace(hit, start=start, end=end)
            hits.append(hit)
            if len(hits) == top:
                break
            passed.update(int(positions[each]) for each in (row, *repeats))
        return hits

    def hit(self, row: int, score: float, scores: Scores | None = None) -> Hit:
        """An item as a hit. Without a query's `scores`, a video's time is its middle."""
        index = self._index
        item = index.item(row)
        path, companions = index.path(item), filter(None, item.companions.split("/"))
        return Hit(
            item.id,
            str(path) if path else None,
            float(score),
            item.start,
            item.end,
            row,
            time=self._time(row, item, scores) if item.video else None,
            copies=tuple(str(index.path(copy) or copy.id) for copy in map(index.item, index.copies.of(row))),
            companions=tuple(str(path.with_name(name)) for name in companions) if path else (),
            offline=index.availability(row) is Availability.OFFLINE,
        )

    def middle(self, item: Item) -> float:
        """The time of the middle of a video or window. It is 0 if there is no file that can be read."""
        if item.start is not None and item.end is not None:
            return (item.start + item.end) / 2
        if not self._lengths.get(item.content) and self._index.path(item):
            (found,) = probe([item.piece(self._index.collections).file])
            self._lengths[item.content] = (found.duration or 0) if isinstance(found, Probe) else 0
        return self._lengths.get(item.content, 0) / 2

    def _time(self, row: int, item: Item, scores: Scores | None) -> float:
        time = self._best_frames(scores, np.array([row])).times[0] if scores else math.nan
        # Rounded down, the time of a shot's first frame would show the shot before.
        return math.ceil(round((self.middle(item) if math.isnan(time) else time) * 1000, 3)) / 1000

    def _best_frames(self, scores: Scores, rows: np.ndarray) -> BestFrames:
        return self._ranking.best_frames(scores.query, rows, biased=scores.biased)

    def _copy_at_hand(self, row: int, among: np.ndarray | None) -> int:
        """The first of a row and its copies that is `among` the allowed rows, and is there if any is."""
        if not (copies := self._index.copies.of(row)):
            return row
        rows = np.sort([row, *copies])
        if among is not None:
            rows = rows[among[np.searchsorted(among, rows).clip(max=len(among) - 1)] == rows]
        for wanted in (Availability.PRESENT, Availability.OFFLINE):
            for copy in rows.tolist():
                if self._index.availability(copy) is wanted:
                    return copy
        return int(rows[0])

    def _repeats(self, row: int, scores: Scores, passed: set[int], marked: set[int]) -> list[int]:
        """The neighbouring windows that would show the same as the window `row`.

        A window that is `marked` right, or that has captions of its own, is never merged into another.
        """
        index, positions = self._index, self._index.segments.positions
        if index.item(row).start is None or not merges_windows(index.output.checksums):
            return []
        subjects = index.teaching.subjects if index.teaching else {}

        def adjoins(other: int) -> bool:
            if not 0 <= other < len(index) or positions[other] in passed or positions[other] in marked:
                return False
            if other in subjects and subjects[other] != subjects.get(row):
                return False
            first, second = map(index.item, (other - 1, other) if other > row else (other, other + 1))
            if first.end is None or second.start is None:
                return False
            return first.whole == second.whole and second.start <= first.end

        return rest_of_scene(
            row, adjoins, lambda rows: self._best_frames(scores, rows).vectors, _REPEAT_DISTANCE
        )


def rest_of_scene(
    row: int, adjoins: Callable[[int], bool], shown: Callable[[np.ndarray], np.ndarray], distance: float
) -> list[int]:
    """The run of windows on both sides of `row` whose best frames are within a cosine `distance` of its own.

    `adjoins` says whether a row is a window that continues the run, and `shown` gives the best frames (n, M)
    of some rows (n,).
    """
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
