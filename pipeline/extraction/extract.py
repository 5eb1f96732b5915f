"""Giving items and texts their rows in the store, by extracting those that it lacks."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import accumulate

import numpy as np

from acp_retrieval.features import encode
from acp_retrieval.features.decoding.pieces import Failure
from acp_retrieval.features.decoding.pool import were_misread
from acp_retrieval.features.experts import Expert
from acp_retrieval.pipeline.catalogue.file_table import MISREAD, UNDECODABLE, FileTable
from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.devices import announce_found, gflops
from acp_retrieval.pipeline.engine.shards import (
    SHARD_PIECES,
    SHARD_TEXTS,
    MediaJob,
    Shard,
    ShardResult,
    TextJob,
    cut,
)
from acp_retrieval.pipeline.engine.stage import Job, Outcome, StageFailed
from acp_retrieval.pipeline.extraction.vectors import TextVectors, Vectors, seen_by, text_keys

_SHOWN_FAILURES = 5
_OFFLINE = Failure("its drive is offline, and it has no features yet", transient=True)

ByExpert = dict[Expert, np.ndarray]

Batch = tuple[tuple[Expert, ...], tuple[MediaJob, ...], tuple[TextJob, ...]]


def extract_domain(job: Job, vectors: Vectors, domain: Domain) -> Outcome[Domain]:
    """Give every item its rows. Returns the domain without the items that failed, or their captions.

    A photo that cannot be decoded gives way to its RAW file or its clip.
    """
    _require_readable(job.plan.max_failed, vectors.side, domain)
    files, made, captions = FileTable(job.plan.store, writable=True), set[str](), len(domain.captions)
    replaced: set[str] = set()
    while True:
        outcome = _extract(job, vectors, domain, files, made)
        photos = {
            row: failure.reason
            for row, failure in outcome.product.items()
            if domain.items[row].companions and not (failure.transient or domain.features)
        }
        if not photos:
            break
        replaced.update(domain.items[row].id for row in photos)
        domain, job = domain.with_companions_for(photos), replace(job, forced=False)
    usable = domain.without({row: failure.reason for row, failure in outcome.product.items()})
    _require_readable(job.plan.max_failed, vectors.side, usable, replaced)
    if dropped := captions - len(usable.captions):
        job.host.say(f"Captions left out because their files could not be read: {dropped:,}")
    repeatable = not any(failure.transient for failure in outcome.product.values())
    counts = len(made), len(usable.items) - len(made)
    return Outcome(usable, *counts, outcome.files, usable.failures, repeatable=repeatable)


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
            deque(_run_batches(job, batches), maxlen=0)
    count = int(computed.sum())
    vectors = [TextVectors(tables[encoder]) for encoder in encoders]
    return Outcome(vectors, count, len(texts) - count, shards)


def _extract(
    job: Job, vectors: Vectors, domain: Domain, files: FileTable, made: set[str]
) -> Outcome[dict[int, Failure]]:
    """Gives the failures by row, and adds the key of each item that it extracts to `made`."""
    items = domain.items
    seen = {expert: rows for expert in vectors.experts.values() if (rows := seen_by(expert, items)).any()}
    keys = {expert: vectors.keys(expert, items) for expert in seen}
    tables = {expert: vectors.table(expert) for expert in seen}
    wanted = {tables[expert]: keys[expert][seen[expert]] for expert in seen}
    with job.store.using(job.stage.name, wanted, job.host.say) as shards:
        absent = {expert: seen[expert] & ~table.has(keys[expert]) for expert, table in tables.items()}
        first_format = {expert: table.from_first_format(keys[expert]) for expert, table in tables.items()}
        misread = _misread(job, domain, files, first_format)
        lacking = {
            expert: absent[expert] | (seen[expert] & job.forced) | (first_format[expert] & misread)
            for expert in seen
        }
        item_keys = {row: vectors.key(items[row]) for row in _any_rows(lacking)}
        known = {} if job.forced else files.answers(UNDECODABLE)
        failures = {key: Failure(known[key], transient=False) for key in item_keys.values() if key in known}
        # One item stands for all that have its content.
        chosen = {
            key: row
            for row, key in reversed(item_keys.items())
            if key not in failures and not domain.is_offline(items[row])
        }
        failures |= {
            key: _OFFLINE
            for row in _any_rows(absent)
            if (key := item_keys[row]) not in chosen and key not in failures
        }
        rows = np.array(sorted(chosen.values()), np.int64)
        todo = {expert: rows[lacking[expert][rows]] for expert in seen}
        for share in job.store.reserve({tables[e]: keys[e][todo[e]] for e in seen}, job.host.say):
            experts_of = defaultdict(list)
            for expert in seen:
                for row in todo[expert][share[tables[expert]]].tolist():
                    experts_of[row].append(expert)
            for row, failure in _run(job, domain, keys, experts_of, files):
                key = item_keys[row]
                files.put_answer(
                    UNDECODABLE, key, failure.reason if failure and not failure.transient else None
                )
                if failure:
                    failures[key] = failure
                else:
                    made.add(key)
    made -= failures.keys()
    return Outcome({row: failures[key] for row, key in item_keys.items() if key in failures}, 0, 0, shards)


def _run(
    job: Job, domain: Domain, keys: ByExpert, experts_of: dict[int, list[Expert]], files: FileTable
) -> Iterator[tuple[int, Failure | None]]:
    """Extract each row with its experts, and yield it with its failure, if it has one."""
    groups: dict[tuple[Expert, ...], dict[int, MediaJob]] = defaultdict(dict)
    for row, experts in sorted(experts_of.items()):
        item = domain.items[row]
        groups[tuple(experts)][row] = MediaJob(
            item.piece(domain.collections),
            item.content,
            domain.listings[item.collection].settled_stamp(item.file),
            tuple(keys[expert][row].decode() for expert in experts),
            gflops(item.video, experts, job.plan.sampling),
        )
    batches: list[Batch] = [
        (experts, group, ()) for experts, jobs in groups.items() for group in cut(jobs.values(), SHARD_PIECES)
    ]
    rows = [row for jobs in groups.values() for row in jobs]
    starts = [0, *accumulate(len(media) for _, media, _ in batches)]
    for result in _run_batches(job, batches):
        own = rows[starts[result.index] : starts[result.index + 1]]
        yield from ((row, result.failures.get(position)) for position, row in enumerate(own))
        files.save()


def _any_rows(masks: ByExpert) -> list[int]:
    return np.flatnonzero(np.any(list(masks.values()), axis=0)).tolist()


def _misread(job: Job, domain: Domain, files: FileTable, first_format: ByExpert) -> np.ndarray:
    """Which items (N,) have a row of format 1 that was made from other pixels than they give today.

    Each file is looked at once, unless it cannot be reached just now. Videos have had other keys since.
    """
    old = {row: domain.items[row] for row in _any_rows(first_format)}
    known = files.answers(MISREAD) if old else {}
    if unknown := {item.content: item for item in old.values() if item.content not in known}:
        job.host.say(f"Looking for pictures that an earlier release misread, among {len(unknown):,}.")
        answers = were_misread([item.piece(domain.collections).file for item in unknown.values()])
        for content, answer in zip(unknown, answers, strict=True):
            if not (isinstance(answer, Failure) and answer.transient):
                files.put_answer(MISREAD, content, answer is not False)  # extraction says why it now fails
        files.save()
    misread = np.zeros(len(domain.items), bool)
    misread[[row for row, item in old.items() if known.get(item.content)]] = True
    return misread


def _require_readable(max_failed: float, side: str, domain: Domain, replaced: Set[str] = frozenset()) -> None:
    """Stop if too much failed. A video counts once, whatever its parts, and a `replaced` photo never."""
    if not domain.failures:
        return
    read = {item.whole for item in domain.items}
    lost = {name.partition("#t=")[0] for name, _ in domain.failures} - read - replaced
    if read and len(lost) <= max_failed * (len(read) + len(lost)):
        return
    examples = "".join(f"\n  {name}: {reason}" for name, reason in domain.failures[:_SHOWN_FAILURES])
    raise StageFailed(
        f"{len(lost):,} of the {side}'s {len(read) + len(lost):,} files could not be read:{examples}\n"
        f"`acp status` lists them all. Repair or remove them, or raise `max_failed` "
        f"(now {max_failed:g}) to go on without them.",
        domain.failures,
    )


def _run_batches(job: Job, batches: Sequence[Batch]) -> Iterator[ShardResult]:
    """Run each batch as one shard, wherever the host puts it, and yield the results as they come."""
    if not batches:
        return
    plan = job.plan
    experts = {expert for batch in batches for expert in batch[0]}
    if not plan.scheduler:  # what must fail should do so before the slow work
        announce_found(plan, encode.machine(plan.device), job.host.say)
        for expert in experts:
            encode.resolve_precision(expert, plan.precision, plan.device)
        encode.fetch(sorted(experts | {plan.backbones.query_encoder}, key=lambda expert: expert.name))
    shards = [
        Shard(index, plan.store, needed, plan.precision, plan.device, plan.sampling, media, texts)
        for index, (needed, media, texts) in enumerate(batches)
    ]
    done, total = 0.0, sum(shard.cost for shard in shards)

    def tick(cost: float) -> None:
        nonlocal done
        done += cost
        job.progress(min(done, total), total)

    tick(0)
    for result in job.host.run_shards(shards, tick):
        announce_found(plan, result.machine, job.host.say)
        yield result
