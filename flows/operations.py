"""What the command line and the Python API can do with a config. Each imports only what it needs."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acp_retrieval.flows.cli.terminal import note
from acp_retrieval.flows.prefect.names import EXTRACT_FLOW, TRAIN_FLOW, as_list

if TYPE_CHECKING:
    from acp_retrieval.pipeline.commands.tag import TaggedItems
    from acp_retrieval.pipeline.engine.host import StageResult
    from acp_retrieval.pipeline.plan import Plan
    from acp_retrieval.pipeline.search.searcher import Searcher


def run(plan: Plan, force: Sequence[str]) -> list[StageResult]:
    return run_flows([EXTRACT_FLOW, TRAIN_FLOW], plan, force)


def extract(plan: Plan, force: Sequence[str]) -> list[StageResult]:
    return run_flows([EXTRACT_FLOW], plan, force)


def train(plan: Plan, force: Sequence[str]) -> list[StageResult]:
    return run_flows([TRAIN_FLOW], plan, force)


def run_flows(names: Sequence[str], plan: Plan, force: Sequence[str]) -> list[StageResult]:
    """Run flows in this process, holding the workdir from the first to the last."""
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline import workflow
    from acp_retrieval.pipeline.vocabulary import read_terms

    read_terms(plan)  # a mistake in them should not wait until a large target has been listed

    def give_way() -> bool:
        from acp_retrieval.flows.prefect.recording import await_deployed_extraction

        return EXTRACT_FLOW not in names and await_deployed_extraction(plan, note)

    with (
        open_session() as session,
        workflow.open_run(plan, session.host(plan), as_list(force), early=True, give_way=give_way) as opened,
    ):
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
            if TRAIN_FLOW in names:
                workflow.train(opened)
        return opened.results


def index(plan: Plan, force: Sequence[str]) -> list[StageResult]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline import workflow

    with (
        open_session() as session,
        workflow.open_run(plan, session.host(plan), as_list(force), source=False) as opened,
    ):
        workflow.reindex(opened)
        return opened.results


def check(plan: Plan) -> dict[str, Any]:
    from acp_retrieval.pipeline.findings import check

    return asdict(check(plan))


def evaluate(plan: Plan, ranks: bool = False) -> dict[str, Any]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.evaluate import evaluate

    with open_session() as session:
        return evaluate(plan, session.host(plan), ranks)


def compare(plan: Plan, seeds: int, grid: Sequence[str] = (), rows: Sequence[str] = ()) -> dict[str, Any]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.compare import compare

    with open_session() as session:
        return compare(plan, session.host(plan), seeds, as_list(grid), as_list(rows))


def suggest(plan: Plan, count: int, output: Path | None) -> list[dict[str, str | None]]:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.suggest import suggest

    with open_session() as session:
        return suggest(plan, session.host(plan), count, output)


def tag(plan: Plan) -> list[dict[str, Any]]:
    return tagged_items(plan).records()


def tagged_items(plan: Plan) -> TaggedItems:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.tag import tag

    with open_session() as session:
        return tag(plan, session.host(plan))


def runs(plan: Plan) -> list[dict[str, Any]]:
    from acp_retrieval.pipeline.commands.status import runs

    return runs(plan)


def status(plan: Plan) -> dict[str, Any]:
    from acp_retrieval.pipeline.commands.status import status

    return status(plan)


def export(plan: Plan, out: Path) -> None:
    from acp_retrieval.flows.session import open_session
    from acp_retrieval.pipeline.commands.export import export

    with open_session() as session:
        export(plan, out, session.host(plan))


def load(plan: Plan) -> Searcher:
    from acp_retrieval.pipeline.search.searcher import Searcher

    searcher = Searcher(plan, note)
    for notice in searcher.notices:
        note(notice)
    return searcher
