"""The rows that clustering and training see: distinct, ordered by content, and bounded in number.

So renaming or copying a file changes nothing that is learnt, and cost stops growing at `train.max_items`.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.catalogue.items import Catalogue, Domain, Item
from acp_retrieval.pipeline.extraction.vectors import item_key


@dataclass(frozen=True)
class Sample:
    source: list[Item]
    captions: list[str]
    owners: np.ndarray  # (C,) each caption's row of `source`
    target: list[Item]


def draw_sample(catalogue: Catalogue, limit: int) -> Sample:
    """Keys are hashes, so the first `limit` of them are a random draw that is the same every time."""
    source = catalogue.source or Domain(None, [])
    keys = [item_key(item) for item in source.items]
    pairs = sorted({(keys[row], digest(text), text) for row, text in source.captions})
    if len(pairs) > limit:
        pairs = _spread_over_items(pairs, limit)
    rows = {key: row for row, key in enumerate(dict.fromkeys(pair[0] for pair in pairs))}
    by_key, target = _by_key(source.items), _by_key(catalogue.target.items)
    return Sample(
        source=[by_key[key] for key in rows],
        captions=[text for *_, text in pairs],
        owners=np.array([rows[pair[0]] for pair in pairs], np.int64),
        target=[target[key] for key in sorted(target)[:limit]],
    )


def _by_key(items: list[Item]) -> dict[str, Item]:
    return {item_key(item): item for item in reversed(items)}


def _spread_over_items(pairs: list[tuple[str, str, str]], limit: int) -> list[tuple[str, str, str]]:
    """Take every item's first caption before any item's second."""
    turns = [turn for _, own in groupby(pairs, lambda pair: pair[0]) for turn, _ in enumerate(own)]
    return [pairs[row] for row in np.sort(np.argsort(turns, kind="stable")[:limit])]
