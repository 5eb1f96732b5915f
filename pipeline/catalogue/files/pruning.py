"""Keeping the store's `fingerprints` no larger than the folders that it describes."""

import os
from collections.abc import Iterator
from pathlib import Path

from acp_retrieval.pipeline.catalogue.files.fingerprints import MISREAD, PROBES, SUPPLIED
from acp_retrieval.pipeline.catalogue.files.memory import FINGERPRINTS, Memory
from acp_retrieval.pipeline.catalogue.files.records import TABLES, known_contents, table_name, table_root
from acp_retrieval.pipeline.plan import Plan

_BY_CONTENT = (PROBES, MISREAD)  # tables whose keys start with a file's hash
_HASH_DIGITS = 32
_SUMMARIES = 100
_OUTDATED = ("seen", "results", "probes*")


def prune(memory: Memory) -> None:
    """Save, and then drop what is about contents that no folder holds."""
    memory.save()
    if tables := [table for table in _BY_CONTENT if memory.table(table)]:
        held = set(known_contents(memory))
        for table in tables:
            memory.delete(table, (key for key in memory.table(table) if key[:_HASH_DIGITS] not in held))
    memory.delete(SUPPLIED, list(memory.table(SUPPLIED))[:-_SUMMARIES])
    memory.save()


def unused_tables(plan: Plan, shared: bool) -> Iterator[Path]:
    """Those of an earlier release and of other folders. In a `shared` store, of folders that are gone."""
    memory = Memory(plan.store / FINGERPRINTS, writable=False)
    domains = filter(None, (plan.source, plan.target))
    own = {
        table_name(os.path.realpath(root.root)) for domain in domains for root in domain.collections.values()
    }
    if not all(table_root(memory, name) for name in own):
        return  # the plan has yet to run, and its run may need them
    yield from (memory.path(name) for old in _OUTDATED for name in memory.names(old) if name != PROBES)
    for name in sorted(set(memory.names(TABLES)) - own):
        if not shared or ((root := table_root(memory, name)) and not os.path.isdir(root)):  # noqa: PTH112
            yield memory.path(name)
