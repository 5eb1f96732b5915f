"""What happened to each stage, for `acp status`. No result depends on it: the outputs are the record."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.pipeline.engine.stage import InputHashes, Outcome, StageFailed
from acp_retrieval.pipeline.engine.workdir import JOURNAL, write_record

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Entry:
    """A stage's last attempt. `computed` and `reused` belong to the last command alone."""

    state: str  # running, done or failed
    reason: str = ""
    computed: int = 0
    reused: int = 0
    finished_at: float = 0
    hashes: InputHashes = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # checksums, by path from the workdir
    failures: list[tuple[str, str]] = field(default_factory=list)


def read_journal(workdir: Path) -> dict[str, Entry]:
    """Entries by stage. A missing or damaged journal is empty, and the next run fills it again."""
    try:
        journal = orjson.loads((workdir / JOURNAL).read_bytes())
        return {
            name: Entry(**{k: v for k, v in entry.items() if k != "facts"})
            for name, entry in journal["stages"].items()
        }
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def migrated_facts(hashes: InputHashes, format_version: int) -> InputHashes:
    """Of format 1's hashes, only `precision` and the `train` keys are hashed as they are now."""
    if format_version > 1:
        return hashes
    return {fact: value for fact, value in hashes.items() if fact.startswith(("`train.", "`precision`"))}


class Journal:
    """Written after every change. Without a workdir it is kept nowhere."""

    def __init__(self, workdir: Path | None) -> None:
        self._workdir = workdir
        earlier = read_journal(workdir) if workdir else {}
        self._entries = {name: _carried_over(entry) for name, entry in earlier.items()}

    @contextmanager
    def running(self, stage: str) -> Iterator[None]:
        self._record(stage, Entry("running"))
        try:
            yield
        except Exception as error:
            failures = error.failures if isinstance(error, StageFailed) else []
            with suppress(OSError):  # a full disk must not hide the first error
                self._record(stage, Entry("failed", str(error) or repr(error), failures=failures))
            raise

    def finish(self, stage: str, outcome: Outcome[Any], hashes: InputHashes) -> None:
        workdir = self._workdir and self._workdir.resolve()
        files = {os.path.relpath(path.resolve(), workdir): known for path, known in outcome.files.items()}
        counts = outcome.computed, outcome.reused
        self._record(stage, Entry("done", "", *counts, time.time(), hashes, files, outcome.failures))

    def reuse(self, stage: str, count: int) -> None:
        self._record(stage, replace(self._entries[stage], reused=count))

    def _record(self, stage: str, entry: Entry) -> None:
        self._entries[stage] = entry
        if self._workdir:
            journal = {"format_version": FORMAT_VERSION, "stages": self._entries}
            write_record(self._workdir / JOURNAL, orjson.dumps(journal))


def _carried_over(entry: Entry) -> Entry:
    if entry.state == "running":
        return Entry("failed", "it was interrupted")
    return replace(entry, computed=0, reused=0)
