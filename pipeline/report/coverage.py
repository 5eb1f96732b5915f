"""How well the source covers each visual keel. It needs no target captions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.models.arrays import blocks, unit
from acp_retrieval.pipeline.groups.members import Members

_PROBES = 2000
_MIN_PROBES_PER_KEEL = 4
_REFERENCE_ITEMS = 300


@dataclass(frozen=True)
class Coverage:
    """The mean cosine from a keel's items to their nearest source items, and the nearest to its centre."""

    cosine: float
    source_row: int


def probe_rows(members: Members) -> Members:
    """A bounded number of each keel's rows, evenly spread from its centre to its edge."""
    most = max(_MIN_PROBES_PER_KEEL, _PROBES // len(members))
    return {
        keel: rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]
        for keel, rows in members.items()
    }


def measure_coverage(probes: np.ndarray, counts: Sequence[int], source: np.ndarray) -> list[Coverage]:
    """`probes` (P, D) are frozen features of `counts` items from each keel in turn; `source` is (S, D)."""
    probes, source = unit(probes), unit(source)
    nearest = np.concatenate(
        [(probes[block] @ source.T).argmax(axis=1) for block in blocks(len(probes), len(source))]
    )
    cosines = (probes * source[nearest]).sum(axis=1)
    starts = np.cumsum([0, *counts[:-1]])
    return [
        Coverage(float(cosines[start : start + count].mean()), int(nearest[start]))
        for start, count in zip(starts, counts, strict=True)
    ]


def own_coverage(source: np.ndarray) -> float | None:
    """The same measure for `source` (S, D) against the rest of itself: what full coverage would look like."""
    if len(source) < 2:
        return None
    source = unit(source)
    cosines = source[:_REFERENCE_ITEMS] @ source.T
    np.fill_diagonal(cosines, -1)
    return float(cosines.max(axis=1).mean())
