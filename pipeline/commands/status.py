"""`acp status` and `acp runs`, which are answered from the run record and write nothing."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.engine.record import StageRecord, read_record
from acp_retrieval.pipeline.engine.stage import Stage
from acp_retrieval.pipeline.engine.workdir import WORKDIR_LOCK, is_locked
from acp_retrieval.pipeline.inputs import InputHashes, changed, scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import has_whole_index, open_index, published_partial
from acp_retrieval.pipeline.workflow import STAGES


def status(plan: Plan) -> dict[str, Any]:
    """Each stage's state: pending, running, done, stale or failed."""
    recorded, hashes = read_record(plan).stages, scan_inputs(plan).hashes
    for stage in STAGES:
        hashes |= stage.code()
    stages: list[dict[str, Any]] = []
    failures: list[dict[str, str]] = []
    for stage in (stage for stage in STAGES if stage.applies(plan)):
        entry = recorded.get(stage.name, StageRecord("pending", "it has not run yet"))
        state, reason = _judge(stage, entry, hashes, plan.workdir)
        counts = {"computed": entry.computed, "reused": entry.reused}
        stages.append({"name": stage.name, "state": state, **counts, "reason": reason})
        domain = stage.name.removesuffix("-features")
        failures += [{"id": item, "reason": why, "domain": domain} for item, why in entry.failures]
    partial = published_partial(plan)
    return {"stages": stages, "failures": failures, "partial": partial and asdict(partial)}


def _judge(stage: Stage[Any], entry: StageRecord, hashes: InputHashes, workdir: Path) -> tuple[str, str]:
    if entry.state == "running" and not is_locked(workdir / WORKDIR_LOCK):
        return "failed", "it was interrupted; run the command again to resume"
    if entry.state != "done":
        return entry.state, entry.reason
    if changes := changed(entry.hashes, hashes):
        return "stale", f"{', '.join(changes)} changed"
    if not stage.code().keys() <= entry.hashes.keys():
        return "stale", "an earlier release ran it"
    for name, checksum in entry.files.items():
        if not _intact(workdir / name, checksum, entry.finished_at):
            return "stale", f"{os.path.normpath(workdir / name)} is missing or damaged"
    return "done", ""


def _intact(path: Path, checksum: str, verified_at: float) -> bool:
    try:
        return path.stat().st_ctime < verified_at or file_digest(path) == checksum
    except OSError:
        return False


def runs(plan: Plan) -> list[dict[str, Any]]:
    """Oldest first. A setting that is None was left to its default."""
    results = read_record(plan).results
    keys = dict.fromkeys(key for result in results for key in result.settings)
    differing = [
        key for key in keys if any(each.settings.get(key) != results[0].settings.get(key) for each in results)
    ]
    current = open_index(plan, any_collection=True).fingerprint if has_whole_index(plan) else None
    return [
        {
            "run": number,
            "made": result.made,
            "current": result.index == current,
            "settings": {key: result.settings.get(key) for key in differing},
            "items": result.items,
            "captions": result.captions,
            "metrics": result.metrics,
        }
        for number, result in enumerate(results, start=1)
    ]
