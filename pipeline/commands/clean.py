"""`acp clean`: find what no run uses, and free it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acp_retrieval.features.files import PARTIAL_SUFFIX, remove
from acp_retrieval.features.store import SHARDS, among, inspect_shard, is_shard
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import is_output_name
from acp_retrieval.pipeline.engine.claims import claimed_keys
from acp_retrieval.pipeline.engine.host import Host
from acp_retrieval.pipeline.engine.journal import STAGES, read_journal
from acp_retrieval.pipeline.engine.locks import STORE_LOCK, WORKDIR_LOCK, locked
from acp_retrieval.pipeline.engine.run import stage_folder
from acp_retrieval.pipeline.search.index import POINTER, open_index


@dataclass(frozen=True)
class Unused:
    path: Path
    size: int
    why: str


def unused(config: Config) -> list[Unused]:
    """This workdir's old outputs, and the shards that no workdir of its store last asked for."""
    return [Unused(path, _size(path), why) for path, why in (*_old_outputs(config), *_spare_shards(config))]


def free(config: Config, host: Host, shown: Sequence[Unused]) -> list[Unused]:
    """Delete those of `shown` that are still unused once no run is active. Returns them."""
    with locked(config.workdir / WORKDIR_LOCK, host.say), locked(config.store / STORE_LOCK, host.say):
        agreed = {entry.path for entry in shown}
        freed = [entry for entry in unused(config) if entry.path in agreed]
        for entry in freed:
            remove(entry.path)
            with suppress(OSError):  # only empty folders go
                entry.path.parent.rmdir()
                entry.path.parent.parent.rmdir()
    return freed


def _old_outputs(config: Config) -> Iterator[tuple[Path, str]]:
    journal = read_journal(config.workdir)
    used = {(config.workdir / file).parent for entry in journal.values() for file in entry.files}
    if (config.workdir / POINTER).exists():
        used.add(open_index(config).output.folder)
    for stage in STAGES:
        if stage not in journal or journal[stage].state != "done":
            continue  # what an unfinished stage will resume from, or fall back on, is not known
        for path in sorted(stage_folder(config.workdir, stage).glob("*")):
            if is_output_name(path.name) and path not in used:
                yield path, f"an earlier output of {stage}"
            elif path.suffix in (PARTIAL_SUFFIX, ".checkpoint"):
                yield path, "left by an interrupted run"


def _spare_shards(config: Config) -> Iterator[tuple[Path, str]]:
    claimed = claimed_keys(config)
    for path in sorted(filter(is_shard, config.store.glob(SHARDS))):
        keys = claimed.get(path.parent)
        if keys is None:
            yield path, "features of an expert or precision that no run uses"
        elif (contents := inspect_shard(path)) is None:
            yield path, "a damaged shard"
        elif not among(contents.keys, keys).any():
            yield path, "features of files or captions that no run uses"
    for path in config.store.glob(f"*/*/.*{PARTIAL_SUFFIX}"):
        yield path, "left by an interrupted run"


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
