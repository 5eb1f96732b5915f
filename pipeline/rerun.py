"""A command whose inputs and outputs are as its last run left them gives that run's results again.

So a rerun with nothing to do costs one listing of the folders, and no work for each item.
"""

import time
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from acp_retrieval.features.decoding.formats import READERS_VERSION
from acp_retrieval.features.files import digest, sealed, unsealed
from acp_retrieval.features.store import is_shard
from acp_retrieval.pipeline.catalogue.files.inputs import exact_stamp
from acp_retrieval.pipeline.catalogue.files.stamps import stamp
from acp_retrieval.pipeline.engine.claims import DamagedClaims, claimed_paths
from acp_retrieval.pipeline.engine.host import StageResult
from acp_retrieval.pipeline.engine.journal import read_journal
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.engine.stage import Stage
from acp_retrieval.pipeline.engine.workdir import CLAIMS, POINTER, REPORT, SETTINGS, STAGES, write_record
from acp_retrieval.pipeline.plan import Plan

FORMAT_VERSION = 1
_FILE = f"{STAGES}/last-run"


def describe_inputs(run: Run, stages: list[Stage[Any]], source: bool) -> str:
    """A hash of all that the run starts from. Empty where it is forced, or a file is too young to trust."""
    if run.force or not (files := exact_stamp(run.plan, source)):
        return ""
    plan, code = run.plan, [FORMAT_VERSION, READERS_VERSION, *(stage.code() for stage in stages)]
    return digest(ascii([plan.path, plan.overrides, plan.settings]), run.hashes, files, code, time.tzname)


def remember(run: Run, goal: str) -> None:
    """Record a run that has reached its goal, unless another try might get further."""
    if run.inputs and run.settled:
        results = {result.name: result for result in run.results}
        notes = [note for note in run.notes if note in run.lasting_notes or note.startswith("Warning")]
        record = {
            "state": [run.inputs, _outputs(run.plan)],
            "goal": goal,
            "notes": notes,
            "results": [
                replace(each, cached=True, computed=0, reused=each.computed + each.reused, seconds=0)
                for each in results.values()
            ],
        }
        with suppress(orjson.JSONEncodeError):  # a message may name a folder that is not UTF-8
            body = orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)
            write_record(run.plan.workdir / _FILE, sealed(body))


def is_unchanged(run: Run) -> bool:
    return _record(run) is not None


def repeat(run: Run, goal: str, only: Container[str] | None = None) -> bool:
    """Give the last results again, or `only` those of some stages. False if they may no longer hold."""
    record = _record(run)
    if record is None or record["goal"] != goal:
        return False
    for note in record["notes"]:
        run.host.say(note)
    for fields in record["results"]:
        if only is None or fields["name"] in only:
            run.repeat(StageResult(**fields | {"failures": list(map(tuple, fields["failures"]))}))
    return True


def _record(run: Run) -> dict[str, Any] | None:
    try:
        body = unsealed((run.plan.workdir / _FILE).read_bytes())
    except OSError:
        return None
    if not run.inputs or body is None:
        return None
    record = orjson.loads(body)
    inputs, outputs = record["state"]
    return record if inputs == run.inputs and outputs == _outputs(run.plan) else None


def _outputs(plan: Plan) -> str:
    """A hash of the stamps of all that a run leaves. Damage that is found in one changes its stamp."""
    journal = read_journal(plan.workdir)
    files = {plan.workdir / name for entry in journal.values() for name in entry.files}
    stamps = {}
    for path in files.union(_records(plan), *_rival_shards(files)):
        with suppress(OSError):
            stamps[ascii(path)] = stamp(path.stat())
    return digest({name: (entry.state, entry.hashes) for name, entry in journal.items()}, stamps)


def _records(plan: Plan) -> Iterator[Path]:
    yield from (plan.workdir / name for name in (POINTER, SETTINGS, REPORT))
    for folder in (STAGES, CLAIMS):
        yield from plan.workdir.glob(f"{folder}/*.json")
    with suppress(DamagedClaims):
        yield from claimed_paths(plan.workdir, plan)
    for pattern in ("*.json", "fingerprints/*.json", "workdirs/*"):
        yield from plan.store.glob(pattern)


def _rival_shards(files: set[Path]) -> Iterator[Iterator[Path]]:
    """A table's other shards, since a newer or more exact row takes an older one's place."""
    return (table.glob("*/*.h5") for table in {path.parents[1] for path in files if is_shard(path)})
