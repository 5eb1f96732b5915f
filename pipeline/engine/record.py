"""The run record: the one file in which a workdir keeps what its runs have done.

`acp status`, `acp runs`, `acp clean` and a rerun with nothing to do are all answered from it. No model or
index depends on it, so a run starts a damaged one afresh.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from acp_retrieval.errors import UserError
from acp_retrieval.features.files import digest
from acp_retrieval.features.store import is_shard
from acp_retrieval.pipeline import migrations
from acp_retrieval.pipeline.collections.stamps import stamp
from acp_retrieval.pipeline.engine.cache import require_known_format
from acp_retrieval.pipeline.engine.host import StageResult
from acp_retrieval.pipeline.engine.workdir import (
    PARTIAL,
    POINTER,
    RECORD,
    REPORT,
    SETTINGS,
    STAGES,
    STEPS,
    write_record,
)
from acp_retrieval.pipeline.inputs import InputHashes
from acp_retrieval.pipeline.plan import Plan

FORMAT_VERSION = 3
IN_STORE = "store:"  # starts a path from the store. Any other is from the workdir

# What a config needs, by stage: output folders, shards, or a whole table while it is being added to.
Needs = dict[str, list[str]]


@dataclass(frozen=True)
class StageRecord:
    """A stage's last attempt. `computed` and `reused` belong to the last command alone."""

    state: str  # running, done or failed
    reason: str = ""
    computed: int = 0
    reused: int = 0
    finished_at: float = 0
    hashes: InputHashes = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # checksums, by path from the workdir
    failures: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class ConfigRecord:
    """A config file with its overrides, so that a run with `--set` takes nothing from the plain config."""

    config: str  # from the workdir
    overrides: list[str]
    needs: Needs = field(default_factory=dict)
    indexed: Needs = field(default_factory=dict)  # its needs when it last published an index
    current: bool = False  # whether the current index is its own


@dataclass(frozen=True)
class Result:
    """A published index, as `acp runs` lists it. It outlives the outputs that `acp clean` frees."""

    index: str  # its fingerprint
    made: str
    settings: dict[str, Any]
    items: int
    captions: int  # of the target's own
    metrics: dict[str, Any] | None


@dataclass(frozen=True)
class Evaluated:
    """The verdict of the last evaluation, which holds only for the index with this fingerprint."""

    index: str
    verdict: dict[str, Any]


@dataclass(frozen=True)
class FinishedRun:
    """What a run gave, which holds for as long as its inputs and outputs stay as they are."""

    goal: str
    inputs: str
    outputs: str
    notes: list[tuple[str, str]]  # each with its severity first
    results: list[StageResult]


@dataclass
class Record:
    stages: dict[str, StageRecord] = field(default_factory=dict)
    configs: list[ConfigRecord] = field(default_factory=list)  # the last to have run comes last
    results: list[Result] = field(default_factory=list)  # oldest first
    evaluated: Evaluated | None = None
    finished: FinishedRun | None = None
    marker: str = ""  # the name of the file that stands for this workdir in the store

    def begin_command(self) -> None:
        """The caller holds the workdir, so a stage that is still marked as running has died."""
        for name, stage in self.stages.items():
            died = stage.state == "running"
            self.stages[name] = (
                StageRecord("failed", "it was interrupted") if died else replace(stage, computed=0, reused=0)
            )

    def config(self, plan: Plan) -> ConfigRecord:
        """The plan's own entry, which from now on counts as the last to have run."""
        new = ConfigRecord(_config_name(plan), list(plan.overrides))
        own = next((each for each in self.configs if _is_of(each, plan)), new)
        self.configs = [each for each in self.configs if each is not own] + [own]
        return own

    def set_published(self, plan: Plan) -> None:
        """What the plan needs now takes the place of what it needed for its last index."""
        own = self.config(plan)
        own.indexed = dict(own.needs)
        for each in self.configs:
            each.current = each is own

    def needed(self, asking: Plan | None = None) -> set[str]:
        """What plain configs need, and those with overrides that ran last, published last or are `asking`."""
        kept = [
            each
            for each in self.configs
            if not each.overrides
            or each.current
            or each is self.configs[-1]
            or (asking and _is_of(each, asking))
        ]
        return {
            path
            for each in kept
            for paths in (*each.needs.values(), *each.indexed.values())
            for path in paths
        }

    def add_result(
        self, plan: Plan, index: str, items: int, captions: int, metrics: dict[str, Any] | None
    ) -> None:
        """Add a result, unless the same one is there. Metrics complete one of this index that has none."""
        made = datetime.now().astimezone().isoformat(timespec="seconds")
        new = Result(index, made, plan.flat_settings(), items, captions, metrics)
        same = [old for old in self.results if (old.index, old.settings) == (new.index, new.settings)]
        if not any(metrics in (None, old.metrics) for old in same):
            self.results = [*(old for old in self.results if old not in same or old.metrics), new]

    def outputs_hash(self, plan: Plan) -> str:
        """A hash of the stamps of all that runs have left. Damage that is found in a file moves its stamp."""
        files = {plan.workdir / name for stage in self.stages.values() for name in stage.files}
        files.update(plan.workdir / name for name in (POINTER, SETTINGS, STEPS, REPORT))
        files.add(plan.anchors)
        files.update(_shards_beside(files, (located(plan, path) for path in self.needed(plan))))
        stamps = {}
        for path in files:
            with suppress(OSError):
                stamps[ascii(path)] = stamp(path.stat()).hex()
        states = {name: (stage.state, stage.hashes) for name, stage in self.stages.items()}
        return digest(states, stamps, self.marker and (plan.store / self.marker).exists())

    def save(self, workdir: Path) -> None:
        content = vars(self) | {"format_version": FORMAT_VERSION}
        write_record(workdir / RECORD, json.dumps(content, default=vars).encode())


class DamagedRecord(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Run that workdir's config again, then clean.")


_SCHEMA = TypeAdapter(Record)


def read_record(plan: Plan) -> Record:
    """The record of the plan's workdir. A missing or damaged one is empty."""
    try:
        return read_sound_record(plan.workdir, _config_name(plan))
    except OSError, DamagedRecord:
        return Record()


def read_sound_record(workdir: Path, config: str = "") -> Record:
    """Raises if it is missing or damaged. Format 1 named no config, and is taken to be of `config`."""
    path = workdir / RECORD
    try:
        stored = json.loads(path.read_bytes())
        require_known_format(stored, FORMAT_VERSION, path)
        if stored["format_version"] < FORMAT_VERSION:
            stored = migrations.run_record(stored, workdir, config)
        return _SCHEMA.validate_python(stored)
    except ValueError, KeyError, TypeError:
        raise DamagedRecord(path) from None


def recorded_path(plan: Plan, path: Path) -> str:
    """A path as `Needs` hold it, so that it stays true when the workdir or the store moves."""
    if path.is_relative_to(plan.workdir / STAGES) or path.is_relative_to(plan.workdir / PARTIAL):
        return path.relative_to(plan.workdir).as_posix()
    return IN_STORE + path.relative_to(plan.store).as_posix()


def located(plan: Plan, recorded: str) -> Path:
    inside = recorded.removeprefix(IN_STORE)
    return (plan.workdir if inside == recorded else plan.store) / inside


def _shards_beside(*paths: Iterable[Path]) -> list[Path]:
    """Every shard of the tables in use, since a newer or more exact row takes an older one's place."""
    tables = {path.parents[1] for some in paths for path in some if is_shard(path)}
    return [shard for table in tables for shard in table.glob("*/*.h5")]


def _config_name(plan: Plan) -> str:
    return ascii(os.path.relpath(plan.path, plan.workdir))[1:-1]


def _is_of(record: ConfigRecord, plan: Plan) -> bool:
    return (record.config, tuple(record.overrides)) == (_config_name(plan), plan.overrides)
