"""One command's hold on a workdir: it runs stages through the host and keeps the journal."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from acp_retrieval.features.errors import UserError
from acp_retrieval.features.experts import did_you_mean
from acp_retrieval.features.files import remove_partials
from acp_retrieval.pipeline.config.schema import Config
from acp_retrieval.pipeline.engine.cache import Output, build_output, find_output
from acp_retrieval.pipeline.engine.dependencies import NEEDS, file_facts, setting_facts, stages_of
from acp_retrieval.pipeline.engine.host import Host, StageResult
from acp_retrieval.pipeline.engine.journal import STAGES, Entry, read_journal, write_journal
from acp_retrieval.pipeline.engine.locks import WORKDIR_LOCK, locked
from acp_retrieval.pipeline.extraction.vectors import Vectors

Product = TypeVar("Product")


@dataclass(frozen=True)
class Outcome:
    """What a stage's work reports."""

    computed: int
    reused: int
    files: dict[Path, str] = field(default_factory=dict)  # what it rests on, with checksums
    failures: list[tuple[str, str]] = field(default_factory=list)
    metrics: dict[str, Any] | None = None
    unused_facts: tuple[str, ...] = ()  # settings that this data makes irrelevant
    earlier_seconds: float = 0  # work done before the stage began


class StageFailed(UserError):
    """A stage stopped because of the listed files."""

    def __init__(self, message: str, failures: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


@dataclass(frozen=True)
class Step:
    """Work whose output is a folder of files, settled by `key`. It covers `count` items."""

    name: str
    key: str
    count: int
    build: Callable[[Path], None]


def stage_folder(workdir: Path, name: str) -> Path:
    return workdir / "stages" / name


class Run:
    def __init__(self, config: Config, host: Host, force: Iterable[str] = ()) -> None:
        self.config, self.host, self.force = config, host, frozenset(force)
        for name in self.force.difference(STAGES):
            raise UserError(
                f"There is no stage '{name}'.{did_you_mean(name, STAGES)} The stages are {', '.join(STAGES)}."
            )
        self.vectors = Vectors(config)
        self.results: list[StageResult] = []
        self._journal: dict[str, Entry] = {}
        self.note_inputs()

    def note_inputs(self) -> None:
        """Record the state of the inputs. Anything changed after this makes the run's results stale."""
        self.began_at = time.time()
        self.facts = setting_facts(self.config) | file_facts(self.config)

    @contextmanager
    def holding_workdir(self) -> Iterator[bool]:
        """Lock the workdir, and clear what killed commands left in it. Yields whether it had to wait."""
        workdir = self.config.workdir
        with locked(workdir / WORKDIR_LOCK, self.host.say) as waited:
            remove_partials(workdir, *workdir.glob("stages/*"), workdir / "claims")
            earlier, names = read_journal(workdir), stages_of(self.config)
            self._journal = {name: _carried_over(earlier[name]) for name in names if name in earlier}
            yield waited

    def stage(self, name: str, work: Callable[[], tuple[Product, Outcome]]) -> Product:
        """Run `work` as the stage `name`, and return what it made. The host may try it more than once."""
        products = []

        def attempt() -> StageResult:
            began = time.monotonic()
            with self._recording_failure(name):
                product, outcome = work()
            self._record(name, self._entry(name, outcome))
            products.append(product)
            seconds = time.monotonic() - began + outcome.earlier_seconds
            counts = outcome.computed, outcome.reused
            return StageResult(
                name, not outcome.computed, *counts, seconds, outcome.failures, outcome.metrics
            )

        self.results.append(self.host.run_stage(name, attempt))
        return products[-1]

    def step(self, step: Step) -> Output:
        return self.stage(step.name, lambda: self.obtain(step))

    def obtain(self, step: Step) -> tuple[Output, Outcome]:
        """A step's cached output if it is intact, or else a new one."""
        parent = stage_folder(self.config.workdir, step.name)
        found = None if step.name in self.force else find_output(parent, step.key)
        output = found or build_output(parent, step.key, step.build)
        files = {output.folder / file: checksum for file, checksum in output.checksums.items()}
        return output, Outcome(0, step.count, files) if found else Outcome(step.count, 0, files)

    def progress(self, stage: str) -> Callable[[float, float], None]:
        return lambda done, total: self.host.progress(stage, done, total)

    def facts_behind(self, stage: str) -> dict[str, str]:
        """The settings and file stamps that a finished stage depends on."""
        return self._journal[stage].facts

    @contextmanager
    def _recording_failure(self, name: str) -> Iterator[None]:
        self._record(name, Entry("running"))
        try:
            yield
        except Exception as error:
            failures = error.failures if isinstance(error, StageFailed) else []
            with suppress(OSError):  # a full disk must not hide the first error
                self._record(name, Entry("failed", str(error) or repr(error), failures=failures))
            raise

    def _entry(self, name: str, outcome: Outcome) -> Entry:
        facts: dict[str, str] = {}
        for earlier in NEEDS[name].stages:
            if earlier in self._journal:
                facts |= self._journal[earlier].facts
        facts |= {fact: self.facts[fact] for fact in NEEDS[name].facts if fact not in outcome.unused_facts}
        workdir = self.config.workdir.resolve()
        files = {
            os.path.relpath(path.resolve(), workdir): checksum for path, checksum in outcome.files.items()
        }
        return Entry(
            "done", "", outcome.computed, outcome.reused, time.time(), facts, files, outcome.failures
        )

    def _record(self, name: str, entry: Entry) -> None:
        self._journal[name] = entry
        write_journal(self.config.workdir, self._journal)


def _carried_over(entry: Entry) -> Entry:
    if entry.state == "running":
        return Entry("failed", "it was interrupted")
    return replace(entry, computed=0, reused=0)
