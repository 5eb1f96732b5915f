"""Score captions against a gallery in both directions, as search would, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from acp_retrieval.errors import DataError
from acp_retrieval.models.arrays import blocks, require_finite, spaced
from acp_retrieval.models.evaluation.metrics import (
    Answers,
    RankCounts,
    Tile,
    average_precisions,
    count_ranks,
    precision_jackknife,
    rank_summary,
)
from acp_retrieval.models.scoring import ITEMS_AT_ONCE, EmbeddedItems, Gallery, Scoring, offsets_of, runs

# A matrix product may round equal rows differently, so scores this close, relative to their scale, tie.
TIE_TOLERANCE = 2e-6
TILE_ROWS = 1 << 15


@dataclass(frozen=True)
class Entries:
    """What is ranked. An entry is a picture or a whole video, and scores as the best of its items."""

    gallery: EmbeddedItems
    items: np.ndarray
    """(n,) rows of `gallery`, entry after entry."""
    offsets: np.ndarray
    """(G + 1,) entry g has `items[offsets[g] : offsets[g + 1]]`."""
    biased: bool = True

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def items_of(self, entry: int) -> np.ndarray:
        return self.items[self.offsets[entry] : self.offsets[entry + 1]]

    def take(self, entries: np.ndarray) -> Entries:
        items = [self.items_of(entry) for entry in entries]
        offsets = offsets_of(np.array([len(own) for own in items]))
        return replace(self, items=np.concatenate(items), offsets=offsets)

    def read(self, items: np.ndarray) -> Gallery:
        taken = self.gallery.take(items)
        return taken if self.biased else taken.unbiased()


@dataclass(frozen=True)
class Captions:
    """C captions, which have Q distinct texts."""

    queries: np.ndarray
    """(Q, M) the embedded texts."""
    texts: np.ndarray
    """(C,) each caption's row of `queries`."""
    owners: np.ndarray
    """(C,) each caption's entry."""

    def distinct(self) -> Captions:
        """Each pair of a text and an entry once, in order of text."""
        return Captions(self.queries, *np.unique(np.stack([self.texts, self.owners]), axis=1))


def are_labels(texts: np.ndarray, owners: np.ndarray) -> bool:
    """Whether most captions share their text with another entry, as class labels do. Both are (C,)."""
    entries = np.bincount(np.unique(np.stack([texts, owners]), axis=1)[0])
    return bool(entries[entries > 1].sum() > entries.sum() / 2)


def text_to_visual(
    scoring: Scoring, captions: Captions, entries: Entries
) -> tuple[dict[str, float], RankCounts]:
    """The metrics, and where each caption's first right entry stands. Any entry with its very text is right.

    For recall and rank each caption is a query. For mAP each distinct text is.
    """
    answers, rank_counts = rank_answers(scoring, captions.distinct(), entries)
    first = rank_counts.take(answers.best()[captions.texts])
    return rank_summary(first) | {
        "map": float(average_precisions(rank_counts, answers.queries).mean())
    }, first


def label_precisions(scoring: Scoring, captions: Captions, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct text's average precision (Q,), and how their mean changes (G,) without each entry."""
    answers, rank_counts = rank_answers(scoring, captions.distinct(), entries)
    tiles, tolerance = _tiles(scoring, captions.queries, entries), _tolerance(captions, entries)
    changes = precision_jackknife(answers, rank_counts, tiles, tolerance, len(entries))
    return average_precisions(rank_counts, answers.queries), changes


def rank_answers(scoring: Scoring, captions: Captions, entries: Entries) -> tuple[Answers, RankCounts]:
    """Where the entry of each of `captions` stands for its text. They are distinct, and in order of text."""
    _check(captions, entries)
    texts, owners = captions.texts, captions.owners
    answers = Answers(texts, owners, _pair_scores(scoring, captions.queries, texts, owners, entries))
    tolerance = _tolerance(captions, entries)
    return answers, count_ranks(answers, _tiles(scoring, captions.queries, entries), tolerance)


def visual_to_text(
    scoring: Scoring, captions: Captions, entries: Entries, text_bias: np.ndarray
) -> dict[str, float]:
    """The metrics of ranking the distinct texts, less their `text_bias` (Q,), for each captioned entry."""
    _check(captions, entries)
    captioned, owners = np.unique(captions.owners, return_inverse=True)
    shown = replace(entries, biased=False).take(captioned)
    owners, texts = np.unique(np.stack([owners, captions.texts]), axis=1)
    scores = _pair_scores(scoring, captions.queries, texts, owners, shown) - text_bias[texts]
    answers = Answers(owners, texts, scores)
    tiles = (
        (some_entries, some_texts, np.ascontiguousarray(tile.T - text_bias[some_texts]))
        for some_texts, some_entries, tile in _tiles(scoring, captions.queries, shown)
    )
    rank_counts = count_ranks(answers, tiles, _tolerance(captions, entries, text_bias))
    average_precision = float(average_precisions(rank_counts, answers.queries).mean())
    return rank_summary(rank_counts.take(answers.best())) | {"map": average_precision}


def _check(captions: Captions, entries: Entries) -> None:
    if not len(captions.owners) or not len(entries):
        raise DataError("Evaluation needs at least one caption and one item. Check `evaluation.captions`.")
    widths = captions.queries.shape[1], entries.read(entries.items[:1]).rows.shape[1]
    if widths[0] != widths[1]:
        raise DataError(f"Texts have {widths[0]} dimensions but items have {widths[1]}.")
    if captions.owners.min() < 0 or captions.owners.max() >= len(entries):
        raise DataError(f"Each caption needs an owner among the {len(entries)} entries.")
    require_finite(captions.queries, "text embeddings")


def _tolerance(captions: Captions, entries: Entries, text_bias: np.ndarray | None = None) -> float:
    """How close two scores must be to tie. Their scale is taken from a sample of the right entries."""
    firsts = entries.items[entries.offsets[np.unique(captions.owners)]]
    right = entries.read(firsts[spaced(len(firsts), ITEMS_AT_ONCE)])
    longest = [np.linalg.norm(rows, axis=1).max() for rows in (captions.queries, right.rows)]
    bias = right.bias if text_bias is None else text_bias
    return TIE_TOLERANCE * float(longest[0] * longest[1] + np.abs(bias).max())


def _pair_scores(
    scoring: Scoring, queries: np.ndarray, texts: np.ndarray, owners: np.ndarray, entries: Entries
) -> np.ndarray:
    """The score (P,) of each of `owners` (P,) for the row of `queries` that `texts` (P,) names."""
    scores, order = np.empty(len(texts), queries.dtype), np.argsort(owners, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        entry = entries.read(entries.items_of(owners[own[0]]))
        for block in blocks(len(own), len(entry) + len(entry.frames)):
            scores[own[block]] = scoring.scores(queries[texts[own[block]]], entry).max(axis=1)
    return scores


def _tiles(scoring: Scoring, queries: np.ndarray, entries: Entries) -> Iterator[Tile]:
    """The score matrix (Q, G), reading the gallery once."""
    sizes = np.add.reduceat(1 + np.diff(entries.gallery.offsets)[entries.items], entries.offsets[:-1])
    for run in runs(sizes, TILE_ROWS):
        first, last = run[0], run[-1] + 1
        offsets = entries.offsets[first : last + 1]
        part = entries.read(entries.items[offsets[0] : offsets[-1]])
        for block in blocks(len(queries), len(part) + len(part.frames)):
            scores = scoring.scores(queries[block], part)
            if not np.isfinite(scores[0]).all():
                raise DataError("An item's embedding holds NaN or infinity. Make the index again.")
            if len(part) > last - first:
                scores = np.maximum.reduceat(scores, offsets[:-1] - offsets[0], axis=1)
            yield block, slice(first, last), scores
