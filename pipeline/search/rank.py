"""One query's scores, and the items in their order. Only those that may be best are scored exactly."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from acp_retrieval.models.arrays import blocks
from acp_retrieval.models.retriever import load_retriever
from acp_retrieval.models.scoring import Gallery, without_frames
from acp_retrieval.pipeline.engine.cache import Output
from acp_retrieval.pipeline.search.codes import STORED, Codes
from acp_retrieval.pipeline.search.segments import (
    FRAME_COUNTS,
    code_file,
    gallery_files,
    mapped,
    read_gallery,
)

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


_FEW_QUERIES = 8  # more share one exact scan, which then costs each less than its own first pass
_RESCORED_ITEMS = 1024  # at a time
_ONE_THREAD_BYTES = 1 << 30


class Ranking:
    """The arrays are mapped from disk, and verified when they are first used."""

    def __init__(self, output: Output, model: str) -> None:
        self._output, self._file = output, model
        self.model = load_retriever(output.verified(model))

    @cached_property
    def gallery(self) -> Gallery:
        if FRAME_COUNTS in self._output.checksums:
            return read_gallery(self._file, self._verified)
        files = gallery_files(self._file)  # format 1
        return without_frames(self._verified(files["rows"]), self._verified(files["bias"]))

    @property
    def embeddings(self) -> np.ndarray:
        """Each item as a whole (N, M)."""
        return self.gallery.rows

    @property
    def bias(self) -> np.ndarray:
        return self.gallery.bias

    @property
    def width(self) -> int:
        return self._lazy.rows.shape[1]

    @property
    def offsets(self) -> np.ndarray:
        """Where each item's frames start, as in `Gallery`."""
        return self._lazy.offsets

    def take(self, items: np.ndarray) -> Gallery:
        """Some `items` (n,) of the gallery. Of a large one, only they are read and verified."""
        taken = self._lazy.take(items)
        if self._codes is None or self._codes.vouch_for(items, taken):
            return taken
        return self.gallery.take(items)  # which names the damaged file

    def is_light(self, queries: int) -> bool:
        """Whether one thread of BLAS is enough to score so many queries."""
        if queries <= _FEW_QUERIES and self._coded:
            return True
        return queries * (self.gallery.rows.nbytes + self.gallery.frames.nbytes) < _ONE_THREAD_BYTES

    def score(self, queries: np.ndarray, *, biased: bool) -> Iterator[Scores]:
        """The scores of each of `queries` (Q, M). The hubness bias is for texts, and not for examples."""
        scoring, seen = self.model.scoring, _as_it_is if biased else _unbiased

        def best_frames(query: np.ndarray, taken: Gallery) -> np.ndarray:
            return scoring.best_frames(query, seen(taken))

        def exact(query: np.ndarray, items: np.ndarray) -> np.ndarray:
            if len(items) > max(_RESCORED_ITEMS, len(self._lazy) // 8):  # near ties: a scan beats gathering
                return scoring.scores(query[None], seen(self.gallery))[0, items]
            parts = np.split(items, range(_RESCORED_ITEMS, len(items), _RESCORED_ITEMS))
            return np.concatenate([scoring.scores(query[None], seen(self.take(part)))[0] for part in parts])

        if len(queries) <= _FEW_QUERIES and self._codes:
            for query, gate in zip(queries, scoring.gates(queries) * biased, strict=True):
                yield Scores(
                    self._codes.bounds(query, gate), partial(exact, query), partial(best_frames, query)
                )
            return
        gallery = seen(self.gallery)
        for block in blocks(len(queries), (len(gallery) + len(gallery.frames)) // 8):
            for query, scores in zip(queries[block], scoring.scores(queries[block], gallery), strict=True):
                yield Scores(scores, scores.__getitem__, partial(best_frames, query))

    @cached_property
    def _lazy(self) -> Gallery:
        """The gallery, without verifying the gigabytes of rows for which the codes hold checksums."""
        files = gallery_files(self._file)

        def read(file: str) -> np.ndarray:
            if file in (files["rows"], files["frames"]):
                with suppress(OSError, ValueError, EOFError):  # verifying it says what is wrong
                    return mapped(self._output.folder / file)
            return self._verified(file)

        return read_gallery(self._file, read) if self._coded else self.gallery

    @property
    def _coded(self) -> bool:
        return code_file(self._file, STORED[0]) in self._output.checksums

    @cached_property
    def _codes(self) -> Codes | None:
        if not self._coded:
            return None
        arrays = {field: self._verified(code_file(self._file, field)) for field in STORED}
        return Codes(self._lazy.offsets, **arrays)

    def _verified(self, file: str) -> np.ndarray:
        return mapped(self._output.verified(file))


def _as_it_is(gallery: Gallery) -> Gallery:
    return gallery


def _unbiased(gallery: Gallery) -> Gallery:
    return replace(gallery, bias=np.zeros_like(gallery.bias), frame_bias=np.zeros_like(gallery.frame_bias))
