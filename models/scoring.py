"""Scores each item of an embedded gallery for embedded queries, and finds its best frame.

A row's score is t·v − gate(t)·bias(v). An item with frames scores the soft maximum of its frames' rows, and
any other item the score of its one row. So no score depends on another query or on another item.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

# Unrelated pictures lie 0.4 to 0.5 apart in an image-text model's space, and 1 apart in a centred one.
PRETRAINED_REACH, LEARNED_REACH = 0.4, 1.0
ITEMS_AT_ONCE = 1024


@dataclass(frozen=True)
class Gallery:
    """N embedded items. Those with several frames, or crops, also have a row for each."""

    rows: np.ndarray
    """(N, M) each item as a whole."""
    bias: np.ndarray
    """(N,)"""
    frames: np.ndarray
    """(F, M) in the order of their items."""
    frame_bias: np.ndarray
    """(F,)"""
    offsets: np.ndarray
    """(N + 1,) item i has `frames[offsets[i] : offsets[i + 1]]`, which may be none."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, items: np.ndarray) -> Gallery:
        """The `items` (n,) alone, in that order. Consecutive items are not copied."""
        counts = self.offsets[items + 1] - self.offsets[items]
        offsets = offsets_of(counts)
        frames = as_slice(np.repeat(self.offsets[items] - offsets[:-1], counts) + np.arange(offsets[-1]))
        rows = as_slice(items)
        return Gallery(
            self.rows[rows], self.bias[rows], self.frames[frames], self.frame_bias[frames], offsets
        )

    def unbiased(self) -> Gallery:
        """Without the hubness bias, which is for ranking items by a text only."""
        return replace(self, bias=np.zeros_like(self.bias), frame_bias=np.zeros_like(self.frame_bias))


class EmbeddedItems(Protocol):
    """What is read a few items at a time: a `Gallery` in memory, or an index on disk."""

    @property
    def offsets(self) -> np.ndarray: ...

    def take(self, items: np.ndarray) -> Gallery: ...


def item_rows(source: EmbeddedItems, items: np.ndarray) -> np.ndarray:
    """The embeddings (n, M) of `items` (n,) as wholes. Only a few items' frames are in memory at once."""
    parts = np.split(items, range(ITEMS_AT_ONCE, len(items), ITEMS_AT_ONCE))
    return np.concatenate([source.take(part).rows for part in parts])


def without_frames(rows: np.ndarray, bias: np.ndarray) -> Gallery:
    """A gallery in which each item is one of `rows` (N, M)."""
    return Gallery(rows, bias, rows[:0], bias[:0], np.zeros(len(rows) + 1, np.int64))


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each run of `counts` (n,) rows starts, and where the last one ends (n + 1,)."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def runs(sizes: np.ndarray, limit: int) -> list[np.ndarray]:
    """Cut items that have `sizes` (n,) vectors each into runs of about `limit` vectors, by number."""
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(offsets_of(sizes)[:-1] // limit)) + 1)


@dataclass(frozen=True)
class Scoring:
    """What a model needs, beyond embeddings and biases, to score."""

    temperature: float
    """Of the soft maximum over frames, in the model's own cosines."""
    scene_reach: float
    """The cosine distance beyond which two frames show different scenes."""
    covariance: np.ndarray
    """(M, M) of the target's embeddings. Of size zero, it leaves every gate at 1."""
    closed_at: float
    """The spread of a query's scores at which its gate is 0."""
    open_at: float
    """The spread at which it is 1."""

    def spreads(self, queries: np.ndarray) -> np.ndarray:
        """The standard deviation (Q,) of the cosines of each of `queries` (Q, M) over the target."""
        return np.sqrt(np.einsum("ij,ij->i", queries @ self.covariance, queries).clip(min=0))

    def gates(self, queries: np.ndarray) -> np.ndarray:
        """How much (Q,) of the adaptation, from 0 to 1, applies to each of `queries` (Q, M).

        A word's scores lie closer together than a sentence's, so the same corrections would outweigh them.
        """
        if self.open_at <= self.closed_at:
            return np.ones(len(queries), np.float32)
        return ((self.spreads(queries) - self.closed_at) / (self.open_at - self.closed_at)).clip(0, 1)

    def row_scores(self, queries: np.ndarray, rows: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The scores (Q, n) of `rows` (n, M), be they items or frames, with their `bias` (n,)."""
        scores = queries @ rows.T
        if bias.any():
            for own, gate in zip(scores, self.gates(queries), strict=True):
                own -= gate * bias
        return scores

    def scores(self, queries: np.ndarray, gallery: Gallery) -> np.ndarray:
        """The score (Q, N) of each item. That of an item with frames is at most its best frame's."""
        scores = self.row_scores(queries, gallery.rows, gallery.bias)
        if len(gallery.frames):
            framed = np.flatnonzero(np.diff(gallery.offsets))
            frames = self.row_scores(queries, gallery.frames, gallery.frame_bias)
            scores[:, framed] = self._soft_maxima(frames, gallery.offsets[framed])
        return scores

    def best_frames(self, query: np.ndarray, gallery: Gallery) -> np.ndarray:
        """Each item's best frame (N,) for one `query` (M,), counted within the item. 0 if it has none."""
        scores = self.row_scores(query[None], gallery.frames, gallery.frame_bias)[0]
        spans = zip(gallery.offsets[:-1], gallery.offsets[1:], strict=True)
        return np.array([scores[start:end].argmax() if end > start else 0 for start, end in spans], np.int64)

    def _soft_maxima(self, scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The softmax-weighted mean (Q, n) of each run of `scores` (Q, F) from one of `starts` (n,).

        Unlike log-sum-exp it does not grow with the number of frames, so pictures, clips and long videos
        compete on equal terms, and frames of other scenes weigh next to nothing.
        """
        peaks = np.maximum.reduceat(scores, starts, axis=1)
        gaps = scores - np.repeat(peaks, np.diff(starts, append=scores.shape[1]), axis=1)
        weights = np.exp(gaps / self.temperature)
        return peaks + np.add.reduceat(weights * gaps, starts, axis=1) / np.add.reduceat(
            weights, starts, axis=1
        )


def ungated(temperature: float, scene_reach: float = PRETRAINED_REACH) -> Scoring:
    """Scoring in which every query takes the whole bias."""
    return Scoring(temperature, scene_reach, np.zeros((0, 0), np.float32), 0, 0)


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """`rows` (n,) as a slice if they are consecutive, because indexing by a slice copies nothing."""
    consecutive = len(rows) and (np.diff(rows) == 1).all()
    return slice(rows[0], rows[-1] + 1) if consecutive else rows
