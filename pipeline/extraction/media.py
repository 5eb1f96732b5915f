"""Giving a domain's items their rows in the store."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import orjson

from acp_retrieval.features.decoding.formats import READERS_VERSION
from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import write_atomically
from acp_retrieval.pipeline.catalogue.items import Domain
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.stage import Outcome, StageFailed
from acp_retrieval.pipeline.extraction.batches import Batch, run_batches, shard_files
from acp_retrieval.pipeline.extraction.estimate import gflops
from acp_retrieval.pipeline.extraction.shards import SHARD_PIECES, MediaJob, Shard, ShardResult, cut
from acp_retrieval.pipeline.extraction.upgrade import misread_rows
from acp_retrieval.pipeline.extraction.vectors import Vectors, seen_by

_SHOWN_FAILURES = 5


def extract_domain(job: Job, vectors: Vectors, domain: Domain) -> Outcome[Domain]:
    """Give every item its rows. Returns the domain without the items that failed, or their captions."""
    plan, items = job.plan, domain.items
    _require_readable(plan.max_failed, vectors.side, domain)
    seen = {expert: seen_by(expert, items) for expert in vectors.experts.values()}
    keys = {expert: vectors.keys(expert, items) for expert, rows in seen.items() if rows.any()}
    tables = {expert: vectors.table(expert) for expert in keys}

    wanted = {tables[expert]: keys[expert][seen[expert]] for expert in keys}
    with job.store.holding(job.stage.name, wanted, job.host.say):
        misread = misread_rows(job, domain, {tables[expert]: keys[expert] for expert in keys})
        online = np.array([not item.offline for item in items])
        missing = {
            expert: seen[expert] & (~table.has(keys[expert]) | (online & (misread[table] | job.forced)))
            for expert, table in tables.items()
        }
        lacking = {
            int(row): vectors.key(items[row]) for rows in missing.values() for row in rows.nonzero()[0]
        }
        failures = _Failures(plan.store, retry=set(lacking.values()) if job.forced else set())
        # One item stands for all that have its content.
        todo = {
            key: row
            for row, key in sorted(lacking.items(), reverse=True)
            if online[row] and key not in failures.reasons
        }
        for key in set(lacking.values()) - todo.keys() - failures.reasons.keys():
            failures.add(key, "its drive is offline, and it has no features yet", transient=True)
        groups: dict[tuple[Expert, ...], list[MediaJob]] = defaultdict(list)
        item_keys = {}
        for row in sorted(todo.values()):
            experts = tuple(expert for expert in keys if missing[expert][row])
            media = MediaJob(
                items[row].piece(domain.collections),
                items[row].content,
                domain.stamps.get(items[row].name),
                tuple(keys[expert][row].decode() for expert in experts),
                gflops(items[row].video, experts, plan.sampling),
            )
            groups[experts].append(media)
            item_keys[media.piece] = lacking[row]

        def finished(shard: Shard, result: ShardResult) -> None:
            for position, failure in result.failures.items():
                failures.add(item_keys[shard.media[position].piece], failure.reason, failure.transient)
            failures.save()

        batches: list[Batch] = [
            (experts, group, ()) for experts, jobs in groups.items() for group in cut(jobs, SHARD_PIECES)
        ]
        run_batches(job, batches, finished)

    failed = {row: failures.reasons[key] for row, key in sorted(lacking.items()) if key in failures.reasons}
    usable = domain.without(failed)
    _require_readable(plan.max_failed, vectors.side, usable)
    kept = np.ones(len(items), bool)
    kept[list(failed)] = False
    computed = sum(row not in failed for row in todo.values())
    files = shard_files({tables[expert]: keys[expert][seen[expert] & kept] for expert in keys})
    if dropped := len(domain.captions) - len(usable.captions):
        job.host.say(f"Captions left out because their files could not be read: {dropped:,}")
    return Outcome(
        usable, computed, len(usable.items) - computed, files, usable.failures, settled=failures.all_last()
    )


class _Failures:
    """Why items could not be decoded, by key. Faults of the content are kept, so are not tried again."""

    def __init__(self, store: Path, retry: set[str]) -> None:
        self._path = store / f"undecodable-{READERS_VERSION}.json"
        try:
            self._saved = dict(orjson.loads(self._path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            self._saved = {}
        self._lasting = {key: reason for key, reason in self._saved.items() if key not in retry}
        self.reasons = dict(self._lasting)

    def add(self, key: str, reason: str, transient: bool) -> None:
        self.reasons[key] = reason
        if not transient:
            self._lasting[key] = reason

    def all_last(self) -> bool:
        return self.reasons.keys() <= self._lasting.keys()

    def save(self) -> None:
        if self._lasting != self._saved:
            write_atomically(self._path, orjson.dumps(self._lasting))
            self._saved = dict(self._lasting)


def _require_readable(max_failed: float, side: str, domain: Domain) -> None:
    """Stop if too much failed. A video counts once, however many parts it has."""
    if not domain.failures:
        return
    read = {item.whole for item in domain.items}
    lost = {name.partition("#t=")[0] for name, _ in domain.failures} - read
    if read and len(lost) <= max_failed * (len(read) + len(lost)):
        return
    examples = "".join(f"\n  {name}: {reason}" for name, reason in domain.failures[:_SHOWN_FAILURES])
    raise StageFailed(
        f"{len(lost):,} of the {side}'s {len(read) + len(lost):,} files could not be read:{examples}\n"
        f"`acp status` lists them all. Repair or remove them, or raise `max_failed` "
        f"(now {max_failed:g}) to go on without them.",
        domain.failures,
    )
