"""From one query's scores to its hits: each with its best moment, and none repeating another."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from acp_retrieval.errors import UserError
from acp_retrieval.features.decoding.pieces import Probe
from acp_retrieval.features.decoding.pool import probe
from acp_retrieval.models.arrays import spaced
from acp_retrieval.models.teaching.marks import with_marks
from acp_retrieval.models.teaching.pca import TargetPCA, fit_pca
from acp_retrieval.pipeline.catalogue.items import Item
from acp_retrieval.pipeline.search.index import Index
from acp_retrieval.pipeline.search.rank import Ranking, Scores
from acp_retrieval.pipeline.search.repeats import rest_of_scene, scene_distance

_SAMPLED_ITEMS = 256


@dataclass(frozen=True)
class Hit:
    """One result. Times are seconds from the start of the file."""

    id: str
    path: str | None
    score: float
    start: float | None  # of a part of a video
    end: float | None
    row: int  # its place in the index
    time: float | None = None  # of a video's best frame
    copies: tuple[str, ...] = ()  # the paths of identical files
    companions: tuple[str, ...] = ()  # the paths of a photo's RAW file or Live Photo clip

    def as_json(self) -> dict[str, Any]:
        """Only the fields that apply."""
        times = {"start": self.start, "end": self.end, "time": self.time}
        files = {"copies": self.copies, "companions": self.companions}
        record = {"id": self.id, "path": self.path, "score": self.score}
        record |= {name: time for name, time in times.items() if time is not None}
        return record | {name: list(paths) for name, paths in files.items() if paths}


class Hits:
    """Makes the hits of one ranking of an index."""

    def __init__(self, index: Index, ranking: Ranking) -> None:
        self._index, self._ranking = index, ranking
        self._lengths: dict[str, float] = {}

    def best(
        self, scores: Scores, top: int, among: np.ndarray | None, without: Collection[int] = ()
    ) -> list[Hit]:
        """The `top` best of the rows `among` (n,), or of all, less those `without` and their copies."""
        hits: list[Hit] = []
        passed = {*without, *(copy for row in without for copy in self._index.copies.of(row))}
        for row, score in scores.best_first(among, 2 * (top + len(without))):
            if row in passed:
                continue
            hits.append(self.hit(row, score, scores))
            if len(hits) == top:
                break
            passed.add(row)
            if self._index.has_frames and hits[-1].start is not None:
                adjoins = partial(self._adjoins, row, passed)
                passed.update(rest_of_scene(row, adjoins, partial(self._shown, scores), self._scene_distance))
        return hits

    def hit(self, row: int, score: float, scores: Scores | None = None) -> Hit:
        """Without a query's `scores`, a video's time is its middle."""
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
        )

    def _time(self, row: int, item: Item, scores: Scores | None) -> float:
        taken = self._ranking.take(np.array([row]))
        if scores and len(taken.frames):
            time = self._index.times[self._ranking.offsets[row] + scores.best_frames(taken)[0]]
        elif item.start is not None and item.end is not None:
            time = (item.start + item.end) / 2
        else:
            time = self._length(item) / 2
        # Rounded down, the time of a shot's first frame would show the shot before.
        return math.ceil(round(time * 1000, 3)) / 1000

    def _length(self, item: Item) -> float:
        """Zero if the file cannot be read, or there is none."""
        if item.content not in self._lengths:
            path = self._index.path(item)
            found = list(probe([item.piece(self._index.collections).file])) if path else []
            self._lengths[item.content] = sum(one.duration or 0 for one in found if isinstance(one, Probe))
        return self._lengths[item.content]

    def _adjoins(self, window: int, passed: set[int], row: int) -> bool:
        """Whether `row` is still free, and plays straight on from its neighbour on the side of `window`."""
        if row in passed or not 0 <= row < len(self._index):
            return False
        first, second = map(self._index.item, (row - 1, row) if row > window else (row, row + 1))
        if first.end is None or second.start is None:
            return False
        return first.whole == second.whole and second.start <= first.end

    def _shown(self, scores: Scores, rows: np.ndarray) -> np.ndarray:
        """The best frame (n, M) of each of `rows` (n,), or the item itself where it has no frames."""
        taken = self._ranking.take(rows)
        shown, framed = taken.rows.copy(), np.diff(taken.offsets) > 0
        shown[framed] = taken.frames[(taken.offsets[:-1] + scores.best_frames(taken))[framed]]
        return shown

    @cached_property
    def _scene_distance(self) -> float:
        return scene_distance(self._ranking.take(spaced(len(self._index), _SAMPLED_ITEMS)).rows)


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
