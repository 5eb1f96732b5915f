"""The features of captions and queries."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest
from acp_retrieval.features.store import KEY, Table
from acp_retrieval.models.arrays import unit
from acp_retrieval.pipeline.engine.stage import Job, Outcome
from acp_retrieval.pipeline.extraction.batches import Batch, run_batches
from acp_retrieval.pipeline.extraction.shards import SHARD_TEXTS, TextJob, cut


@dataclass(frozen=True)
class TextVectors:
    """One encoder's stored features."""

    table: Table

    def raw(self, texts: Iterable[str]) -> np.ndarray:
        return self.table.read(text_keys(texts))

    def read(self, texts: Iterable[str]) -> np.ndarray:
        """Features (n, L), scaled to length 1."""
        return unit(self.raw(texts))

    def fingerprint(self, texts: Iterable[str]) -> str:
        return self.table.fingerprint(text_keys(texts))


def text_keys(texts: Iterable[str]) -> np.ndarray:
    return np.array([digest(text) for text in texts], KEY)


def extract_texts(job: Job, texts: Sequence[str], encoders: Sequence[Expert]) -> Outcome[list[TextVectors]]:
    """Encode each distinct text that the store lacks. Gives the vectors of each encoder in turn."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))  # like lengths need little padding
    keys = text_keys(distinct)
    tables = {encoder: job.store.table(encoder) for encoder in encoders}
    wanted = dict.fromkeys(tables.values(), keys)
    computed = np.zeros(len(keys), bool)
    with job.store.using(job.stage.name, wanted, job.host.say) as shards:
        todo = {table: np.flatnonzero(~table.has(keys) | job.forced) for table in wanted}
        for share in job.store.reserve({table: keys[rows] for table, rows in todo.items()}, job.host.say):
            batches: list[Batch] = []
            for encoder, table in tables.items():
                computed[rows := todo[table][share[table]]] = True
                jobs = (TextJob(distinct[row], keys[row].decode(), encoder.gflops) for row in rows)
                batches += [((encoder,), (), group) for group in cut(jobs, SHARD_TEXTS)]
            deque(run_batches(job, batches), maxlen=0)
    count = int(computed.sum())
    vectors = [TextVectors(tables[encoder]) for encoder in encoders]
    return Outcome(vectors, count, len(texts) - count, shards)
