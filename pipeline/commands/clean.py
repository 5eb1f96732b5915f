"""`acp clean`: find what no run uses, and free it. In doubt, keep it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acp_retrieval.features.files import PARTIAL_SUFFIX, remove
from acp_retrieval.features.store import MANIFEST_SUFFIX, SHARDS, is_shard
from acp_retrieval.pipeline import migrations
from acp_retrieval.pipeline.catalogue.file_table import FileTable
from acp_retrieval.pipeline.engine.cache import is_output_name
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.record import IN_STORE, Record, located, read_sound_record
from acp_retrieval.pipeline.engine.store import workdirs_of
from acp_retrieval.pipeline.engine.workdir import RECORD, STAGES, STORE_LOCK, WORKDIR_LOCK, locked
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import published_folders

_INTERRUPTED = "left by an interrupted run"


@dataclass(frozen=True)
class Unused:
    path: Path
    size: int
    why: str


def unused(plan: Plan) -> list[Unused]:
    """This workdir's old outputs, and the shards that no workdir of its store needs."""
    record = read_sound_record(plan.workdir) if (plan.workdir / RECORD).exists() else Record()
    found = *_old_outputs(plan, record), *_spare_shards(plan, record), *_replaced_files(plan, record)
    return [Unused(path, _size(path), why) for path, why in found]


def doubts(plan: Plan) -> list[str]:
    """Why features that look unused are kept."""
    return [
        f"All features are kept, because the workdir {workdir} used this store and cannot be found. "
        f"If it was moved, run its config once. If this note then stays, or the workdir is gone for good, "
        f"delete {marker}."
        for marker, workdir in workdirs_of(plan)[1].items()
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
        collections = (
            each for domain in (plan.source, plan.target) if domain for each in domain.collections.values()
        )
        FileTable(plan.store, writable=True).prune(keep={os.path.realpath(each.root) for each in collections})
    return freed


def _old_outputs(plan: Plan, record: Record) -> Iterator[tuple[Path, str]]:
    used = {located(plan, path) for path in record.needed(plan)} | published_folders(plan.workdir)
    for name, stage in record.stages.items():
        if stage.state != "done":
            continue  # what an unfinished stage will resume from is not known
        for path in sorted(plan.workdir.glob(f"{STAGES}/{name}/*")):
            if is_output_name(path.name) and path not in used:
                yield path, f"an earlier output of {name}"
            elif path.suffix in (PARTIAL_SUFFIX, ".checkpoint"):
                yield path, _INTERRUPTED


def _spare_shards(plan: Plan, record: Record) -> Iterator[tuple[Path, str]]:
    yield from ((path, _INTERRUPTED) for path in plan.store.glob(f"*/*/.*{PARTIAL_SUFFIX}"))
    workdirs, lost = workdirs_of(plan)
    if lost:
        return
    others = (read_sound_record(workdir).needed() for workdir in workdirs - {plan.workdir.resolve()})
    needed = {located(plan, path) for path in record.needed(plan).union(*others) if path.startswith(IN_STORE)}
    for path in sorted(filter(is_shard, plan.store.glob(SHARDS))):
        if needed.isdisjoint((path, *path.parents)):
            yield path, "features that no run uses"
    tables = {folder for path in needed for folder in (path, *path.parents)}
    for path in sorted(plan.store.glob(f"*/*{MANIFEST_SUFFIX}")):
        if path.parent not in tables:
            yield path, "features that no run uses"


def _replaced_files(plan: Plan, record: Record) -> Iterator[tuple[Path, str]]:
    """An earlier release's bookkeeping, once every workdir that may want it has run with this one."""
    others = (read_sound_record(workdir) for workdir in workdirs_of(plan)[0] - {plan.workdir.resolve()})
    places: list[tuple[Path, Sequence[str]]] = (
        [(plan.workdir, migrations.REPLACED_IN_WORKDIR)] if record.marker else []
    )
    if record.marker and all(other.marker for other in others):
        places.append((plan.store, migrations.REPLACED_IN_STORE))
    for folder, patterns in places:
        yield from (
            (path, "an earlier release's record") for each in patterns for path in sorted(folder.glob(each))
        )


def _size(path: Path) -> int:
    """A file that a newer index shares frees nothing."""
    files = (file.stat() for file in (path, *path.rglob("*")) if file.is_file())
    return sum(status.st_size for status in files if status.st_nlink == 1)
