"""The pipeline's host for one command: who hears of progress, and where shards run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from acp_retrieval.flows.cli.terminal import Terminal, open_terminal
from acp_retrieval.flows.dask.cluster import ShardRunner
from acp_retrieval.pipeline.engine.host import Host, StageResult
from acp_retrieval.pipeline.plan import Plan

if TYPE_CHECKING:
    from acp_retrieval.flows.prefect.tracking import Tracker


@dataclass
class Session:
    """`terminal` is None under a Prefect worker, and `tracker` is None outside a flow."""

    terminal: Terminal | None
    resources: ExitStack
    tracker: Tracker | None = None

    def host(self, plan: Plan) -> Host:
        return Host(
            say=self.say,
            progress=self.progress,
            run_stage=self.run_stage,
            run_shards=ShardRunner(plan, self.say, self.resources),
        )

    def say(self, message: str) -> None:
        for listener in self._listeners():
            listener.say(message)

    def progress(self, stage: str, done: float, total: float) -> None:
        for listener in self._listeners():
            listener.progress(stage, done, total)

    def run_stage(self, name: str, work: Callable[[], StageResult]) -> StageResult:
        result = self.tracker.run_stage(name, work, self.say) if self.tracker else work()
        if self.terminal:
            self.terminal.finish(result)
        return result

    def _listeners(self) -> list[Terminal | Tracker]:
        return [listener for listener in (self.terminal, self.tracker) if listener]


@contextmanager
def open_session() -> Iterator[Session]:
    with open_terminal() as terminal, ExitStack() as resources:
        yield Session(terminal, resources)
