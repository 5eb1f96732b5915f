"""One command's pass through the stages: each runs once, after those that it needs, and is recorded."""

import os
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from acp_retrieval.pipeline.engine.host import Host, StageResult
from acp_retrieval.pipeline.engine.record import FinishedRun, Record, StageRecord, read_record, recorded_path
from acp_retrieval.pipeline.engine.stage import Job, Outcome, Stage, StageFailed
from acp_retrieval.pipeline.engine.store import Store, register_workdir
from acp_retrieval.pipeline.engine.workdir import STAGES, holding
from acp_retrieval.pipeline.inputs import NOTE_TYPES, InputHashes, Inputs, Note, changed
from acp_retrieval.pipeline.plan import Plan


class Run:
    def __init__(self, plan: Plan, host: Host, inputs: Inputs, force: Iterable[str] = ()) -> None:
        self.plan, self.inputs, self.force = plan, inputs, frozenset(force)
        self.host, self._say = replace(host, say=self._say_once), host.say
        self.messages: list[str] = []  # all that the user was told
        self.results: list[StageResult] = []
        self.record = Record()  # the workdir's, while that is held
        self.store = Store(plan, self._need)
        self.unfinished: str | None = None  # the stage that is under way, or that failed
        self.unchanged_since: FinishedRun | None = None  # a run whose results still hold
        self._recorded = self._repeatable = True
        self._outputs = plan.workdir / STAGES
        self._products: dict[Stage[Any], tuple[Any, InputHashes]] = {}
        self._computed: dict[Stage[Any], tuple[Outcome[Any], float]] = {}

    @contextmanager
    def holding_workdir(self) -> Iterator[bool]:
        """Stages may be asked for only within the block. Yields whether another command had to finish."""
        with holding(self.plan, self._say) as waited:
            self.record = read_record(self.plan)
            self.record.begin_command()
            self.record.marker = register_workdir(self.plan, self.record.marker)
            self.record.save(self.plan.workdir)
            yield waited
            self.record.save(self.plan.workdir)

    def ensure[Product](self, stage: Stage[Product], host: Host | None = None) -> Product:
        """The stage's product. The host, or the one given for this stage, may try its work more than once."""
        if stage not in self._products:
            job = replace(self.job(stage), host=host or self.host)
            self.results.append(self.host.run_stage(stage.name, lambda: self._attempt(job)))
        return self._products[stage][0]

    def provide[Product](self, stage: Stage[Product], product: Product, hashes: InputHashes) -> None:
        """Let a product from elsewhere, which was made from inputs with those `hashes`, stand for a stage."""
        self._products[stage] = product, hashes

    def has_product(self, stage: Stage[Any]) -> bool:
        return stage in self._products

    def compute_early(self, stage: Stage[Any]) -> None:
        """Do the work of a stage that writes nothing in the workdir, before that is held, for `ensure`.

        Forcing any stage forces this one, since whoever forces wants remembered failures tried again too.
        """
        self._computed[stage] = _timed(replace(self.job(stage), forced=bool(self.force)))

    def variant(self, plan: Plan, inputs: Inputs, outputs: Path | None = None) -> Run:
        """A run of another plan, which reuses the products that are the same for both.

        Its stages are not recorded, but what they need is spared by `acp clean`.
        """
        other = Run(plan, replace(self.host, run_stage=Host().run_stage), inputs)
        other.store = replace(
            self.store, plan=plan, need=lambda name, paths: self._need(f"variant {name}", paths)
        )
        other._recorded, other._outputs = False, outputs or self._outputs
        other._products = {
            stage: made for stage, made in self._products.items() if not changed(made[1], inputs.hashes)
        }
        return other

    def job(self, stage: Stage[Any]) -> Job:
        """What the stage's work is given, once the stages before it have run."""
        products = [self.ensure(earlier) if earlier.applies(self.plan) else None for earlier in stage.after]
        hashes: InputHashes = {}
        for earlier in stage.after:
            if earlier in self._products and earlier.inherited:
                hashes |= self._products[earlier][1]
        hashes |= self._hashes_of((*stage.reads, *stage.watches)) | stage.code()
        folder, forced = self._outputs / stage.name, stage.name in self.force
        return Job(stage, products, hashes, self.plan, self.inputs, self.host, self.store, folder, forced)

    def finish(self, goal: str, inputs: str) -> None:
        """Record that the run has published an index, and what a rerun from the same `inputs` may repeat."""
        self.record.set_published(self.plan)
        if inputs and self._repeatable:
            notes = [(each.severity, str(each)) for each in self.messages if isinstance(each, Note)]
            results = [
                replace(each, cached=True, computed=0, reused=each.computed + each.reused, seconds=0)
                for each in {result.name: result for result in self.results}.values()
            ]
            self.record.finished = FinishedRun(
                goal, inputs, self.record.outputs_hash(self.plan), notes, results
            )

    def repeat(self, goal: str, only: Container[str] | None = None) -> bool:
        """Report the results of `unchanged_since` again, or `only` some stages', if it had this goal."""
        if self.unchanged_since is None or self.unchanged_since.goal != goal:
            return False
        for severity, text in self.unchanged_since.notes:
            self.host.say(NOTE_TYPES[severity](text))
        for result in self.unchanged_since.results:
            if (only is None or result.name in only) and result not in self.results:
                self.record.stages[result.name] = replace(
                    self.record.stages[result.name], reused=result.reused
                )
                self.results.append(self.host.run_stage(result.name, partial(replace, result)))
        return True

    def _attempt(self, job: Job) -> StageResult:
        name = self.unfinished = job.stage.name
        self._record_stage(name, StageRecord("running"))
        try:
            # What was computed before a wait for another run is out of date, if that run's results hold.
            early = job.stage in self._computed and not self.unchanged_since
            outcome, seconds = self._computed.pop(job.stage) if early else _timed(job)
        except Exception as error:
            failures = error.failures if isinstance(error, StageFailed) else []
            with suppress(OSError):  # a full disk must not hide the first error
                self._record_stage(name, StageRecord("failed", str(error) or repr(error), failures=failures))
            raise
        hashes, counts = job.hashes | self._hashes_of(outcome.also_read), (outcome.computed, outcome.reused)
        workdir, real = self.plan.workdir.resolve(), cache(Path.resolve)
        files = {
            os.path.relpath(real(path.parent) / path.name, workdir): each
            for path, each in outcome.files.items()
        }
        self._record_stage(
            name, StageRecord("done", "", *counts, time.time(), hashes, files, outcome.failures)
        )
        self.unfinished = None
        self._products[job.stage] = outcome.product, hashes
        self._repeatable &= outcome.repeatable
        return StageResult(name, not outcome.computed, *counts, seconds, outcome.failures, outcome.metrics)

    def _hashes_of(self, names: Iterable[str]) -> InputHashes:
        """Those of the named inputs that this run has looked at."""
        return {name: self.inputs.hashes[name] for name in names if name in self.inputs.hashes}

    def _record_stage(self, name: str, stage: StageRecord) -> None:
        if self._recorded:
            self.record.stages[name] = stage
            self.record.save(self.plan.workdir)

    def _need(self, name: str, paths: Iterable[Path]) -> None:
        self.record.config(self.plan).needs[name] = [recorded_path(self.plan, path) for path in paths]
        self.record.save(self.plan.workdir)

    def _say_once(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)
            self._say(message)


def _timed(job: Job) -> tuple[Outcome[Any], float]:
    began = time.monotonic()
    return job.stage.work(job, *job.products), time.monotonic() - began
