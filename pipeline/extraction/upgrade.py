"""Finding the stored rows that an earlier release made from a misread picture.

Videos need no such check, because their rows have had other keys since.
"""

from collections.abc import Mapping

import numpy as np

from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.decoding.pool import were_misread
from acp_retrieval.features.store import Table
from acp_retrieval.pipeline.catalogue.files.fingerprints import MISREAD
from acp_retrieval.pipeline.catalogue.files.memory import FINGERPRINTS, Memory
from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.engine.job import Job


def misread_rows(job: Job, domain: Domain, keys: Mapping[Table, np.ndarray]) -> dict[Table, np.ndarray]:
    """Which of each table's `keys` (n,), one for each item, must be extracted again."""
    old = {table: table.from_first_format(wanted) for table, wanted in keys.items()}
    rows = np.flatnonzero(np.any(list(old.values()), axis=0))
    misread = np.zeros(len(domain.items), bool)
    if len(rows):
        verdicts = _verdicts(job, domain, rows)
        misread[rows] = [verdicts.get(domain.items[row].content, False) for row in rows]
    return {table: held & misread for table, held in old.items()}


def _verdicts(job: Job, domain: Domain, rows: np.ndarray) -> dict[str, bool]:
    """By content. Each file is looked at once, unless it cannot be reached just now."""
    memory = Memory(job.plan.store / FINGERPRINTS, writable=True)
    known = memory.table(MISREAD)
    unknown = {item.content: item for row in rows if (item := domain.items[row]).content not in known}
    if unknown:
        job.host.say(f"Looking for pictures that an earlier release misread, among {len(unknown):,}.")
    paths = [item.piece(domain.collections).file for item in unknown.values()]
    for content, answer in zip(unknown, were_misread(paths), strict=True):
        if not (isinstance(answer, Failure) and answer.transient):
            memory.put(MISREAD, content, answer is not False)  # extraction will say why it now fails
    memory.save()
    return known
