"""One command's pass through the stages: each runs once, after those that it needs, and is recorded."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from acp_retrieval.pipeline.engine.claims import Claims
from acp_retrieval.pipeline.engine.host import Host, StageResult
from acp_retrieval.pipeline.engine.job import Job
from acp_retrieval.pipeline.engine.journal import Journal
from acp_retrieval.pipeline.engine.stage import InputHashes, Outcome, Stage, changed
from acp_retrieval.pipeline.engine.store import Store
from acp_retrieval.pipeline.engine.workdir import STAGES, holding
from acp_retrieval.pipeline.plan import Plan

Product = TypeVar("Product")


@dataclass(frozen=True)
class _Made:
    product: Any
    hashes: InputHashes


class Run:
    def __init__(self, plan: Plan, host: Host, hashes: InputHashes, force: Iterable[str] = ()) -> None:
        self.plan, self.hashes, self.force = plan, hashes, frozenset(force)
        self.host, self._say = replace(host, say=self._note), host.say
        self.notes: list[str] = []  # all that the user was told
        self.lasting_notes: set[str] = set()
        self.inputs = ""  # a hash of all that it starts from, where that is known
        self.settled = True  # whether every outcome was
        self.unfinished: str | None = None  # the stage that is under way, or that failed
        self.results: list[StageResult] = []
        self.store = Store(plan, Claims(plan))
        self._outputs = plan.workdir / STAGES
        self._made: dict[Stage[Any], _Made] = {}
        self._early: dict[Stage[Any], tuple[Outcome[Any], float]] = {}
        self._journal = Journal(None)

    @contextmanager
    def holding_workdir(self) -> Iterator[bool]:
        """Within the block stages are recorded. Yields whether another command had to finish first."""
        with holding(self.plan, self._say) as waited:
            self._journal = Journal(self.plan.workdir)
            yield waited

    def ensure(self, stage: Stage[Product], host: Host | None = None) -> Product:
        """The stage's product. The host, or the one given for this stage, may try its work more than once."""
        if stage not in self._made:
            job = replace(self.job(stage), host=host or self.host)
            self.results.append(self.host.run_stage(stage.name, lambda: self._attempt(job)))
        return self._made[stage].product

    def repeat(self, result: StageResult) -> None:
        """Report an earlier command's result as this one's, once. `ensure` would still work the product out."""
        if all(each.name != result.name for each in self.results):
            self._journal.reuse(result.name, result.reused)
            self.results.append(self.host.run_stage(result.name, lambda: result))

    def has_made(self, stage: Stage[Any]) -> bool:
        return stage in self._made

    def prepare(self, stage: Stage[Product], forced: bool) -> Product:
        """Do a stage's work before the workdir is held. `ensure` then records it."""
        self._early[stage] = _timed(replace(self.job(stage), forced=forced))
        return self._early[stage][0].product

    def adopt(self, stage: Stage[Product], product: Product, hashes: InputHashes) -> None:
        """Let an earlier command's product, which was made from `facts`, stand for the stage."""
        self._made[stage] = _Made(product, hashes)

    def variant(self, plan: Plan, hashes: InputHashes, outputs: Path | None = None) -> "Run":
        """A run of another plan that is not recorded, and reuses the products that are the same for both."""
        other = Run(plan, replace(self.host, run_stage=Host().run_stage), hashes)
        other.store = self.store.for_plan(plan)
        other._outputs = outputs or self._outputs
        other._made = {stage: made for stage, made in self._made.items() if not changed(made.hashes, hashes)}
        return other

    def job(self, stage: Stage[Any]) -> Job:
        """What the stage's work is given, once the stages before it have run."""
        inputs = [self.ensure(earlier) if earlier.applies(self.plan) else None for earlier in stage.after]
        hashes: InputHashes = {}
        for earlier in filter(self._made.__contains__, stage.after):
            hashes |= self._made[earlier].hashes
        hashes |= stage.own_hashes(self.hashes) | {fact: self.hashes[fact] for fact in stage.watches}
        folder, forced = self._outputs / stage.name, stage.name in self.force
        return Job(stage, inputs, hashes, self.plan, self.host, self.store, folder, forced)

    def _attempt(self, job: Job) -> StageResult:
        name = self.unfinished = job.stage.name
        with self._journal.running(name):
            outcome, seconds = self._early.pop(job.stage) if job.stage in self._early else _timed(job)
        hashes = {fact: value for fact, value in job.hashes.items() if fact not in outcome.unused_facts}
        self._journal.finish(name, outcome, hashes)
        self.unfinished = None
        self._made[job.stage] = _Made(outcome.product, hashes)
        self.settled &= outcome.settled
        self.lasting_notes.update(outcome.lasting_notes)
        counts = outcome.computed, outcome.reused
        return StageResult(
            name, not outcome.computed, *counts, seconds, outcome.failures, outcome.metrics, outcome.verdict
        )

    def _note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self._say(message)


def _timed(job: Job) -> tuple[Outcome[Any], float]:
    began = time.monotonic()
    return job.stage.work(job, *job.inputs), time.monotonic() - began
