"""`acp clean`: find what no run uses, and free it. In doubt, keep it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acp_retrieval.features.files import PARTIAL_SUFFIX, remove
from acp_retrieval.features.store import SHARDS, among, inspect_shard, is_shard
from acp_retrieval.pipeline.catalogue.files.memory import FINGERPRINTS, Memory
from acp_retrieval.pipeline.catalogue.files.pruning import prune, unused_tables
from acp_retrieval.pipeline.engine.cache import is_output_name
from acp_retrieval.pipeline.engine.claims import claimed_paths, claimed_rows
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.journal import read_journal
from acp_retrieval.pipeline.engine.locks import STORE_LOCK, WORKDIR_LOCK, locked
from acp_retrieval.pipeline.engine.sharers import find_sharers
from acp_retrieval.pipeline.engine.workdir import CLAIMS, stage_folder
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import published_folders

_INTERRUPTED = "left by an interrupted run"


@dataclass(frozen=True)
class Unused:
    path: Path
    size: int
    why: str


def unused(plan: Plan) -> list[Unused]:
    """This workdir's old outputs, and the shards that no workdir of its store claims."""
    found = *_old_outputs(plan), *_spare_shards(plan), *_old_fingerprints(plan)
    return [Unused(path, _size(path), why) for path, why in found]


def doubts(plan: Plan) -> list[str]:
    """Why features that look unused are kept."""
    return [
        f"All features are kept, because the workdir {workdir} used this store and cannot be found. "
        f"If it was moved, run its config once. Then, or if it is gone for good, delete {note}."
        for note, workdir in find_sharers(plan).lost.items()
    ]


def free(plan: Plan, host: Host, shown: Sequence[Unused]) -> list[Unused]:
    """Delete those of `shown` that are still unused once no run is active. Returns them."""
    with locked(plan.workdir / WORKDIR_LOCK, host.say), locked(plan.store / STORE_LOCK, host.say):
        agreed = {entry.path for entry in shown}
        freed = [entry for entry in unused(plan) if entry.path in agreed]
        for entry in freed:
            remove(entry.path)
            with suppress(OSError):  # only empty folders go
                entry.path.parent.rmdir()
                entry.path.parent.parent.rmdir()
        prune(Memory(plan.store / FINGERPRINTS, writable=True))
    return freed


def _old_outputs(plan: Plan) -> Iterator[tuple[Path, str]]:
    used = claimed_paths(plan.workdir, plan) | published_folders(plan.workdir)
    for stage, entry in read_journal(plan.workdir).items():
        if entry.state != "done":
            continue  # what an unfinished stage will resume from is not known
        for path in sorted(stage_folder(plan.workdir, stage).glob("*")):
            if is_output_name(path.name) and path not in used:
                yield path, f"an earlier output of {stage}"
            elif path.suffix in (PARTIAL_SUFFIX, ".checkpoint"):
                yield path, _INTERRUPTED
    for path in sorted(plan.workdir.glob(f"{CLAIMS}/*.npz")):
        if re.fullmatch("[0-9a-f]{32}", path.stem) and path not in used:
            yield path, "the list of an earlier run's features"


def _spare_shards(plan: Plan) -> Iterator[tuple[Path, str]]:
    yield from ((path, _INTERRUPTED) for path in plan.store.glob(f"*/*/.*{PARTIAL_SUFFIX}"))
    sharers = find_sharers(plan)
    if sharers.lost:
        return
    claimed = _claimed_keys(plan, sharers.found)
    for path in sorted(filter(is_shard, plan.store.glob(SHARDS))):
        keys = claimed.get(path.parent)
        if keys is None:
            yield path, "features of an expert or precision that no run uses"
        elif (contents := inspect_shard(path)) is None:
            yield path, "a damaged shard"
        elif not among(contents.keys, keys).any():
            yield path, "features of files or captions that no run uses"


def _old_fingerprints(plan: Plan) -> Iterator[tuple[Path, str]]:
    sharers = find_sharers(plan)
    shared = bool(sharers.lost or sharers.found - {plan.workdir.resolve()})
    return ((path, "hashes of files that no run reads") for path in unused_tables(plan, shared))


def _claimed_keys(plan: Plan, workdirs: set[Path]) -> dict[Path, np.ndarray]:
    claimed = defaultdict(list)
    for workdir in workdirs:
        paths = claimed_paths(workdir, plan if workdir == plan.workdir.resolve() else None)
        for path in (path for path in paths if path.suffix == ".npz" and path.exists()):
            for folder, keys in claimed_rows(path).items():
                claimed[plan.store / folder].append(keys)
    return {folder: np.unique(np.concatenate(keys)) for folder, keys in claimed.items()}


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
