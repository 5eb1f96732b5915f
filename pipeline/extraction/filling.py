"""Filling the store: find the rows that are missing, and run the shards that make them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import remove_partials
from acp_retrieval.features.store import Table
from acp_retrieval.pipeline.engine.claims import claim
from acp_retrieval.pipeline.engine.locks import STORE_LOCK, locked
from acp_retrieval.pipeline.engine.run import Outcome, Run
from acp_retrieval.pipeline.extraction.shards import SHARD_TEXTS, MediaJob, Shard, ShardResult, TextJob, cut
from acp_retrieval.pipeline.extraction.vectors import sampling_of, text_keys

Wanted = dict[Table, np.ndarray]
Batch = tuple[tuple[Expert, ...], tuple[MediaJob, ...], tuple[TextJob, ...]]


@contextmanager
def holding_store(run: Run, stage: str, wanted: Wanted) -> Iterator[None]:
    """Lock the store, so that a second run reuses this one's rows, and clear away damage."""
    with locked(run.config.store / STORE_LOCK, run.host.say):
        claim(run.config, stage, wanted)
        for table in wanted:
            remove_partials(*(table.folder / precision for precision in table.precisions))
            table.refresh()
            for path in table.damaged:
                run.host.say(f"{path} is damaged. Its rows will be extracted again.")
                path.unlink()
        yield
        for table in wanted:
            table.refresh()


def run_batches(
    run: Run,
    stage: str,
    batches: Sequence[Batch],
    finished: Callable[[Shard, ShardResult], None] = lambda shard, result: None,
) -> None:
    """Run each batch as one shard, wherever the host puts it."""
    if not batches:
        return
    config = run.config
    experts = {expert for batch in batches for expert in batch[0]}
    if not config.scheduler:  # a download or precision that must fail should do so before the slow work
        encode.fetch(sorted(experts | {config.query_encoder()}, key=lambda expert: expert.name))
        for expert in experts:
            encode.resolve_precision(expert, config.precision)
    shards = [
        Shard(index, config.store, needed, config.precision, sampling_of(config), run.began_at, media, texts)
        for index, (needed, media, texts) in enumerate(batches)
    ]
    done, total = 0.0, sum(shard.cost for shard in shards)

    def tick(cost: float) -> None:
        nonlocal done
        done += cost
        run.host.progress(stage, min(done, total), total)

    tick(0)
    for result in run.host.run_shards(shards, tick):
        finished(shards[result.index], result)


def shard_files(wanted: Wanted) -> dict[Path, str]:
    return {path: path.stem for table, keys in wanted.items() for path in table.shards(keys)}


def extract_texts(run: Run, stage: str, texts: Sequence[str], encoders: Sequence[Expert]) -> Outcome:
    """Encode each distinct text that the store lacks."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))  # like lengths need little padding
    keys = text_keys(distinct)
    tables = {encoder: run.vectors.table(encoder) for encoder in encoders}
    wanted = dict.fromkeys(tables.values(), keys)
    with holding_store(run, stage, wanted):
        batches: list[Batch] = []
        computed = np.zeros(len(keys), bool)
        for encoder, table in tables.items():
            missing = ~table.has(keys) | (stage in run.force)
            computed |= missing
            jobs = (TextJob(distinct[n], keys[n].decode(), encoder.gflops) for n in np.flatnonzero(missing))
            batches += [((encoder,), (), group) for group in cut(jobs, SHARD_TEXTS)]
        run_batches(run, stage, batches)
    count = int(computed.sum())
    return Outcome(count, len(texts) - count, shard_files(wanted))
