"""The workdir's record of each result with its settings. It outlives the outputs that `acp clean` frees."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.pipeline.engine.cache import require_known_format
from acp_retrieval.pipeline.engine.workdir import STAGES, write_record
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.index import Index

FORMAT_VERSION = 1
_FILE = f"{STAGES}/results.json"
_WITHOUT_EFFECT = ("workdir", "store", "scheduler", "device", "max_failed")


@dataclass(frozen=True)
class Result:
    index: str  # its fingerprint
    made: str
    settings: dict[str, Any]
    items: int
    captions: int  # of the target's own
    metrics: dict[str, Any] | None


def flat_settings(plan: Plan) -> dict[str, Any]:
    """Each setting that has a value, under the key that `--set` takes. Paths start at the config."""

    def leaves(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}.")
            elif value not in (None, []) and prefix + key not in _WITHOUT_EFFECT:
                yield prefix + key, value

    def as_written(path: Path) -> str:
        inside = path.is_relative_to(plan.path.parent)
        return os.fsencode(path.relative_to(plan.path.parent) if inside else path).decode(errors="replace")

    return dict(leaves(orjson.loads(orjson.dumps(plan.settings, default=as_written)), ""))


def record_result(plan: Plan, index: Index, metrics: dict[str, Any] | None) -> None:
    """Add a result, unless the same one is there. Figures complete a record of this index that has none."""
    made = datetime.now().astimezone().isoformat(timespec="seconds")
    captions = index.teaching.verdict["captions"] if index.teaching else 0
    new = Result(index.fingerprint, made, flat_settings(plan), len(index), captions, metrics)
    results = read_results(plan.workdir)
    same = [old for old in results if (old.index, old.settings) == (new.index, new.settings)]
    if not any(metrics in (None, old.metrics) for old in same):
        kept = [old for old in results if old not in same or old.metrics]
        record = {"format_version": FORMAT_VERSION, "results": [*kept, new]}
        write_record(plan.workdir / _FILE, orjson.dumps(record))


def read_results(workdir: Path) -> list[Result]:
    """Oldest first. A damaged record starts afresh, since running a config again restores its result."""
    path = workdir / _FILE
    try:
        record = orjson.loads(path.read_bytes())
        require_known_format(record, FORMAT_VERSION, path)
        return [Result(**result) for result in record["results"]]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []
