"""Which stages are done, stale or failed, and why. Quick, and writes nothing."""

import os
from pathlib import Path
from typing import Any

from acp_retrieval.features.files import file_digest
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.dependencies import changed, file_facts, setting_facts, stages_of
from acp_retrieval.pipeline.engine.journal import Entry, read_journal
from acp_retrieval.pipeline.tables import text_table

SHOWN_FAILURES = 20


def status(config: Config) -> dict[str, Any]:
    """Each stage's state: pending, running, done, stale or failed."""
    journal = read_journal(config.workdir)
    facts = setting_facts(config) | file_facts(config)
    stages: list[dict[str, Any]] = []
    failures: list[dict[str, str]] = []
    for name in stages_of(config):
        entry = journal.get(name, Entry("pending", "it has not run yet"))
        state, reason = _judge(entry, facts, config.workdir)
        counts = {"computed": entry.computed, "reused": entry.reused}
        stages.append({"name": name, "state": state, **counts, "reason": reason})
        domain = name.removesuffix("-features")
        failures += [{"id": item, "reason": why, "domain": domain} for item, why in entry.failures]
    return {"stages": stages, "failures": failures}


def describe_status(found: dict[str, Any]) -> str:
    columns = ("name", "state", "computed", "reused", "reason")
    rows = [[stage[column] for column in columns] for stage in found["stages"]]
    lines = [text_table(("stage", *columns[1:-1], ""), rows)]
    if failures := found["failures"]:
        lines.append(f"\nFiles that could not be read: {len(failures):,}")
        lines += [f"  {f['domain']}: {f['id']}: {f['reason']}" for f in failures[:SHOWN_FAILURES]]
        lines += ["  `--json` lists them all."] * (len(failures) > SHOWN_FAILURES)
    return "\n".join(lines)


def _judge(entry: Entry, facts: dict[str, str], workdir: Path) -> tuple[str, str]:
    if entry.state == "running":
        from acp_retrieval.pipeline.engine.locks import WORKDIR_LOCK, is_locked  # filelock is slow to import

        if not is_locked(workdir / WORKDIR_LOCK):
            return "failed", "it was interrupted; run the command again to resume"
    if entry.state != "done":
        return entry.state, entry.reason
    if changes := changed(entry.facts, facts):
        return "stale", f"{', '.join(changes)} changed"
    for name, checksum in entry.files.items():
        if not _intact(workdir / name, checksum, entry.finished_at):
            return "stale", f"{os.path.normpath(workdir / name)} is missing or damaged"
    return "done", ""


def _intact(path: Path, checksum: str, verified_at: float) -> bool:
    try:
        return path.stat().st_ctime < verified_at or file_digest(path) == checksum
    except OSError:
        return False
