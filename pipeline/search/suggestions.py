"""Chooses which of an index's items to caption next."""

import math
from itertools import islice

import numpy as np

from acp_retrieval.models.scoring import item_rows
from acp_retrieval.models.teaching.choice import POOL, suggestions
from acp_retrieval.pipeline.catalogue.target_captions import distinct_rows, target_captions
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index


def suggested_rows(plan: Plan, index: Index, count: int) -> list[int]:
    """Up to `count` rows, best first. None has a caption, or is a copy of another or of one that has."""
    captioned = np.array(target_captions(plan, index.items).captioned(), np.int64)
    pools = math.ceil((count + len(captioned)) / POOL)  # no later pool is reached, so its rows are not read
    order = np.array(distinct_rows(index.items)[: pools * POOL], np.int64)
    rows = np.union1d(order, captioned)
    chosen = suggestions(item_rows(index.adapted, rows), *(rows.searchsorted(s) for s in (order, captioned)))
    return [int(rows[place]) for place in islice(chosen, min(count, len(order)))]
