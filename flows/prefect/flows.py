"""The Prefect flows. A worker calls them with a config's path, and `acp` with the run already open."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from prefect import flow, get_client
from prefect.context import FlowRunContext
from prefect.exceptions import FailedRun, TerminationSignal
from prefect.states import Completed, Failed, State

from acp_retrieval.errors import UserError
from acp_retrieval.flows.cli.terminal import plain
from acp_retrieval.flows.errors import explain
from acp_retrieval.flows.prefect.names import EXTRACT_FLOW, INDEX_FLOW, TRAIN_FLOW, as_list
from acp_retrieval.flows.prefect.other_runs import await_extraction, close_dead_runs, label_with_process
from acp_retrieval.flows.prefect.tracking import Tracker
from acp_retrieval.flows.session import Session
from acp_retrieval.pipeline import workflow
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG
from acp_retrieval.pipeline.engine.run import Run
from acp_retrieval.pipeline.plan import load_plan


@flow(name=EXTRACT_FLOW, persist_result=False)
def extract_features(
    config: str = DEFAULT_CONFIG,
    overrides: list[str] | str | None = None,
    force: list[str] | str | None = None,
) -> State:
    """Catalogue both collections, and extract visual and caption features into the store.

    Args:
        config: Path of the config file, from the project folder.
        overrides: Changes to the config, such as `train.seed=1`.
        force: Stages to redo even if they are cached.
    """
    return _perform(workflow.extract, config, overrides, force)


@flow(name=TRAIN_FLOW, persist_result=False)
def train_adapt(
    config: str = DEFAULT_CONFIG,
    overrides: list[str] | str | None = None,
    force: list[str] | str | None = None,
) -> State:
    """Extract what is missing, cluster keels, train, index the target, evaluate and report.

    Args:
        config: Path of the config file, from the project folder.
        overrides: Changes to the config, such as `train.seed=1`.
        force: Stages to redo even if they are cached.
    """
    return _perform(workflow.train, config, overrides, force)


@flow(name=INDEX_FLOW, persist_result=False)
def index_new_files(
    config: str = DEFAULT_CONFIG,
    overrides: list[str] | str | None = None,
    force: list[str] | str | None = None,
) -> State:
    """Index the target as it is now with the trained model, without training again.

    Args:
        config: Path of the config file, from the project folder.
        overrides: Changes to the config, such as `max_failed=0.2`.
        force: Stages to redo even if they are cached.
    """
    return _perform(workflow.reindex, config, overrides, force)


@dataclass
class _Caller:
    session: Session
    run: Run
    error: Exception | None = None


# Not a flow parameter, because Prefect stores those to repeat the run.
_caller: ContextVar[_Caller | None] = ContextVar("caller", default=None)


def run_in_place(name: str, session: Session, run: Run) -> None:
    """Run a flow on an open run, and raise the very exception that fails it."""
    chosen = {EXTRACT_FLOW: extract_features, TRAIN_FLOW: train_adapt}[name]
    caller = _Caller(session, run)
    token = _caller.set(caller)
    try:
        state = chosen(str(run.plan.path), list(run.plan.overrides), sorted(run.force), return_state=True)
    finally:
        _caller.reset(token)
        session.tracker = None
        if caller.error:
            raise caller.error
    if not state.is_completed():
        raise UserError(f"Prefect ended the flow {name} as {state.name}: {state.message}")


def _perform(
    steps: Callable[[Run], object],
    path: str,
    overrides: list[str] | str | None,
    force: list[str] | str | None,
) -> State:
    caller, context = _caller.get(), FlowRunContext.get()
    assert context and context.flow_run
    client = get_client(sync_client=True)
    label_with_process(client, context.flow_run)
    try:
        if caller:
            close_dead_runs(client, holding=caller.run.plan, but=context.flow_run.id)
            caller.session.tracker = Tracker(caller.run.plan)
            steps(caller.run)
        else:
            for logger in ("prefect.flow_runs", "prefect.engine"):
                logging.getLogger(logger).addFilter(_is_news)
            with ExitStack() as resources:
                plan = load_plan(path, as_list(overrides))
                host = Session(None, resources, Tracker(plan)).host(plan)
                whole, trains = steps is not workflow.reindex, steps is workflow.train
                give_way = partial(await_extraction, client, plan, host.say) if trains else None
                with workflow.open_run(
                    plan, host, as_list(force), early=whole, source=whole, give_way=give_way
                ) as run:
                    close_dead_runs(client, holding=plan, but=context.flow_run.id)
                    steps(run)
    except Exception as error:
        if caller:
            caller.error = error
        if (message := explain(error)) is None:
            raise
        return Failed(message=plain(message))
    return Completed()


def _is_news(record: logging.LogRecord) -> bool:
    """False for the traceback that a worker logs after a run that failed with a message or was stopped."""
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | TerminationSignal))
