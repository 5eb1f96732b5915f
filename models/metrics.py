"""Recall and rank in both directions.

Tied candidates count as if shuffled: a query's rank and recall are their expected values over every
order of the tie. So the result does not depend on row order, and constant scores earn exactly chance.
"""

from collections.abc import Iterator

import numpy as np

from acp_retrieval.models.arrays import blocks, require_finite
from acp_retrieval.models.errors import DataError

RECALL_CUTOFFS = (1, 5, 10)
# A matrix product may round equal rows differently, so scores this close, relative to their scale, tie.
TIE_TOLERANCE = 2e-6


def evaluate(
    texts: np.ndarray,
    items: np.ndarray,
    owners: np.ndarray,
    item_bias: np.ndarray,
    text_bias: np.ndarray,
    groups: np.ndarray | None = None,
) -> dict[str, dict[str, float]]:
    """R@1, R@5 and R@10 in percent, and median and mean rank, for each direction.

    `texts` (Q, M) and `items` (N, M) are embeddings, with biases (Q,) and (N,). `groups` (N,) maps
    contiguous item rows to gallery entries, each scored by its best row; without it a row is an entry.
    `owners` (Q,) is each text's entry. An entry is ranked by its best caption, and one without captions
    is only a distractor.
    """
    starts = _checked_starts(texts, items, owners, item_bias, groups)
    _check_bias(text_bias, len(texts), "text")
    return {
        "text_to_visual": _summary(_text_standings(texts, items, owners, item_bias, starts)),
        "visual_to_text": _summary(_entry_standings(texts, items, owners, text_bias, starts)),
    }


def text_ranks(
    texts: np.ndarray,
    items: np.ndarray,
    owners: np.ndarray,
    item_bias: np.ndarray,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """The rank (Q,) of each text's own gallery entry, from 1. Arguments are as for `evaluate`."""
    starts = _checked_starts(texts, items, owners, item_bias, groups)
    return _ranks(_text_standings(texts, items, owners, item_bias, starts))


def _checked_starts(
    texts: np.ndarray, items: np.ndarray, owners: np.ndarray, item_bias: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Validate the arguments and return the first item row (G,) of each gallery entry."""
    if not len(texts) or not len(items):
        raise DataError("Evaluation needs at least one caption and one item. Check `evaluation.captions`.")
    if texts.shape[1] != items.shape[1]:
        raise DataError(f"Texts have {texts.shape[1]} dimensions but items have {items.shape[1]}.")
    require_finite(texts, "text embeddings")
    require_finite(items, "item embeddings")
    _check_bias(item_bias, len(items), "item")
    if groups is None:
        groups = np.arange(len(items))
    steps = np.diff(groups, prepend=-1)
    if len(groups) != len(items) or steps[0] != 1 or not np.isin(steps, (0, 1)).all():
        raise DataError("Groups must number every item row from 0, in order and without gaps.")
    starts = np.flatnonzero(steps)
    if len(owners) != len(texts) or owners.min() < 0 or owners.max() >= len(starts):
        raise DataError(f"Each of the {len(texts)} texts needs an owner among the {len(starts)} entries.")
    return starts


def _check_bias(bias: np.ndarray, rows: int, side: str) -> None:
    if bias.shape != (rows,):
        raise DataError(f"There are {rows} {side}s but the {side} bias has shape {bias.shape}.")
    require_finite(bias, f"{side} bias")


def _tolerance(texts: np.ndarray, items: np.ndarray, bias: np.ndarray) -> float:
    longest = [np.sqrt(np.einsum("ij,ij->i", rows, rows).max()) for rows in (texts, items)]
    return TIE_TOLERANCE * float(longest[0] * longest[1] + np.abs(bias).max())


def _text_standings(
    texts: np.ndarray, items: np.ndarray, owners: np.ndarray, bias: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    tolerance, entries = _tolerance(texts, items, bias), np.arange(len(starts))
    standings = []
    for block in blocks(len(texts), len(items)):
        scores = texts[block] @ items.T - bias
        if len(starts) < len(items):
            scores = np.maximum.reduceat(scores, starts, axis=1)
        standings.append(_standings(scores, owners[block, None] == entries, tolerance))
    return np.concatenate(standings, axis=1)


def _entry_standings(
    texts: np.ndarray, items: np.ndarray, owners: np.ndarray, bias: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    tolerance, ends = _tolerance(texts, items, bias), np.append(starts[1:], len(items))
    captioned = np.unique(owners)

    def best_rows(entries: np.ndarray) -> Iterator[np.ndarray]:
        for entry in entries:
            rows = items[starts[entry] : ends[entry]]
            yield np.max([(rows[b] @ texts.T).max(axis=0) for b in blocks(len(rows), len(texts))], axis=0)

    standings = []
    for block in blocks(len(captioned), len(texts)):
        entries = captioned[block]
        scores = items[starts[entries]] @ texts.T
        windowed = np.flatnonzero(ends[entries] - starts[entries] > 1)
        for row, best in zip(windowed, best_rows(entries[windowed]), strict=True):
            scores[row] = best
        standings.append(_standings(scores - bias, entries[:, None] == owners, tolerance))
    return np.concatenate(standings, axis=1)


def _standings(scores: np.ndarray, right: np.ndarray, tolerance: float) -> np.ndarray:
    """Per query (3, n): wrong candidates above its best right one, wrong ones tied, right ones tied."""
    best = scores.max(axis=1, where=right, initial=-np.inf, keepdims=True)
    above = np.count_nonzero(scores > best + tolerance, axis=1)
    level = scores >= best - tolerance
    tied_right = np.count_nonzero(level & right, axis=1)
    return np.stack([above, np.count_nonzero(level, axis=1) - above - tied_right, tied_right])


def _ranks(standings: np.ndarray) -> np.ndarray:
    above, tied_wrong, tied_right = standings
    return above + 1 + tied_wrong / (tied_right + 1)


def _recall(standings: np.ndarray, cutoff: int) -> float:
    above, tied_wrong, tied_right = standings
    miss = np.ones(len(above))
    for drawn in range(cutoff):
        wrong_left = np.maximum(tied_wrong - drawn, 0)
        miss *= np.where(above + drawn < cutoff, wrong_left / (wrong_left + tied_right), 1)
    return float(100 * (1 - miss).mean())


def _summary(standings: np.ndarray) -> dict[str, float]:
    ranks = _ranks(standings)
    recalls = {f"r{cutoff}": _recall(standings, cutoff) for cutoff in RECALL_CUTOFFS}
    return {**recalls, "median_rank": float(np.median(ranks)), "mean_rank": float(ranks.mean())}
