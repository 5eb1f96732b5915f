"""What happened to each stage, for `acp status`. No result depends on it: the outputs are the record."""

from dataclasses import dataclass, field
from pathlib import Path

import orjson

from acp_retrieval.features.files import write_atomically
from acp_retrieval.pipeline.engine.dependencies import NEEDS

STAGES = tuple(NEEDS)
FORMAT_VERSION = 1
_FILE = "journal.json"


@dataclass(frozen=True)
class Entry:
    """A stage's last attempt. `computed` and `reused` belong to the last command alone."""

    state: str  # running, done or failed
    reason: str = ""
    computed: int = 0
    reused: int = 0
    finished_at: float = 0
    facts: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # checksums, by path from the workdir
    failures: list[tuple[str, str]] = field(default_factory=list)


def read_journal(workdir: Path) -> dict[str, Entry]:
    """Entries by stage. A missing or damaged journal is empty, and the next run fills it again."""
    try:
        stages = orjson.loads((workdir / _FILE).read_bytes())["stages"]
        return {name: Entry(**entry) for name, entry in stages.items()}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_journal(workdir: Path, entries: dict[str, Entry]) -> None:
    write_atomically(workdir / _FILE, orjson.dumps({"format_version": FORMAT_VERSION, "stages": entries}))
