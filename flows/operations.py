"""What the command line and the Python API can do with a config. Each imports only what it needs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acp_retrieval.flows.cli.terminal import note

if TYPE_CHECKING:
    from acp_retrieval.pipeline.config.schema import Config
    from acp_retrieval.pipeline.engine.host import StageResult
    from acp_retrieval.pipeline.search.searcher import Searcher

EXTRACT_FLOW = "extract-features"
TRAIN_FLOW = "train-adapt"


def as_list(value: Sequence[str] | str | None) -> list[str]:
    """Lets `-p force=train` and `force="train"` stand for a list of one."""
    return [value] if isinstance(value, str) else list(value or ())


def run(config: Config, force: Sequence[str]) -> list[StageResult]:
    return run_flows([EXTRACT_FLOW, TRAIN_FLOW], config, force)


def extract(config: Config, force: Sequence[str]) -> list[StageResult]:
    return run_flows([EXTRACT_FLOW], config, force)


def train(config: Config, force: Sequence[str]) -> list[StageResult]:
    return run_flows([TRAIN_FLOW], config, force)


def run_flows(names: Sequence[str], config: Config, force: Sequence[str]) -> list[StageResult]:
    """Run flows in this process, holding the workdir from the first to the last."""
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline import workflow

    with open_session() as session, workflow.open_run(config, session.host(config), as_list(force)) as opened:
        # The inputs are checked by now, so a mistake never waits for Prefect.
        from acp_retrieval.flows.prefect.recording import recording
        from acp_retrieval.flows.prefect.server import ServerError

        try:
            with recording():
                from acp_retrieval.flows.prefect.flows import run_in_place

                for name in names:
                    run_in_place(name, session, opened)
        except ServerError as error:
            session.say(f"{error} Going on without a record in Prefect.")
            workflow.extract(opened)
            if TRAIN_FLOW in names and opened.results[-1].name != "report":
                workflow.train(opened)
        return opened.results


def index(config: Config, force: Sequence[str]) -> list[StageResult]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline import workflow

    with open_session() as session, workflow.open_run(config, session.host(config), as_list(force)) as opened:
        workflow.reindex(opened)
        return opened.results


def check(config: Config) -> dict[str, Any]:
    from acp_retrieval.pipeline.commands.check import check, summarise

    return summarise(check(config))


def evaluate(config: Config) -> dict[str, Any]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.stages.evaluate import evaluate

    with open_session() as session:
        return evaluate(config, session.host(config))


def compare(config: Config, seeds: int) -> dict[str, Any]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.compare import compare

    with open_session() as session:
        return compare(config, session.host(config), seeds)


def status(config: Config) -> dict[str, Any]:
    from acp_retrieval.pipeline.commands.status import status

    return status(config)


def export(config: Config, out: Path) -> None:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.export import export

    with open_session() as session:
        export(config, out, session.host(config))


def load(config: Config) -> Searcher:
    from acp_retrieval.pipeline.search.searcher import Searcher

    searcher = Searcher(config)
    for notice in searcher.notices:
        note(notice)
    return searcher
