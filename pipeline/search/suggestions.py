"""Which of an index's items to caption next."""

from itertools import islice

import numpy as np

from acp_retrieval.models.teaching.choice import suggestions
from acp_retrieval.pipeline.catalogue.target_captions import distinct_rows, target_captions
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index


def suggested_rows(plan: Plan, index: Index, count: int) -> list[int]:
    """Up to `count` rows, best first. None has a caption, or is a copy of another or of one that has."""
    captioned = np.array(target_captions(plan, index.items).captioned(), np.int64)
    order = np.array(distinct_rows(index.items))
    return list(islice(suggestions(index.adapted.embeddings, order, captioned), min(count, len(order))))
