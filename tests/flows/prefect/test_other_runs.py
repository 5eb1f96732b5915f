"""Runs that meet on one server: a scheduled extraction, and runs that were killed."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.states import Running, Scheduled

from acp_retrieval.flows.prefect.other_runs import await_extraction, close_dead_runs
from acp_retrieval.pipeline.plan import load_plan
from tests.flows.programs import BIN, eventually, records, task_states, typed
from tests.projects import shape

CRASHING = """\
import os, pathlib, signal
import acp_retrieval as acp

def losses(batch):
    if pathlib.Path("doomed").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return acp.acp_losses(batch)
"""


@pytest.fixture
def client(station):
    with SyncPrefectClient(station.url) as client:
        yield client


def test_training_leaves_a_scheduled_extraction_to_the_worker(station):
    shape("purple", "circle").save(added := station.folder / "target/added.png")
    try:
        assert typed("prefect deployment run extract-features", station.folder).returncode == 0
        training = typed("prefect run train-adapt", station.folder)
    finally:
        added.unlink()
    assert training.returncode == 0 and "Waiting for the extraction" in training.stderr
    extraction, training = records(station.url, "flow_runs")[-2:]
    assert task_states(station.url, extraction, 4)["target-features"] == "Completed"
    assert task_states(station.url, training, 11)["target-features"] == "Cached"


def test_nothing_waits_for_another_config_a_later_hour_or_a_queue_without_a_worker(station, client):
    deployment, said = client.read_deployment_by_name("extract-features/default"), []
    runs = [
        client.create_flow_run_from_deployment(deployment.id, **options)
        for options in (
            {"state": Running(), "parameters": {"config": "another.yaml"}},
            {"state": Scheduled(scheduled_time=datetime.now(UTC) + timedelta(hours=1))},
            {"work_queue_name": "unattended"},
        )
    ]
    await_extraction(client, load_plan(station.folder / "acp.yaml"), said.append)
    for run in runs:
        client.delete_flow_run(run.id)
    assert said == []


def test_a_killed_run_is_marked_crashed_by_the_next_and_can_be_retried(finished, station):
    (finished.folder / "mine.py").write_text(CRASHING)
    (doomed := finished.folder / "doomed").touch()
    command = "acp train --set train.method=mine:losses --set train.steps=2"
    assert typed(command, finished.folder, station.environment).returncode == -9
    killed = records(station.url, "flow_runs")[-1]
    assert killed["state_type"] == "RUNNING"
    doomed.unlink()
    assert typed("acp extract", finished.folder, station.environment).returncode == 0
    assert records(station.url, "flow_runs", killed)[0]["state_type"] == "CRASHED"
    eventually(
        lambda: "RUNNING" not in {run["state_type"] for run in records(station.url, "task_runs", killed)}
    )

    retry = f"prefect flow-run retry {killed['id']} --entrypoint acp_retrieval.train_adapt"
    assert typed(retry, finished.folder, station.environment).returncode == 0
    assert records(station.url, "flow_runs", killed)[0]["state_type"] == "COMPLETED"


def test_a_run_that_died_before_its_flow_began_is_known_by_its_workers_note(client):
    gone = subprocess.Popen([BIN / "python", "-c", ""])
    gone.wait()
    deployment = client.read_deployment_by_name("train-adapt/default")
    runs = [client.create_flow_run_from_deployment(deployment.id, state=Running()) for _ in range(2)]
    for run, pid in zip(runs, (gone.pid, os.getpid()), strict=True):
        client.update_flow_run(run.id, infrastructure_pid=str(pid))
    for own_workers, states in ((False, ["Running", "Running"]), (True, ["Crashed", "Running"])):
        close_dead_runs(client, own_workers=own_workers)
        assert [client.read_flow_run(run.id).state_name for run in runs] == states
