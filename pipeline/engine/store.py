"""A run's use of the feature store, which other runs and other workdirs may be using too.

Runs extract side by side. Each reserves the rows that it is about to make, in a file that it keeps locked,
and waits only for rows that it needs and that another run has reserved.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest, remove_partials
from acp_retrieval.features.store import KEY, Table, among
from acp_retrieval.pipeline.engine.workdir import (
    RECORD,
    STORE_LOCK,
    is_locked,
    locked,
    unless_read_only,
    write_record,
)
from acp_retrieval.pipeline.plan import Plan

Rows = dict[Table, np.ndarray]  # keys (n,)
Say = Callable[[str], None]

_MARKERS, _RESERVATIONS = "workdirs", "reservations"
_LEAST_PAUSE_SECONDS = 0.2


@dataclass(frozen=True)
class Store:
    plan: Plan
    need: Callable[[str, Iterable[Path]], None]  # records, under a name, paths that `acp clean` must spare
    _tables: dict[str, Table] = field(default_factory=dict)

    def table(self, expert: Expert) -> Table:
        """Each is opened once in a run."""
        precisions = expert.accepted_precisions(self.plan.precision)
        name = digest(self.plan.store, expert.identity(), precisions)
        if name not in self._tables:
            self._tables[name] = Table(self.plan.store, expert.spec(), precisions, expert.provenance())
        return self._tables[name]

    @contextmanager
    def using(self, stage: str, wanted: Rows, say: Say) -> Iterator[dict[Path, str]]:
        """Keep `acp clean` out, and clear away damaged shards, while a stage makes sure of its rows.

        The dict that it yields is filled at the end with the shards that hold them, and their checksums.
        """
        with locked(self.plan.store / STORE_LOCK, say, shared=True):
            self.need(f"{stage} features", [table.folder for table in wanted])  # so half-done work is kept
            for table in wanted:
                table.refresh()
                with unless_read_only():
                    for path in table.damaged:
                        say(f"{path} is damaged. Its rows will be extracted again.")
                        path.unlink(missing_ok=True)
            shards: dict[Path, str] = {}
            yield shards
            shards |= {path: path.stem for table, keys in wanted.items() for path in table.shards(keys)}
            self.need(f"{stage} features", shards)

    def reserve(self, todo: Rows, say: Say) -> Iterator[dict[Table, np.ndarray]]:
        """Yield which (n,) of each table's rows to extract now, until this run or another has tried them all.

        A row that the table holds at the start is being redone, which no other run can do for this one.
        """
        redone = {table: table.has(keys) for table, keys in todo.items()}
        left = {table: np.ones(len(keys), bool) for table, keys in todo.items()}
        while any(map(np.any, left.values())):
            began = time.monotonic()
            with ExitStack() as reservations:
                own = {}
                with locked(self.plan.store / _RESERVATIONS / ".lock"):
                    for table, keys in todo.items():
                        others = self._reserved_by_others(table)
                        table.refresh()  # only now, or a row could be finished and released unseen
                        left[table] &= redone[table] | ~table.has(keys)
                        own[table] = left[table] & (redone[table] | ~among(keys, others))
                        left[table] &= ~own[table]
                    for table, keys in todo.items():
                        if own[table].any():
                            reservations.enter_context(self._reservation(table, keys[own[table]]))
                if extracting := any(map(np.any, own.values())):
                    yield own
            if not extracting and any(map(np.any, left.values())):
                say("Waiting for another run, which is extracting some features that this one needs too.")
                time.sleep(max(_LEAST_PAUSE_SECONDS, 10 * (time.monotonic() - began)))
        for table in todo:
            table.refresh()

    def _reserved_by_others(self, table: Table) -> np.ndarray:
        """The keys that live runs have reserved in a table. What dead ones left is deleted."""
        live = []
        for path in self.plan.store.glob(f"{_RESERVATIONS}/{table.folder.name}.*"):
            if is_locked(path):
                live.append(path)
            else:
                path.unlink(missing_ok=True)
        if not live:
            remove_partials(*(table.folder / precision for precision in table.precisions))
        same = (path for path in live if path.name.startswith(_reservation_prefix(table)))
        return np.frombuffer(b"".join(path.read_bytes() for path in same), KEY)

    @contextmanager
    def _reservation(self, table: Table, keys: np.ndarray) -> Iterator[None]:
        """It ends with the lock. The next run to reserve deletes the file, when no other is reading it."""
        path = self.plan.store / _RESERVATIONS / f"{_reservation_prefix(table)}{uuid.uuid4().hex}"
        path.write_bytes(keys.tobytes())
        with locked(path):
            yield
            os.truncate(path, 0)


def register_workdir(plan: Plan, earlier: str) -> str:
    """Leave a marker in the store that leads to the workdir, and return its path from the store.

    It holds the workdir's path from the store and, after a NUL, where the store was. The workdir's `earlier`
    marker is deleted if it leads nowhere, since the workdir has then moved from there.
    """
    store = plan.store.resolve()
    way = os.path.relpath(plan.workdir.resolve(), store)
    marker = f"{_MARKERS}/{digest(way)}"
    write_record(store / marker, os.fsencode(f"{way}\0{store}"))
    if earlier not in ("", marker) and (store / earlier).is_file() and not _found(store / earlier):
        with unless_read_only():
            (store / earlier).unlink(missing_ok=True)
    return marker


def workdirs_of(plan: Plan) -> tuple[set[Path], dict[Path, Path]]:
    """The workdirs that use the plan's store, and the marker and last place of each that cannot be found."""
    found, lost = {plan.workdir.resolve()}, {}
    for marker in plan.store.glob(f"{_MARKERS}/[!.]*"):
        found.update(own := _found(marker))
        if not own:
            lost[marker] = _places(marker)[-1]
    return found, lost


def _places(marker: Path) -> list[Path]:
    """Where a marker's workdir is if it moved with the store, and where it is if only the store moved."""
    way, _, store_then = os.fsdecode(marker.read_bytes()).partition("\0")
    store = marker.parents[1].resolve()
    return [(Path(start) / way).resolve() for start in (store, store_then or store)]


def _found(marker: Path) -> list[Path]:
    return [workdir for workdir in _places(marker) if (workdir / RECORD).is_file()]


def _reservation_prefix(table: Table) -> str:
    """Runs can use each other's rows if they accept the same precisions and weights."""
    return f"{table.folder.name}.{digest(table.precisions, table.provenance)}."
