"""A run's hold on the feature store: each table is opened once, and rows are claimed before they are made."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from acp_retrieval.features.experts import Expert
from acp_retrieval.features.files import digest, remove_partials
from acp_retrieval.features.store import Table
from acp_retrieval.pipeline.engine.claims import Claims
from acp_retrieval.pipeline.engine.locks import STORE_LOCK, locked
from acp_retrieval.pipeline.engine.sharers import register
from acp_retrieval.pipeline.engine.workdir import unless_read_only
from acp_retrieval.pipeline.plan import Plan

Wanted = dict[Table, np.ndarray]


@dataclass(frozen=True)
class Store:
    plan: Plan
    claims: Claims
    _tables: dict[str, Table] = field(default_factory=dict)

    def table(self, expert: Expert) -> Table:
        precisions = expert.accepted_precisions(self.plan.precision)
        name = digest(self.plan.store, expert.identity(), precisions)
        if name not in self._tables:
            self._tables[name] = Table(self.plan.store, expert.spec(), precisions, expert.provenance())
        return self._tables[name]

    def for_plan(self, plan: Plan) -> "Store":
        """The same open tables, for a trial. What it reads is claimed apart from this run's own."""
        return replace(self, plan=plan, claims=Claims(plan, trial=True))

    @contextmanager
    def holding(self, stage: str, wanted: Wanted, say: Callable[[str], None]) -> Iterator[None]:
        """Lock the store, so that a second run reuses this one's rows, and clear away damage."""
        with locked(self.plan.store / STORE_LOCK, say):
            register(self.plan)
            self.claims.add_rows(stage, wanted)
            for table in wanted:
                table.refresh()
                with unless_read_only():
                    remove_partials(*(table.folder / precision for precision in table.precisions))
                    for path in table.damaged:
                        say(f"{path} is damaged. Its rows will be extracted again.")
                        path.unlink()
            yield
            for table in wanted:
                table.refresh()
