"""The workdirs that use a store. Each leaves a note in it that leads back, even after either has moved."""

import os
from dataclasses import dataclass
from pathlib import Path

from acp_retrieval.features.files import digest
from acp_retrieval.pipeline.engine.workdir import CLAIMS, write_record
from acp_retrieval.pipeline.plan import Plan

_FOLDER = "workdirs"


@dataclass(frozen=True)
class Sharers:
    found: set[Path]
    lost: dict[Path, str]  # notes whose workdir may still exist somewhere, and where it last was


def register(plan: Plan) -> None:
    """A note holds the way from the store to the workdir and, after a NUL, where the store was."""
    store = plan.store.resolve()
    way = os.path.relpath(plan.workdir.resolve(), store)
    write_record(plan.store / _FOLDER / digest(way), os.fsencode(f"{way}\0{store}"))


def find_sharers(plan: Plan) -> Sharers:
    store, sharers = plan.store.resolve(), Sharers({plan.workdir.resolve()}, {})
    for note in plan.store.glob(f"{_FOLDER}/[!.]*"):
        way, _, store_then = os.fsdecode(note.read_bytes()).partition("\0")
        now, then = ((Path(start) / way).resolve() for start in (store, store_then or store))
        if found := {workdir for workdir in (now, then) if (workdir / CLAIMS).is_dir()}:
            sharers.found.update(found)
        elif store_then == str(store) and now.parent.is_dir() and any(now.parent.iterdir()):
            # All around it is in place, so it was deleted, or else renamed to one of these.
            sharers.found.update(claims.parent for claims in now.parent.glob(f"*/{CLAIMS}"))
        else:
            sharers.lost[note] = str(then)
    return sharers
