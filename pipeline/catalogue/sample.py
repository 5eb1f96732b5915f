"""The rows that clustering and training see: distinct, ordered by content, and bounded in number.

So renaming or copying a file changes nothing that is learnt, and cost stops growing at `train.max_items`.
Keys are hashes, so the first `limit` of them are a random draw that is the same every time.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.items import Domain, Item


class Pairs(NamedTuple):
    texts: list[str]
    owners: np.ndarray  # (C,) each text's row of `items`, or -1 for one that has none
    items: list[Item]


def draw_items(items: list[Item], limit: int) -> list[Item]:
    by_key = _by_key(items)
    return [by_key[key] for key in sorted(by_key)[:limit]]


def draw_pairs(source: Domain, limit: int) -> Pairs:
    """Their items are those of `draw_items`."""
    keys = [item.key for item in source.items]
    pairs = sorted({(keys[row], digest(text), text) for row, text in source.captions})
    if len(pairs) > limit:
        pairs = _spread_over_items(pairs, limit)
    rows = {key: row for row, key in enumerate(dict.fromkeys(pair[0] for pair in pairs))}
    by_key = _by_key(source.items)
    unpaired = source.unpaired[: limit - len(pairs)]
    owners = np.array([rows[pair[0]] for pair in pairs] + [-1] * len(unpaired), np.int64)
    return Pairs([text for *_, text in pairs] + unpaired, owners, [by_key[key] for key in rows])


def _by_key(items: list[Item]) -> dict[str, Item]:
    return {item.key: item for item in reversed(items)}


def _spread_over_items(pairs: list[tuple[str, str, str]], limit: int) -> list[tuple[str, str, str]]:
    """Take every item's first caption before any item's second."""
    turns = [turn for _, own in groupby(pairs, lambda pair: pair[0]) for turn, _ in enumerate(own)]
    return [pairs[row] for row in np.sort(np.argsort(turns, kind="stable")[:limit])]
