"""From a query's features to the items in order of score, for searches, evaluation, teaching and reports."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from acp_retrieval.models.arrays import blocks, spaced
from acp_retrieval.models.feedback import Feedback
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.models.scoring import ITEMS_AT_ONCE, Gallery, as_slice, item_rows, offsets_of, runs
from acp_retrieval.models.structure import Structure, fit_graph
from acp_retrieval.models.teaching.adapter import QueryAdapter
from acp_retrieval.pipeline.search.codes import Codes, code_files, row_sums, upper_bounds
from acp_retrieval.pipeline.search.segments import (
    FRAME_COUNTS,
    FRAME_TIMES,
    Segments,
    gallery_files,
    joined_gallery,
)

_FEW_QUERIES = 8  # more share one exact scan, which then costs each less than its own first pass
_TRIED_PER_HIT = 8  # items of the highest bounds, whose exact scores say how good a hit must be
_SCANNED_ROWS = 1 << 15  # at a time
_ONE_THREAD_BYTES = 1 << 30
_STRUCTURE_ITEMS = 1024


class BestFrames(NamedTuple):
    """An item without frames has its own embedding, and NaN for its time."""

    vectors: np.ndarray  # (n, M)
    times: np.ndarray  # (n,) in seconds from the start of the file


@dataclass(frozen=True)
class Scores:
    """One query's scores: at most `bounds` (N,) for each item, and exactly what `exact` says for a few."""

    query: np.ndarray
    biased: bool
    bounds: np.ndarray
    exact: Callable[[np.ndarray], np.ndarray]

    def plus(self, extra: np.ndarray) -> Scores:
        """Add `extra` (N,) to the items' scores."""
        return replace(self, bounds=self.bounds + extra, exact=lambda items: self.exact(items) + extra[items])

    def best_first(self, among: np.ndarray | None, expected: int) -> Iterator[tuple[int, float]]:
        """Yield the items `among` (n,), or all, with their scores. Any past the `expected` number cost more.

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


class Ranking:
    """One model of an index, with the items as that model embeds them. Items are numbered by index row.

    The items' files are named after the model `stored_as`, since two models may share them.
    """

    def __init__(
        self, segments: Segments, model: str, stored_as: str, adapter: QueryAdapter | None = None
    ) -> None:
        self._segments, self._files, self._adapter = segments, gallery_files(stored_as), adapter
        self._code_files = code_files(stored_as)
        self._coded = all(map(segments.has, self._code_files.values()))
        self.model = load_retriever(segments.output.folder / model, segments.output.read(model))

    def embed(self, texts: Sequence[str], features: np.ndarray) -> np.ndarray:
        """The queries (Q, M) for `texts` with these `features` (Q, L), after feedback and any adapter."""
        embedded = self.model.embed_texts(features)
        queries = self.model.with_feedback(texts, embedded)
        return self._adapter.apply(texts, embedded, queries, self.model.scoring) if self._adapter else queries

    def score(self, queries: np.ndarray, *, biased: bool = True, exact: bool = False) -> Iterator[Scores]:
        """The scores of each of `queries` (Q, M). The hubness bias is for texts, and not for examples.

        With `exact`, every item's bound is its score.
        """
        scoring = self.model.scoring
        if len(queries) <= _FEW_QUERIES and self._coded and not exact:
            for query, gate in zip(queries, scoring.gates(queries) * biased, strict=True):
                bounds = upper_bounds(self._codes, query, gate)[self._order]
                yield Scores(query, biased, bounds, partial(self.item_scores, query, biased=biased))
            return
        for block in blocks(len(queries), (len(self._stored) + len(self._stored.frames)) // 8):
            parts = [
                scoring.scores(queries[block], part if biased else part.unbiased()) for part in self._parts()
            ]
            for query, *own in zip(queries[block], *parts, strict=True):
                scores = (own[0] if len(own) == 1 else np.concatenate(own))[self._order]
                yield Scores(query, biased, scores, scores.__getitem__)

    def scan(self, queries: np.ndarray, *, biased: bool = True) -> np.ndarray:
        """The exact score (Q, N) of every item."""
        return np.stack([scores.bounds for scores in self.score(queries, biased=biased, exact=True)])

    def item_scores(self, query: np.ndarray, items: np.ndarray, *, biased: bool = True) -> np.ndarray:
        """The exact scores (n,) of some `items` (n,) for one `query` (M,)."""
        if len(items) > max(ITEMS_AT_ONCE, len(self._stored) // 16):  # near ties: a scan beats gathering
            return self.scan(query[None], biased=biased)[0, items]
        parts = map(self.take, np.split(items, range(ITEMS_AT_ONCE, len(items), ITEMS_AT_ONCE)))
        scores = self.model.scoring.scores
        return np.concatenate([scores(query[None], part if biased else part.unbiased())[0] for part in parts])

    def best_frames(self, query: np.ndarray, items: np.ndarray, *, biased: bool = True) -> BestFrames:
        """The frame of each of `items` (n,) that scores highest for `query` (M,)."""
        taken = self.take(items)
        framed = np.diff(taken.offsets) > 0
        best = self.model.scoring.best_frames(query, taken if biased else taken.unbiased())[framed]
        vectors, times = taken.rows.copy(), np.full(len(items), np.nan)
        vectors[framed] = taken.frames[taken.offsets[:-1][framed] + best]
        positions = self._segments.positions[items[framed]]
        times[framed] = self._times[self._stored.offsets[positions] + best]
        return BestFrames(vectors, times)

    def take(self, items: np.ndarray) -> Gallery:
        """Read some `items` (n,). In a large index only their own rows are verified."""
        positions = self._segments.positions[items]
        taken = self._stored.take(positions)
        if self._coded and (row_sums(taken) != self._sums[positions]).any():
            _ = self._verified  # which names the damaged file
        return taken

    def frame_times(self, item: int) -> np.ndarray:
        """The time of each of an item's frames, in seconds from the start of its file. A crop's is NaN."""
        position = self._segments.positions[item]
        return self._times[slice(*self._stored.offsets[position : position + 2])]

    def is_light(self, queries: int) -> bool:
        """Whether one thread of BLAS is enough to score so many queries."""
        values = (len(self._stored) + len(self._stored.frames)) * self.model.width
        return (queries <= _FEW_QUERIES and self._coded) or 4 * queries * values < _ONE_THREAD_BYTES

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each item's frames would start in `gallery`."""
        return offsets_of(np.diff(self._stored.offsets)[self._order])

    @cached_property
    def structure(self) -> Structure:
        """The structure by which marks move a query. It is fitted here if none is stored."""
        if self._adapter:
            return self._adapter.structure
        if isinstance(self.model.feedback, Feedback):
            return self.model.feedback.structure
        sample = item_rows(self, spaced(len(self._segments.positions), _STRUCTURE_ITEMS))
        return fit_graph(sample, self.model.scoring.scene_reach).structure

    @cached_property
    def gallery(self) -> Gallery:
        """Every item at once. This can take gigabytes, so commands use `take` or `scan`."""
        return self.take(np.arange(len(self._segments.positions)))

    def _parts(self) -> Iterator[Gallery]:
        """Every position in order. A segment that is not to stay resident comes a block at a time."""
        for gallery in self._verified:
            if self._segments.resident:
                yield gallery
            else:
                yield from map(gallery.take, runs(1 + np.diff(gallery.offsets), _SCANNED_ROWS))

    def _galleries(self, *, verify: bool) -> list[Gallery]:
        return [
            self._segments.gallery(number, self._files, verify=verify) for number in self._segments.numbers
        ]

    @cached_property
    def _verified(self) -> list[Gallery]:
        return self._galleries(verify=True)

    @cached_property
    def _stored(self) -> Gallery:
        """All the segments as one gallery. Rows for which the codes hold checksums are not verified here."""
        return joined_gallery(self._galleries(verify=False) if self._coded else self._verified)

    @cached_property
    def _codes(self) -> list[Codes]:
        array = self._segments.array
        return [
            Codes(
                array(segment, FRAME_COUNTS),
                *(array(segment, self._code_files[field]) for field in ("centre", "values", "terms")),
            )
            for segment in self._segments.numbers
        ]

    @cached_property
    def _sums(self) -> np.ndarray:
        return self._segments.joined(self._code_files["sums"])

    @cached_property
    def _times(self) -> np.ndarray:
        return self._segments.joined(FRAME_TIMES)

    @cached_property
    def _order(self) -> np.ndarray | slice:
        """The index that puts an array of positions into the order of the items."""
        return as_slice(self._segments.positions)
