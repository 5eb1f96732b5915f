"""The evaluation queries that went best and worst, with what a search for each returns."""

from collections.abc import Callable, Iterable
from itertools import islice, takewhile
from typing import Any

import numpy as np

from acp_retrieval.pipeline.report.thumbnails import Thumbnails
from acp_retrieval.pipeline.search.index import Index

_SHOWN = 6
_RESULTS = 5


def extreme_queries(
    index: Index,
    queries: dict[str, list],
    features: Callable[[list[str]], np.ndarray],
    thumbnails: Thumbnails,
) -> dict[str, list[dict[str, Any]]]:
    """`queries` are the evaluate stage's columns `text`, `row` and `rank`. `features` encodes their texts."""
    ranks = np.array(queries["rank"])
    shuffled = np.random.default_rng(0).permutation(len(ranks))  # many tie for first place
    order = shuffled[np.argsort(ranks[shuffled], kind="stable")].tolist()
    half = (len(order) + 1) // 2
    best, worst = (_one_per_item(part, queries["row"]) for part in (order[:half], order[half:][::-1]))

    model, texts = index.adapted.model, [queries["text"][query] for query in best + worst]
    embedded = index.taught(texts, model.embed_texts(features(texts)))
    shown = []
    for query, scores in zip(
        best + worst, model.scoring.scores(embedded, index.adapted.gallery), strict=True
    ):
        top = np.argpartition(-scores, range(min(_RESULTS, len(scores))))[:_RESULTS]
        own = _best_window(index, queries["row"][query], scores)
        right, *found = thumbnails.strip([own, *top])
        rank = 1 + int((scores > scores[own]).sum())  # in the whole target, as the pictures are
        shown.append({"text": queries["text"][query], "rank": rank, "right": right, "found": found})
    return {"best": shown[: len(best)], "worst": shown[len(best) :]}


def _best_window(index: Index, first: int, scores: np.ndarray) -> int:
    """Evaluation scores a long video by its best window. Its windows follow row `first`."""
    whole = index.item(first).whole
    rows = takewhile(lambda row: index.item(row).whole == whole, range(first, len(index)))
    return max(rows, key=scores.__getitem__)


def _one_per_item(order: Iterable[int], rows: list[int]) -> list[int]:
    first: dict[int, int] = {}
    for query in order:
        first.setdefault(rows[query], query)
    return list(islice(first.values(), _SHOWN))
