"""The other flow runs on a server: closing those that were killed, and waiting for an extraction."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, WorkQueue
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, State

from acp_retrieval.flows.prefect.deployments import folder_of
from acp_retrieval.flows.prefect.names import ENTRYPOINTS, EXTRACT_FLOW
from acp_retrieval.flows.prefect.server import is_local
from acp_retrieval.flows.supervised_process import is_alive
from acp_retrieval.pipeline.config.presets import DEFAULT_CONFIG
from acp_retrieval.pipeline.config.schema import absolute
from acp_retrieval.pipeline.engine.workdir import run_under_way
from acp_retrieval.pipeline.plan import Plan

PATIENCE_SECONDS = 60  # for a worker to start a run
_POLLED_WITHIN = timedelta(seconds=25)  # a worker asks its queues every 15 seconds at most, by default
_CLOCK_SLACK_SECONDS = 60
_PROCESS = "acp.process"  # a flow run's label: its host, its process and which attempt that is


def label_with_process(client: SyncPrefectClient, run: FlowRun) -> None:
    """Record that this process is the one that executes the run."""
    with suppress(httpx.HTTPError):
        client.update_flow_run_labels(
            run.id, {_PROCESS: f"{socket.gethostname()} {os.getpid()} {run.run_count}"}
        )


def close_dead_runs(
    client: SyncPrefectClient,
    *,
    own_workers: bool = False,
    holding: Plan | None = None,
    but: UUID | None = None,
) -> None:
    """Mark as Crashed the runs whose process is gone, since `prefect flow-run retry` refuses a Running one.

    A run that died before it was labelled is known in two other ways: by its worker's note of the process,
    if the server has only `own_workers`, or by its config, if the caller is `holding` that plan's workdir
    for the run `but`.
    """

    def is_dead(run: FlowRun) -> bool:
        match str(run.labels.get(_PROCESS, "")).split():
            case [host, process, attempt] if run.state_type == "RUNNING" and attempt == str(run.run_count):
                return host == socket.gethostname() and _is_gone(int(process), run)
        if run.deployment_id:
            process = run.infrastructure_pid or ""
            return own_workers and process.isdigit() and _is_gone(int(process), run)
        asked = run.parameters.get("config"), run.parameters.get("overrides")
        same = holding and asked == (str(holding.path), list(holding.overrides))
        return bool(same) and run.id != but and is_local(str(client.api_url))

    crashed: State = Crashed(message="Its process was killed. Finished work is kept, so a rerun resumes.")
    with suppress(httpx.HTTPError, ObjectNotFound):
        for run in filter(is_dead, _runs(client, list(ENTRYPOINTS.values()), ["PENDING", "RUNNING"])):
            client.set_flow_run_state(run.id, crashed, force=True)
            tasks = {"flow_run_id": {"any_": [run.id]}, "state": {"type": {"any_": ["RUNNING"]}}}
            for task in client.read_task_runs(task_run_filter=TaskRunFilter.model_validate(tasks)):
                client.set_task_run_state(task.id, crashed, force=True)


def await_extraction(client: SyncPrefectClient, plan: Plan, say: Callable[[str], None]) -> bool:
    """Wait for this config's deployed extractions that are due and have a worker. Returns whether any was."""
    waited = False
    with suppress(httpx.HTTPError, ObjectNotFound):
        close_dead_runs(client)
        due = {"expected_start_time": {"before_": datetime.now(UTC) + timedelta(seconds=1)}}
        for run in _runs(client, [EXTRACT_FLOW], ["SCHEDULED", "PENDING", "RUNNING"], due):
            if _config_of(client, run) == plan.path and _has_worker(client, run):
                say(f"Waiting for the extraction `{run.name}`, which a worker is to run.")
                waited = True
                if not _await_run(client, run.id, plan):
                    say("It has not started, so this run does the extraction itself.")
                    break
    return waited


def is_polled(queue: WorkQueue, since: datetime) -> bool:
    return not queue.is_paused and queue.last_polled is not None and queue.last_polled >= since


def _await_run(client: SyncPrefectClient, run_id: UUID, plan: Plan) -> bool:
    """Whether it has ended. The wait is given up once nothing has worked on the plan for a while."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (run := client.read_flow_run(run_id)).state and not run.state.is_final():
        if run_under_way(plan):
            deadline = time.monotonic() + PATIENCE_SECONDS
        elif time.monotonic() > deadline or not _has_worker(client, run):
            return False
        time.sleep(0.5)
    return True


def _has_worker(client: SyncPrefectClient, run: FlowRun) -> bool:
    since = datetime.now(UTC) - _POLLED_WITHIN
    return run.work_queue_id is not None and is_polled(client.read_work_queue(run.work_queue_id), since)


def _config_of(client: SyncPrefectClient, run: FlowRun) -> Path | None:
    folder = run.deployment_id and folder_of(client.read_deployment(run.deployment_id))
    return absolute(run.parameters.get("config", DEFAULT_CONFIG), folder) if folder else None


def _is_gone(process: int, run: FlowRun) -> bool:
    """Also where its number has passed to a process that began after the run did, as after a reboot."""
    with suppress(psutil.NoSuchProcess):
        began = run.state.timestamp.timestamp() if run.state else time.time()
        return not is_alive(process) or psutil.Process(process).create_time() > began + _CLOCK_SLACK_SECONDS
    return True


def _runs(
    client: SyncPrefectClient, flows: list[str], states: list[str], more: dict[str, Any] | None = None
) -> list[FlowRun]:
    return client.read_flow_runs(
        flow_filter=FlowFilter.model_validate({"name": {"any_": flows}}),
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": states}}} | (more or {})),
    )
