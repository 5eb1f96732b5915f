"""Which stages are done, stale or failed, and why. Quick, and writes nothing."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.engine.locks import WORKDIR_LOCK, is_locked
from acp_retrieval.pipeline.engine.record import StageRecord, read_record
from acp_retrieval.pipeline.engine.stage import Stage
from acp_retrieval.pipeline.inputs import InputHashes, changed, scan_inputs
from acp_retrieval.pipeline.plan import Plan
from acp_retrieval.pipeline.search.pointer import published_partial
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
